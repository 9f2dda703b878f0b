package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"paddock/policy"
	"paddock/policy/store"
)

// sharedInside is where a run sees its shared folder, under namespaces.
const sharedInside = "/run/paddock"

// makeScratch creates the run's own folder, which is locked while the run lives.
func (r *run) makeScratch() error {
	parent := r.plan.Dirs.Scratch
	if err := os.Mkdir(parent, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return &policy.Refusal{Err: err, Hint: "set TMPDIR to a folder that you can write"}
	}
	var stat syscall.Stat_t
	if err := syscall.Lstat(parent, &stat); err != nil || stat.Mode&^syscall.S_ISGID != syscall.S_IFDIR|0o700 || int(stat.Uid) != os.Geteuid() {
		return &policy.Refusal{Err: fmt.Errorf("%q is not a folder that only you can open", parent), Hint: "remove it, or set TMPDIR to another folder"}
	}
	parent, err := filepath.EvalSymlinks(parent)
	if err != nil {
		return err
	}
	sweepScratch(parent)
	if r.scratch, err = os.MkdirTemp(parent, ""); err != nil {
		return err
	}
	lock, err := os.Open(r.scratch)
	if err != nil {
		return err
	}
	r.atEnd(func() error { return errors.Join(removeAll(r.scratch), lock.Close()) })
	r.main.tmp = filepath.Join(r.scratch, "tmp")
	return errors.Join(syscall.Flock(int(lock.Fd()), syscall.LOCK_EX), os.Mkdir(r.main.tmp, 0o700), os.Mkdir(r.sharedDir(), 0o700))
}

// sweepScratch removes what killed runs left. A new folder may not be locked yet.
func sweepScratch(parent string) {
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		path := filepath.Join(parent, entry.Name())
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > time.Minute && !store.Held(path) {
			_ = removeAll(path) // the next run tries again
		}
	}
}

// removeAll also removes read-only folders, such as those of Go's module cache.
func removeAll(path string) error {
	if os.RemoveAll(path) == nil {
		return nil
	}
	root, err := os.OpenRoot(path)
	if err != nil {
		return err
	}
	defer root.Close()
	_ = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.IsDir() {
			_ = root.Chmod(name, 0o700) // RemoveAll reports what is left
		}
		return nil
	})
	return os.RemoveAll(path)
}

// sharedDir is the host's path of a folder that each cell of this run can read,
// and that no run can write.
func (r *run) sharedDir() string { return filepath.Join(r.scratch, "shared") }

// sharedPath returns where the run sees name in the shared folder.
func (r *run) sharedPath(name string) string {
	if r.walls == policy.Landlock {
		return filepath.Join(r.sharedDir(), name)
	}
	return filepath.Join(sharedInside, name)
}

// share writes a file to the shared folder, and returns where the run sees it.
func (r *run) share(name string, content []byte) (string, error) {
	return r.sharedPath(name), os.WriteFile(filepath.Join(r.sharedDir(), name), content, 0o600)
}
