package sandbox

import (
	"golang.org/x/sys/unix"

	"paddock/sandbox/seccomp"
)

var renameCalls = []uint32{unix.SYS_RENAME, unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2}

// unlinkRule holds the C library's unlink, which git calls, and not rm's unlinkat.
func unlinkRule() seccomp.Rule { return seccomp.Notify.On(unix.SYS_UNLINK) }
