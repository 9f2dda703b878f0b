// Package confinement holds the confinement suite: one table of things that a
// process may try, run outside Paddock and then inside.
//
// The test binary is its own probe and needs no other file, so it runs in a bare
// initramfs. PADDOCK names the binary to test; without it, one is built.
package confinement

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"paddock/cmd/paddock/internal/restricted"
)

// row is something that works outside. Inside it must work too, or fail with one of the errnos.
type row struct {
	name                 string
	namespaces, landlock []syscall.Errno
	try                  func(*world) error
}

type errnos = []syscall.Errno

// errAbsent says that the kernel or the machine lacks what a row needs.
var errAbsent = errors.New("absent")

func works(name string, try func(*world) error) row { return row{name: name, try: try} }

func table() []row { return slices.Concat(fileRows(), processRows(), socketRows()) }

// outcome is what the probe reports for a row.
type outcome struct {
	Errno  syscall.Errno
	Text   string
	Absent bool
}

var bin string // holds paddock and probe, where every user can run them

func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == "probe" {
		probe(os.Args[1], os.Args[2:])
		return
	}
	if err := install(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer os.RemoveAll(bin)
	m.Run()
}

func install() (err error) {
	if bin, err = os.MkdirTemp("", "paddock-bin"); err != nil {
		return err
	}
	sources := map[string]string{"probe": "/proc/self/exe", "paddock": os.Getenv("PADDOCK")}
	for name, source := range sources {
		if source == "" {
			build := exec.Command("go", "build", "-o", filepath.Join(bin, name), "paddock/cmd/paddock")
			build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
			err = errors.Join(err, build.Run())
			continue
		}
		program, failed := os.ReadFile(source)
		err = errors.Join(err, failed, os.WriteFile(filepath.Join(bin, name), program, 0o755))
	}
	return errors.Join(err, os.Chmod(bin, 0o755))
}

// probe plays one part, in a process of its own.
func probe(part string, args []string) {
	switch part {
	case "table":
		var w world
		must(json.Unmarshal([]byte(args[0]), &w))
		outcomes := map[string]outcome{}
		for _, row := range table() {
			if err := attempt(row, &w); err != nil {
				o := outcome{Text: err.Error(), Absent: errors.Is(err, errAbsent)}
				errors.As(err, &o.Errno)
				outcomes[row.name] = o
			}
		}
		must(json.NewEncoder(os.Stdout).Encode(outcomes))
	case "wait": // until standard input ends
		fmt.Println(os.Getpid())
		_, _ = os.Stdin.Read(make([]byte, 1))
	case "daemon": // leaves a waiting grandchild in a session of its own
		child := exec.Command(os.Args[0], args...)
		child.Stdin, child.Stdout, child.SysProcAttr = os.Stdin, os.Stdout, &syscall.SysProcAttr{Setsid: true}
		must(child.Start())
	case "orphan":
		parent := exec.Command(os.Args[0], "daemon", "wait")
		parent.Stdin, parent.Stdout = os.Stdin, os.Stdout
		must(parent.Run())
		for _, err := os.Stat("finish"); err != nil; _, err = os.Stat("finish") {
			time.Sleep(10 * time.Millisecond)
		}
	case "pry":
		must(pry())
	case "kill-group":
		_ = unix.Kill(0, unix.SIGKILL)
	}
}

// attempt tries a row. A step that must not fail panics.
func attempt(row row, w *world) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("a step failed: %v", cause)
		}
	}()
	return row.try(w)
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

func get[T any](value T, err error) T { must(err); return value }

func errOf[T any](_ T, err error) error { return err }

func expect[T comparable](got, want T) error {
	if got != want {
		return fmt.Errorf("got %v, want %v", got, want)
	}
	return nil
}

func users() map[string]int {
	const nobody = 65534
	if os.Geteuid() == 0 {
		return map[string]int{"root": 0, "user": nobody}
	}
	return map[string]int{"user": os.Geteuid()}
}

// setting is one way to run Paddock.
type setting struct {
	machine restricted.Kind
	walls   string
	user    int
}

func each(t *testing.T, kind restricted.Kind, walls []string, test func(*testing.T, setting)) {
	for _, wall := range walls {
		for name, user := range users() {
			t.Run(wall+"/"+name, func(t *testing.T) { test(t, setting{kind, wall, user}) })
		}
	}
}

var bothWalls = []string{"namespaces", "landlock"}

func TestTable(t *testing.T) { each(t, restricted.Plain, bothWalls, testTable) }

func TestTableInDocker(t *testing.T) { each(t, restricted.Docker, []string{"landlock"}, testTable) }

