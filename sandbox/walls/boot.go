package walls

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"paddock/policy"
)

// InitName is the name under which the program runs as init.
const InitName = "paddock-init"

// What init is told to build.
const (
	roleFirst    = "namespaces"
	roleSibling  = "sibling"
	roleLandlock = "landlock"
)

const (
	sharedNamespaces = unix.CLONE_NEWUSER | unix.CLONE_NEWNET
	ownNamespaces    = unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS
)

// boot starts init with socket as its end of the wire, and returns its pid. With
// first set, init joins that box's user and network namespaces.
func boot(kind policy.Walls, first *Box, socket int) (pid int, err error) {
	var s script
	var flags uintptr
	role := roleLandlock
	switch {
	case kind == policy.Landlock:
	case first == nil:
		role, flags = roleFirst, sharedNamespaces|ownNamespaces
		// The maps of a process that is not dumpable belong to root.
		s.do("become dumpable", unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 1)
		s.writeFile("map the user", "/proc/self/uid_map", fmt.Sprintf("%[1]d %[1]d 1", os.Geteuid()))
		s.writeFile("map the group", "/proc/self/setgroups", "deny")
		s.writeFile("map the group", "/proc/self/gid_map", fmt.Sprintf("%[1]d %[1]d 1", os.Getegid()))
		keepCapabilities(&s)
	default:
		role = roleSibling
		s.do("join the run's user namespace", unix.SYS_SETNS, first.user.Fd(), unix.CLONE_NEWUSER)
		s.do("join the run's network", unix.SYS_SETNS, first.network.Fd(), unix.CLONE_NEWNET)
		s.do("create namespaces", unix.SYS_CLONE, ownNamespaces|unix.CLONE_PARENT|uintptr(unix.SIGCHLD)).handOver = true
		keepCapabilities(&s)
	}
	s.do("close descriptors", unix.SYS_CLOSE_RANGE, 3, lastDescriptor, unix.CLOSE_RANGE_CLOEXEC)
	s.do("pass the socket", unix.SYS_FCNTL, uintptr(socket), unix.F_SETFD, 0)
	s.restoreFileLimit()
	s.restoreSignals()
	s.do("start init", unix.SYS_EXECVE, s.text("/proc/self/exe"), s.list([]string{InitName, role, strconv.Itoa(socket)}), s.list(nil))

	c, err := s.fork(flags)
	if err != nil && flags != 0 {
		return 0, fmt.Errorf("create a user namespace: %w", err)
	} else if err != nil {
		return 0, fmt.Errorf("start init: %w", err)
	}
	defer c.close()
	for pid = c.pid; ; {
		next, failure := c.next()
		switch {
		case errors.Is(failure, io.EOF):
			return pid, err
		case failure != nil:
			err = failure
		default: // the child that joined has handed over to init
			reap(pid)
			pid = next
		}
	}
}

const lastDescriptor = uintptr(^uint32(0))

// keepCapabilities carries what init needs over its exec. Unless its user is
// root, only ambient capabilities survive one.
func keepCapabilities(s *script) {
	needed := []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_SETPCAP, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER}
	var set uint32
	for _, capability := range needed {
		set |= 1 << capability
	}
	setCapabilities(s, "keep capabilities in the user namespace", set)
	for _, capability := range needed {
		s.do("keep capabilities in the user namespace", unix.SYS_PRCTL, unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_RAISE, capability)
	}
}

func setCapabilities(s *script, what string, set uint32) {
	s.do(what, unix.SYS_CAPSET,
		pointer(s, &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}),
		pointer(s, &[2]unix.CapUserData{{Effective: set, Permitted: set, Inheritable: set}}))
}

func reap(pid int) {
	for {
		if _, err := unix.Wait4(pid, nil, 0, nil); !errors.Is(err, unix.EINTR) {
			return
		}
	}
}
