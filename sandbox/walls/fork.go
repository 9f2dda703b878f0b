package walls

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A script is a list of system calls for a child to make between fork and exec.
//
// os/exec cannot join a user namespace, which takes a single thread, nor apply
// Landlock and seccomp to the child alone. The child has no Go runtime, so the
// parent prepares every argument and the child only walks the list.
type script struct {
	steps []step
	keep  []unsafe.Pointer // what the steps point to, on the heap, where it stays put
	err   error
}

type step struct {
	what string
	call uintptr
	args [5]uintptr
	// chained takes the first argument from the last step that is kept.
	chained, kept bool
	optional      bool
	// tolerate goes on after this one error.
	tolerate syscall.Errno
	// announce sends the kept result to the parent.
	announce bool
	// handOver marks a clone: the new child goes on, and the old one sends its pid and exits.
	handOver bool
}

// report is what the child sends: a step's error, or a value.
type report struct {
	step, value uintptr
	errno       syscall.Errno
}

// do adds a step. The result is valid until the next is added.
func (s *script) do(what string, call uintptr, args ...uintptr) *step {
	next := step{what: what, call: call}
	copy(next.args[:], args)
	s.steps = append(s.steps, next)
	return &s.steps[len(s.steps)-1]
}

func pointer[T any](s *script, value *T) uintptr {
	s.keep = append(s.keep, unsafe.Pointer(value))
	return uintptr(unsafe.Pointer(value))
}

func (s *script) text(text string) uintptr {
	bytes, err := unix.BytePtrFromString(text)
	s.err = errors.Join(s.err, err)
	return pointer(s, bytes)
}

func (s *script) list(texts []string) uintptr {
	list, err := syscall.SlicePtrFromStrings(texts)
	if err != nil {
		s.err = errors.Join(s.err, err)
		return 0
	}
	return pointer(s, &list[0])
}

// writeFile adds steps that write text to a file of /proc.
func (s *script) writeFile(what, path, text string) {
	cwd := unix.AT_FDCWD
	s.do(what, unix.SYS_OPENAT, uintptr(cwd), s.text(path), unix.O_WRONLY|unix.O_CLOEXEC).kept = true
	s.do(what, unix.SYS_WRITE, 0, s.text(text), uintptr(len(text))).chained = true
}

// restoreFileLimit adds a step that undoes Go's raising of the limit on open files.
func (s *script) restoreFileLimit() {
	s.do("restore the limit on open files", unix.SYS_PRLIMIT64, 0, unix.RLIMIT_NOFILE, pointer(s, usersFileLimit()))
}

// usersFileLimit gets the limit that Go keeps to itself. Go puts it back before
// an exec, also before one that fails.
var usersFileLimit = sync.OnceValue(func() *unix.Rlimit {
	var raised, users unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &raised)
	_ = syscall.Exec("", nil, nil)
	_, _, _ = unix.RawSyscall6(unix.SYS_PRLIMIT64, 0, unix.RLIMIT_NOFILE, uintptr(unsafe.Pointer(&raised)), uintptr(unsafe.Pointer(&users)), 0, 0)
	return &users
})

const sigsetSize = 8

// restoreSignals adds steps that let signals in again. Go's handlers go first,
// since they cannot run in the child. Ignored signals stay ignored, as over an exec.
func (s *script) restoreSignals() {
	type sigaction struct{ handler, flags, restorer, mask uintptr }
	const ignore = 1
	byDefault := pointer(s, &sigaction{})
	for signal := uintptr(1); signal < 32; signal++ {
		var now sigaction
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, signal, 0, uintptr(unsafe.Pointer(&now)), sigsetSize, 0, 0)
		if now.handler > ignore {
			s.do("reset signals", unix.SYS_RT_SIGACTION, signal, byDefault, 0, sigsetSize)
		}
	}
	s.do("unblock signals", unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, pointer(s, new(uint64)), 0, sigsetSize)
}

// child is a forked process on its way through a script.
type child struct {
	pid    int
	script *script
	// reports ends when the child execs or dies, and writer is closed.
	reports, writer *os.File
}

// fork starts a child, with the given clone flags, that runs the script.
func (s *script) fork(flags uintptr) (*child, error) {
	if s.err != nil {
		return nil, s.err
	}
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC); err != nil {
		return nil, err
	}
	c := &child{script: s, reports: os.NewFile(uintptr(pipe[0]), "reports"), writer: os.NewFile(uintptr(pipe[1]), "reports")}
	runtime.LockOSThread()
	pid, errno := forkAndRun(flags, s.steps, uintptr(pipe[1]), new(report), &[2]uint64{^uint64(0)})
	runtime.UnlockOSThread()
	if errno != 0 {
		c.close()
		return nil, errno
	}
	if flags&unix.CLONE_FILES == 0 {
		c.writer.Close()
	}
	c.pid = int(pid)
	return c, nil
}

// next returns the child's next value, a step's failure, or io.EOF.
func (c *child) next() (int, error) {
	var r report
	if _, err := c.reports.Read(unsafe.Slice((*byte)(unsafe.Pointer(&r)), unsafe.Sizeof(r))); err != nil {
		return 0, err
	}
	if r.errno != 0 {
		return 0, fmt.Errorf("%s: %w", c.script.steps[r.step].what, r.errno)
	}
	return int(r.value), nil
}

func (c *child) close() {
	c.reports.Close()
	c.writer.Close()
}

// forkAndRun must not allocate, grow its stack or take a signal in the child.
//
//go:nosplit
//go:norace
//go:nocheckptr
func forkAndRun(flags uintptr, steps []step, pipe uintptr, r *report, masks *[2]uint64) (uintptr, syscall.Errno) {
	blocked, saved := uintptr(unsafe.Pointer(&masks[0])), uintptr(unsafe.Pointer(&masks[1]))
	_, _, _ = syscall.RawSyscall6(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, blocked, saved, sigsetSize, 0, 0)
	pid, _, errno := syscall.RawSyscall6(unix.SYS_CLONE, flags|uintptr(unix.SIGCHLD), 0, 0, 0, 0, 0)
	if errno != 0 || pid != 0 {
		_, _, _ = syscall.RawSyscall6(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, saved, 0, sigsetSize, 0, 0)
		return pid, errno
	}
	for i := range steps {
		s := &steps[i]
		if s.chained {
			s.args[0] = r.value
		}
		result, _, errno := syscall.RawSyscall6(s.call, s.args[0], s.args[1], s.args[2], s.args[3], s.args[4], 0)
		if errno != 0 && (s.optional || errno == s.tolerate) {
			continue
		}
		if s.kept || s.handOver {
			r.value = result
		}
		last := errno != 0 || s.handOver && result != 0
		if last || s.announce {
			r.step, r.errno = uintptr(i), errno
			_, _, _ = syscall.RawSyscall6(unix.SYS_WRITE, pipe, uintptr(unsafe.Pointer(r)), unsafe.Sizeof(*r), 0, 0, 0)
		}
		if last {
			break
		}
	}
	for {
		_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, 125, 0, 0, 0, 0, 0)
	}
}
