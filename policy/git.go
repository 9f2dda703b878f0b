package policy

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"paddock/policy/gitconfig"
	"paddock/policy/host"
)

// Git is what a run gets of the user's git set-up.
type Git struct {
	Remotes []Remote `json:"remotes,omitempty"`
	// Config is the user's own, as it was before the run, with the keys of the
	// project's config that the supervisor may act on. It can hold credentials.
	Config gitconfig.Config `json:"-"`
	// Global is the part of Config that is not the project's.
	Global gitconfig.Config `json:"-"`
}

// Remote is one URL of a remote of the thread's repositories.
type Remote struct {
	Name string `json:"name"`
	// URL is where git would go, after insteadOf, less any credential.
	URL    string `json:"url"`
	Source string `json:"source"`
	// Added says that a run added it. It then gets neither network nor credentials.
	Added bool `json:"added_by_a_run,omitempty"`
	// Push is false for a URL that the remote only fetches from.
	Push bool `json:"-"`
	// Written is the URL as the config has it, and Target its parts after
	// insteadOf. Either may hold a credential. A Target in scp's form has the
	// scheme "ssh", and a path that need not begin with a slash.
	Written string   `json:"-"`
	Target  *url.URL `json:"-"`
	// Repo is the common git folder whose config names it.
	Repo string `json:"-"`
}

// addGit reads the user's git config, and the remotes of the thread's repositories.
func (r *resolver) addGit() error {
	var project gitconfig.Repo
	if len(r.Repos) > 0 {
		project = r.Repos[0]
	}
	global, paths, err := gitconfig.Global(r.Dirs.Home, project)
	if err != nil {
		return &Refusal{Err: fmt.Errorf("read your git config: %w", err), Hint: "mend it; git config --global --list finds the fault too"}
	}
	// The supervisor runs what these files name, and they may be links into a
	// dotfiles project.
	for _, path := range append(paths, r.Dirs.Home+"/.ssh/config") {
		if filepath.IsAbs(path) {
			r.guardFile(realPath(path), builtIn)
		}
	}
	r.Git.Global, r.Git.Config = global, slices.Clip(global)
	for i, repo := range r.Repos {
		local := r.addRemotes(repo)
		if i == 0 {
			r.adoptLocal(repo, local)
		}
		for _, e := range local {
			if e.Section == "submodule" && e.Name == "url" && filepath.IsLocal(e.Subsection) {
				dir := filepath.Join(repo.GitDir, "modules", e.Subsection)
				if realPath(dir) == dir {
					r.addRemotes(gitconfig.Repo{GitDir: dir, CommonDir: dir})
				}
			}
		}
	}
	return nil
}

// adoptLocal takes the keys of the project's config that say how to log in and
// sign. Those that name a program count only once the user trusts them.
func (r *resolver) adoptLocal(repo gitconfig.Repo, local gitconfig.Config) {
	var programs gitconfig.Config
	var claim strings.Builder
	for _, e := range local {
		switch {
		case e.Section == "credential" && e.Name == "helper" && e.Value != "",
			e.Key() == "core.sshcommand", e.Section == "gpg" && e.Name == "program":
			programs = append(programs, e)
			fmt.Fprintf(&claim, "%s = %s\n", e.Key(), e.Value)
		case slices.Contains([]string{"credential", "http", "user", "gpg", "commit", "tag"}, e.Section):
			r.Git.Config = append(r.Git.Config, e)
		}
	}
	file := filepath.Join(repo.CommonDir, "config")
	if len(programs) == 0 || r.approved(file, []byte(claim.String())) {
		r.Git.Config = append(r.Git.Config, programs...)
	} else {
		r.distrust(file, []byte(claim.String()), "fetching and signing do not use its "+programs[0].Key())
	}
}

