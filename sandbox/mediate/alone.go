package mediate

import (
	"strconv"

	"golang.org/x/sys/unix"

	"paddock/sandbox/notify"
	"paddock/sandbox/seccomp"
)

// An archiver changes each file through its descriptor, and to perform that for it
// would double its time. But while a process with one thread waits for an answer,
// nothing can change its descriptors. So its call can be judged, and go on.

// lastCaller keeps two folders of a thread's in /proc open. They die with the
// thread, and never pass to another that gets its number.
type lastCaller struct {
	pid, task, fd int
	// shared is set for good once two processes share their descriptors.
	shared bool
}

func (m *Mediator) sharingTrap() Trap {
	return m.trap(func(*notify.Request) (int, error) {
		m.last.shared = true
		return 0, proceed
	}, seccomp.Notify.On(unix.SYS_CLONE, masked(0, unix.CLONE_FILES|unix.CLONE_THREAD, unix.CLONE_FILES)))
}

// aloneInside reports whether the caller is alone with its descriptors, and the
// one in its first register is of a file in a writable folder.
func (m *Mediator) aloneInside(r *notify.Request) bool {
	const dots = 2 // the task folder has a link for each thread, besides these
	m.mu.Lock()
	defer m.mu.Unlock()
	last := &m.last
	if last.pid != r.Pid {
		last.close()
		last.pid = r.Pid
		last.task, _ = unix.Open(r.Proc("task"), unix.O_PATH|unix.O_CLOEXEC, 0)
		last.fd, _ = unix.Open(r.Proc("fd"), unix.O_PATH|unix.O_CLOEXEC, 0)
	}
	var stat unix.Stat_t
	if last.shared || unix.Fstat(last.task, &stat) != nil || stat.Nlink != dots+1 {
		return false
	}
	return m.writable(readlink(last.fd, strconv.Itoa(integer(r.Args[0]))))
}

func (l *lastCaller) close() {
	if l.pid != 0 {
		unix.Close(l.task)
		unix.Close(l.fd)
		l.pid = 0
	}
}
