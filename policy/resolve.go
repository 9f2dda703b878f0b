package policy

import (
	"cmp"
	"os"
	"strings"
	"time"
)

// Resolve lays flags over the other layers of configuration.
func Resolve(flags Settings) (*Plan, error) {
	dirs, err := UserDirs()
	if err != nil {
		return nil, err
	}
	p := &Plan{Command: flags.Command, Dirs: dirs, Walls: cmp.Or(flags.Walls, Auto), Net: cmp.Or(flags.Net, NetList), AskTimeout: 30 * time.Minute}
	if p.Dir, err = realPath(flags.Dir); err != nil {
		return nil, err
	}
	if p.Thread, err = FindThread(dirs, flags.Thread, p.Dir); err != nil {
		return nil, err
	}
	p.RW = []Item{{p.Thread.Folders[0], "thread"}}
	for list, paths := range map[*[]Item][]string{&p.RW: flags.RW, &p.RO: flags.RO} {
		for _, path := range paths {
			if path, err = realPath(path); err != nil {
				return nil, err
			}
			*list = append(*list, Item{path, "flag"})
		}
	}
	for _, path := range strings.Fields("/usr /bin /sbin /lib /lib32 /lib64 /etc /opt /nix /sys") {
		if _, err := os.Stat(path); err == nil {
			p.System = append(p.System, Item{path, "built-in"})
		}
	}
	for _, name := range append(strings.Fields("PATH HOME TERM LANG USER SHELL"), flags.Env...) {
		if value, ok := os.LookupEnv(name); ok {
			p.Env = append(p.Env, Item{name + "=" + value, "built-in"})
		} else if strings.Contains(name, "=") {
			p.Env = append(p.Env, Item{name, "--env"})
		}
	}
	for _, host := range flags.Host {
		p.Hosts = append(p.Hosts, Item{host, "--host"})
	}
	return p, nil
}

// Prepare creates what a run of the plan needs on disk: the thread's folder and
// home. Call it before the run starts.
func (p *Plan) Prepare() error {
	return os.MkdirAll(p.Thread.Home, 0o700)
}
