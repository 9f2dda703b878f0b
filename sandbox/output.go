package sandbox

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"paddock/policy"
)

// output is a file that the user asked for, such as the report. It may lie in a
// folder that the run can write, so its folder is held from before the run, and
// whatever the run put under its name is replaced, not written through.
type output struct {
	folder *os.Root
	name   string
	// stream is set instead for a device or a pipe, such as /dev/stdout.
	stream *os.File
}

func (r *run) openOutput(path string) (*output, error) {
	o := &output{name: filepath.Base(path)}
	var err error
	if folder, rest := r.entersFolder(filepath.Dir(path)); folder != "" {
		var top *os.Root // a link that an earlier run left must not lead out of it
		if top, err = os.OpenRoot(folder); err == nil {
			defer top.Close()
			o.folder, err = top.OpenRoot(rest)
		}
	} else if info, missing := os.Lstat(path); missing == nil && !info.Mode().IsRegular() {
		o.stream, err = os.OpenFile(path, os.O_WRONLY|os.O_TRUNC, 0)
	} else if err = unix.Access(filepath.Dir(path), unix.W_OK); err == nil {
		o.folder, err = os.OpenRoot(filepath.Dir(path))
	}
	if err != nil {
		return nil, fmt.Errorf("cannot write %q: %w", path, err)
	}
	return o, nil
}

// entersFolder splits path where it first reaches a writable folder, if it does.
func (r *run) entersFolder(path string) (folder, rest string) {
	for i, c := range path + "/" {
		if c != '/' || i == 0 {
			continue
		}
		real, _ := filepath.EvalSymlinks(path[:i])
		if item, ok := policy.Holding(r.plan.RW, real); ok {
			return item.Value, "." + real[len(item.Value):] + path[i:]
		}
	}
	return "", ""
}

// write puts the file in place whole, and lets go of the folder.
func (o *output) write(fill func(io.Writer) error) error {
	if o.stream != nil {
		return errors.Join(fill(o.stream), o.stream.Close())
	}
	defer o.folder.Close()
	temp := ".paddock-" + rand.Text()
	file, err := o.folder.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err == nil {
		if err = errors.Join(fill(file), file.Close()); err == nil {
			err = o.folder.Rename(temp, o.name)
		}
	}
	if err != nil {
		_ = o.folder.Remove(temp)
		return fmt.Errorf("write %q: %w", filepath.Join(o.folder.Name(), o.name), err)
	}
	return nil
}
