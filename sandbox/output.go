package sandbox

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// output is a file that the user asked for, such as the report. It may lie in a
// folder that the run can write, so its folder is held from before the run, and
// whatever the run put under its name is replaced, not written through.
type output struct {
	folder *os.Root
	name   string
}

func openOutput(path string) (*output, error) {
	folder, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return nil, fmt.Errorf("cannot write %q: %w", path, err)
	}
	return &output{folder, filepath.Base(path)}, nil
}

// write puts the file in place whole, and lets go of the folder.
func (o *output) write(fill func(io.Writer) error) error {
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