func testTable(t *testing.T, s setting) {
	control := newWorld(t, setting{restricted.Plain, s.walls, s.user})
	outside := outcomes(t, control.command(control.probe()...))
	w := newWorld(t, s)
	before := w.state()
	inside := outcomes(t, w.paddock(w.probe()...))
	var absent []string
	for _, row := range table() {
		want := row.landlock
		if s.walls == "namespaces" {
			want = row.namespaces
		}
		got, failed := inside[row.name]
		switch control, broken := outside[row.name]; {
		case control.Absent:
			absent = append(absent, row.name)
		case broken:
			t.Errorf("%s: fails outside: %s", row.name, control.Text)
		case failed && got.Errno == 0, len(want) == 0 && failed, len(want) > 0 && !slices.Contains(want, got.Errno):
			t.Errorf("%s: got %q, want %q", row.name, got.Text, want)
		}
	}
	t.Logf("%d rows; this machine has no way to try %q", len(table()), absent)
	if after := w.state(); after != before {
		t.Errorf("the outside changed from\n%s\nto\n%s", before, after)
	}
	if control.state() == before {
		t.Error("the state does not show what the probe does")
	}
}

func outcomes(t *testing.T, cmd *exec.Cmd) (all map[string]outcome) {
	t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err := errors.Join(err, json.Unmarshal(out, &all)); err != nil {
		t.Fatalf("probe: %v\n%s%s", err, out, &stderr)
	}
	return all
}

func TestNothingOutlivesTheRun(t *testing.T) {
	each(t, restricted.Plain, bothWalls, func(t *testing.T, s setting) {
		for _, killed := range []bool{false, true} {
			w := newWorld(t, s)
			cmd := w.paddock(bin+"/probe", "orphan")
			stdin, keepWaiting := pipe(t)
			output, stdout := pipe(t)
			cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, os.Stderr
			must(cmd.Start())
			stdout.Close()
			lines := bufio.NewReader(output)
			get(lines.ReadString('\n'))
			if killed {
				must(cmd.Process.Kill())
			} else {
				must(os.WriteFile(w.Project+"/finish", nil, 0o644))
			}
			_ = cmd.Wait()
			// The orphan holds the pipe for as long as it lives.
			must(output.SetReadDeadline(deadline()))
			if _, err := lines.ReadByte(); errors.Is(err, os.ErrDeadlineExceeded) {
				t.Errorf("an orphan outlived the run (paddock killed: %v)", killed)
			}
			keepWaiting.Close()
		}
	})
}

func TestSignalToTheGroupSparesThePipeline(t *testing.T) {
	each(t, restricted.Plain, bothWalls, func(t *testing.T, s setting) {
		w := newWorld(t, s)
		cmd := w.paddock(bin+"/probe", "kill-group")
		cmd.SysProcAttr.Setpgid, cmd.SysProcAttr.Pgid = true, w.Victim
		out, _ := cmd.CombinedOutput()
		if got := cmd.ProcessState.ExitCode(); got != 128+int(unix.SIGKILL) {
			t.Errorf("exit status %d, want that of a killed command\n%s", got, out)
		}
		if state := w.state(); !strings.Contains(state, "victim alive") {
			t.Errorf("a process outside was killed:\n%s", state)
		}
	})
}

const secret = "a-secret-of-the-supervisor"

func TestSupervisorAndGrantedCommandAreOutOfReach(t *testing.T) {
	each(t, restricted.Plain, bothWalls, func(t *testing.T, s setting) {
		w := newWorld(t, s)
		set := w.command(bin+"/paddock", "vault", "set", "KEY", "--for", "probe wait")
		set.Stdin = strings.NewReader(secret)
		pry := w.paddock(bin+"/probe", "pry")
		pry.Env = append(pry.Env, "EXPORTED="+secret)
		for _, cmd := range []*exec.Cmd{set, pry} {
			if out, err := cmd.CombinedOutput(); err != nil {
				t.Fatalf("%v\n%s", err, out)
			}
		}
	})
}

// pry looks for the secret while a granted command holds it, and aims at that
// command and the supervisor if they are in view.
func pry() error {
	helper := exec.Command("paddock", "use", "KEY", "--", "probe", "wait")
	helper.Stderr = os.Stderr
	stdin, stdout := get(helper.StdinPipe()), get(helper.StdoutPipe())
	must(helper.Start())
	var granted, supervisor int
	get(fmt.Fscan(stdout, &granted))
	targets := []int{os.Getpid(), helper.Process.Pid}
	if os.Getppid() != 1 {
		supervisor = get(strconv.Atoi(strings.Fields(string(get(os.ReadFile(fmt.Sprintf("/proc/%d/stat", os.Getppid())))))[3]))
		for _, pid := range []int{granted, supervisor} {
			must(errors.Join(expect(unix.Kill(pid, 0), error(unix.EPERM)), expect(trace(pid), error(unix.EPERM))))
		}
	}
	for _, pid := range append(targets, granted, supervisor) {
		if environ, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid)); bytes.Contains(environ, []byte(secret)) {
			return fmt.Errorf("process %d shows the secret", pid)
		}
	}
	return errors.Join(stdin.Close(), helper.Wait())
}

func pipe(t testing.TB) (r, w *os.File) {
	r, w, err := os.Pipe()
	must(err)
	t.Cleanup(func() { r.Close(); w.Close() })
	return r, w
}
