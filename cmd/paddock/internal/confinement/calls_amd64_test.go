package confinement

import (
	"os"

	"golang.org/x/sys/unix"
)

func olderAlterations() []alteration {
	return []alteration{
		{"chmod", func(p string) error { return errOf(call(unix.SYS_CHMOD, p, 0o620)) }, modeIs(0o620)},
		{"chown", func(p string) error { return errOf(call(unix.SYS_CHOWN, p, os.Geteuid(), -1)) }, nil},
		{"lchown", func(p string) error { return errOf(call(unix.SYS_LCHOWN, p, os.Geteuid(), -1)) }, nil},
		{"utime", func(p string) error { return errOf(call(unix.SYS_UTIME, p, bytesOf(&[2]int64{1, 7}))) }, timeIs(7, 0)},
		{"utimes", func(p string) error { return errOf(call(unix.SYS_UTIMES, p, times(8, 2))) }, timeIs(8, 2000)},
		{"futimesat", func(p string) error { return errOf(call(unix.SYS_FUTIMESAT, cwd, p, times(9, 3))) }, timeIs(9, 3000)},
	}
}

func link(from, to string) error { return errOf(call(unix.SYS_LINK, from, to)) }
func unlink(path string) error   { return errOf(call(unix.SYS_UNLINK, path)) }
