package policy

import (
	"crypto/sha256"
	"encoding/hex"
	"os"
	"path/filepath"
)

// FindThread returns the thread called name or, if name is empty, the default
// one for the directory dir.
func FindThread(dirs Dirs, name, dir string) (Thread, error) {
	dir, err := realPath(dir)
	if err != nil {
		return Thread{}, err
	}
	for top := dir; top != "/"; top = filepath.Dir(top) {
		if _, err := os.Lstat(filepath.Join(top, ".git")); err == nil {
			dir = top
			break
		}
	}
	sum := sha256.Sum256([]byte(dir))
	id := hex.EncodeToString(sum[:8])
	state := filepath.Join(dirs.State, "threads", id)
	return Thread{Name: filepath.Base(dir), ID: id, Folders: []string{dir}, Dir: state, Home: filepath.Join(state, "home")}, nil
}

func realPath(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}