// addRemotes lists the repository's remotes, and returns its config.
func (r *resolver) addRemotes(repo gitconfig.Repo) gitconfig.Config {
	local, err := repo.Config()
	if err != nil {
		r.note("its remotes are out of reach: %v", err)
	}
	all := slices.Concat(r.Git.Global, local)
	added := gitconfig.AddedTo(r.Dirs.State, repo.CommonDir)
	for _, named := range local.Remotes() {
		add := func(written, rewritten string, push bool) {
			target, addr, ok := parseRemote(rewritten)
			if !ok {
				return
			}
			remote := Remote{
				Name: named.Name, URL: publicURL(target), Source: filepath.Join(repo.CommonDir, "config"),
				Added: added.Has(written), Push: push, Written: written, Target: target, Repo: repo.CommonDir,
			}
			r.Git.Remotes = append(r.Git.Remotes, remote)
			// The supervisor itself connects to an ssh remote.
			item := Item{addr.String(), "git remote " + named.Name}
			if !remote.Added && target.Scheme != "ssh" && !slices.Contains(r.Hosts, item) {
				r.Hosts = append(r.Hosts, item)
			}
		}
		for _, written := range named.URLs {
			fetch := cmp.Or(rewrite(all, "insteadof", written), written)
			push := cmp.Or(rewrite(all, "pushinsteadof", written), fetch)
			add(written, fetch, len(named.PushURLs) == 0 && push == fetch)
			if len(named.PushURLs) == 0 && push != fetch {
				add(written, push, true)
			}
		}
		for _, written := range named.PushURLs {
			add(written, cmp.Or(rewrite(all, "insteadof", written), written), true)
		}
	}
	return local
}

// rewrite applies the longest url.BASE.NAME that address begins with, if any.
func rewrite(config gitconfig.Config, name, address string) (rewritten string) {
	longest := -1
	for _, e := range config {
		if rest, ok := strings.CutPrefix(address, e.Value); ok && e.Section == "url" && e.Name == name && len(e.Value) > longest {
			longest, rewritten = len(e.Value), e.Subsection+rest
		}
	}
	return rewritten
}

// parseRemote reads a remote's URL as git does. A local path, or a URL for a
// remote helper, is not ok.
func parseRemote(address string) (target *url.URL, addr host.Addr, ok bool) {
	if strings.Contains(address, "://") {
		target, err := url.Parse(address)
		if err != nil {
			return nil, addr, false
		}
		if target.Scheme == "git+ssh" || target.Scheme == "ssh+git" {
			target.Scheme = "ssh"
		}
		if target.Scheme == "ssh" {
			if strings.HasPrefix(target.Path, "/~") {
				target.Path = target.Path[1:]
			}
			return target, addr, plainLogin(target)
		}
		addr, err = host.FromURL(target.Scheme + "://" + target.Host)
		return target, addr, err == nil
	}
	login, path, found := strings.Cut(address, "]:")
	if found {
		login = strings.Replace(login, "[", "", 1)
	} else if login, path, found = strings.Cut(address, ":"); strings.HasPrefix(path, ":") {
		return nil, addr, false
	}
	target = &url.URL{Scheme: "ssh", Host: login, Path: path}
	if at := strings.LastIndexByte(login, '@'); at >= 0 {
		target.User, target.Host = url.User(login[:at]), login[at+1:]
	}
	if net.ParseIP(target.Host) != nil && strings.Contains(target.Host, ":") {
		target.Host = "[" + target.Host + "]"
	}
	return target, addr, found && plainLogin(target)
}

// plainLogin rules out what ssh would take for an option, or hand to a shell
// through ProxyCommand (CVE-2017-1000117, CVE-2023-51385).
func plainLogin(target *url.URL) bool {
	plain := func(word string) bool {
		return !strings.HasPrefix(word, "-") && strings.TrimFunc(word, func(r rune) bool { return isNameRune(r) || strings.ContainsRune(".:@+", r) }) == ""
	}
	return target.Hostname() != "" && plain(target.Hostname()) && plain(target.User.Username()) && !strings.HasPrefix(target.Path, "-")
}

// publicURL spells target with no credential.
func publicURL(target *url.URL) string {
	if target.Scheme != "ssh" {
		return target.Scheme + "://" + target.Host + target.EscapedPath()
	}
	login := target.Host
	if user := target.User.Username(); user != "" {
		login = user + "@" + login
	}
	if target.Port() == "" {
		return login + ":" + target.Path
	}
	return "ssh://" + login + "/" + strings.TrimPrefix(target.Path, "/")
}

// ReadUserFile reads a small file that the user's own settings name, unless a
// run could have put it there or chosen where it leads.
func (p *Plan) ReadUserFile(path string) ([]byte, error) {
	if !p.Fixed(path) {
		return nil, fmt.Errorf("%q is missing, or lies where a run can write", path)
	}
	return readBounded(realPath(path), true)
}
