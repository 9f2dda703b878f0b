package confinement

import "golang.org/x/sys/unix"

func olderAlterations() []alteration { return nil }

var link, unlink = unix.Link, unix.Unlink
