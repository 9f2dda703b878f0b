package policy

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// passedEnv are the variables that reach a run unasked, beside LC_*. None is
// used for a credential, and none names a socket or a folder to write.
const passedEnv = ` PATH SHELL USER LOGNAME TZ LANG LANGUAGE LOCALE_ARCHIVE EDITOR VISUAL PAGER LESS
 TERM TERMINFO TERMINFO_DIRS COLORTERM COLORFGBG TERM_PROGRAM TERM_PROGRAM_VERSION VTE_VERSION
 COLUMNS LINES NO_COLOR FORCE_COLOR CLICOLOR CLICOLOR_FORCE LS_COLORS CI DO_NOT_TRACK SOURCE_DATE_EPOCH
 EMAIL GIT_AUTHOR_NAME GIT_AUTHOR_EMAIL GIT_COMMITTER_NAME GIT_COMMITTER_EMAIL GIT_EDITOR GIT_PAGER
 CC CXX CFLAGS CXXFLAGS CPPFLAGS LDFLAGS CPATH LIBRARY_PATH LD_LIBRARY_PATH PKG_CONFIG_PATH CMAKE_PREFIX_PATH
 AR LD C_INCLUDE_PATH CPLUS_INCLUDE_PATH CMAKE_GENERATOR CMAKE_BUILD_PARALLEL_LEVEL OMP_NUM_THREADS
 NIX_CFLAGS_COMPILE NIX_LDFLAGS NIX_LD NIX_LD_LIBRARY_PATH
 GOROOT GOFLAGS GOTOOLCHAIN GOEXPERIMENT GOOS GOARCH GOAMD64 GOMAXPROCS GODEBUG GOWORK
 CGO_ENABLED CGO_CFLAGS CGO_CPPFLAGS CGO_CXXFLAGS CGO_LDFLAGS
 RUSTUP_TOOLCHAIN RUSTFLAGS RUST_BACKTRACE RUST_LOG CARGO_BUILD_JOBS CARGO_INCREMENTAL
 JAVA_HOME DOTNET_ROOT NODE_ENV NODE_PATH NODENV_VERSION
 VIRTUAL_ENV CONDA_PREFIX PYTHONPATH PYTHONUNBUFFERED PYTHONDONTWRITEBYTECODE PYENV_VERSION RBENV_VERSION
 PYTHONUTF8 PYTHONIOENCODING PYTHONHASHSEED PYTHONWARNINGS UV_PYTHON TZDIR MANPATH MANPAGER
`

func (p *Plan) addLauncherEnv() {
	p.setEnv("PATH", "/usr/local/bin:/usr/bin:/bin", builtIn)
	passed := strings.Fields(passedEnv)
	for _, pair := range os.Environ() {
		if name, value, _ := strings.Cut(pair, "="); slices.Contains(passed, name) || strings.HasPrefix(name, "LC_") {
			p.setEnv(name, value, builtIn)
		}
	}
}

// addEnv takes NAME=VALUE, or NAME for the launcher's value if it has one.
func (p *Plan) addEnv(setting, source string) error {
	name, value, set := strings.Cut(setting, "=")
	if name == "" || strings.ContainsAny(name, " \t\r\n*$,") || strings.ContainsRune(setting, 0) {
		return errors.New("want one NAME or NAME=VALUE") // the text may hold a secret
	}
	if name == "HOME" {
		return errors.New("HOME is always the thread's own; to share a folder of yours, use --ro or --rw")
	}
	if !set {
		value, set = os.LookupEnv(name)
	}
	if set {
		p.setEnv(name, value, source)
	}
	return nil
}

func (p *Plan) envIndex(name string) int {
	return slices.IndexFunc(p.Env, func(item Item) bool {
		rest, ok := strings.CutPrefix(item.Value, name)
		return ok && rest[0] == '='
	})
}

func (p *Plan) setEnv(name, value, source string) {
	if i := p.envIndex(name); i >= 0 {
		p.Env[i] = Item{name + "=" + value, source}
	} else {
		p.Env = append(p.Env, Item{name + "=" + value, source})
	}
}

// Getenv returns the value that the plan gives a variable.
func (p *Plan) Getenv(name string) string {
	if i := p.envIndex(name); i >= 0 {
		return p.Env[i].Value[len(name)+1:]
	}
	return ""
}

// Environ returns the environment of a run that sees the thread's home at home.
func (p *Plan) Environ(home string) []string {
	run := Plan{Env: slices.Clone(p.Env)}
	run.setEnv("HOME", home, builtIn)
	run.setEnv("PWD", p.Dir, builtIn)

	// Where an installer's usual folder is the user's, and so read-only, it is
	// sent to one of the thread's.
	root := filepath.Join(home, ".installed")
	bin := filepath.Join(root, "bin")
	for _, v := range []struct{ name, value, usual string }{
		{"GOBIN", bin, "go/bin"},
		{"CARGO_INSTALL_ROOT", root, ".cargo/bin"},
		{"PIPX_BIN_DIR", bin, ".local/bin"},
		{"PIPX_HOME", filepath.Join(root, "pipx"), ".local/bin"},
		{"UV_TOOL_BIN_DIR", bin, ".local/bin"},
		{"UV_TOOL_DIR", filepath.Join(root, "uv"), ".local/bin"},
		{"NPM_CONFIG_PREFIX", root, ""},
	} {
		if run.envIndex(v.name) < 0 && (v.usual == "" || holds(p.RO, realPath(filepath.Join(p.Dirs.Home, v.usual)))) {
			run.setEnv(v.name, v.value, builtIn)
		}
	}
	// It comes last, so that no run can change what the user's next command means.
	run.setEnv("PATH", p.Getenv("PATH")+":"+bin, builtIn)

	return Values(run.Env)
}
