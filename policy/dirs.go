package policy

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
)

// Dirs are the user's home and the folders that Paddock keeps for them.
// Config, Data, State and Scratch are never in a run's view.
type Dirs struct {
	Home   string
	Config string // config.toml and the user's profiles
	Data   string // the vault, threads and trust
	State  string // homes, records, checkpoints and caches
	// Scratch holds a folder for each live run. It lies in the temporary folder
	// because a unix socket's path must be short.
	Scratch string
}

// UserDirs finds the folders from the environment. It creates none.
func UserDirs() (Dirs, error) {
	home := os.Getenv("HOME")
	if !filepath.IsAbs(home) {
		return Dirs{}, &Refusal{
			Err:  fmt.Errorf("HOME is %q, not an absolute path", home),
			Hint: "set HOME to a folder that you can write",
		}
	}
	temp, err := filepath.Abs(os.TempDir())
	if err != nil {
		return Dirs{}, err
	}
	return Dirs{
		Home:    filepath.Clean(home),
		Config:  filepath.Join(XDG("XDG_CONFIG_HOME", home, ".config"), "paddock"),
		Data:    filepath.Join(XDG("XDG_DATA_HOME", home, ".local/share"), "paddock"),
		State:   filepath.Join(XDG("XDG_STATE_HOME", home, ".local/state"), "paddock"),
		Scratch: filepath.Join(temp, "paddock-"+strconv.Itoa(os.Getuid())),
	}, nil
}

// RealHome returns where Home leads, and the links on the way.
func (d Dirs) RealHome() (string, []Link) {
	if real, links, err := follow(d.Home); err == nil {
		return real, links
	}
	return d.Home, nil
}

// Private lists the folders that no run may see.
func (d Dirs) Private() []string {
	return []string{d.Config, d.Data, d.State, d.Scratch}
}

// XDG returns the folder that variable names, or else fallback below home.
// The XDG specification says to ignore a relative value.
func XDG(variable, home, fallback string) string {
	if dir := os.Getenv(variable); filepath.IsAbs(dir) {
		return filepath.Clean(dir)
	}
	return filepath.Join(home, fallback)
}
