package main

import (
	"fmt"
	"io"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// treeState prints every file's name, mode and hash.
const treeState = `find . -printf '%p %m\n' | sort; find . -type f -exec sha256sum {} + | sort`

// killAfter starts paddock and sends it SIGKILL, unless it ends first.
func (m *machine) killAfter(delay time.Duration, args ...string) {
	cmd := m.command("paddock", args...)
	cmd.Stdout, cmd.WaitDelay = io.Discard, patience // the pipe closes once the whole tree is gone
	if err := cmd.Start(); err != nil {
		m.t.Fatal(err)
	}
	defer time.AfterFunc(delay, func() { _ = cmd.Process.Kill() }).Stop()
	_ = cmd.Wait()
}

func TestKillsLoseNothing(t *testing.T) {
	if !inPass("user") {
		return
	}
	t.Parallel()
	m := newMachine(t)
	random := rand.New(rand.NewPCG(1, 2))
	m.run("sh", "-c", "for d in a b c; do mkdir $d; for f in $(seq 40); do echo $d$f >$d/$f; done; done; seq 300000 >large")
	const edits = `for f in a/*; do echo more >>$f; done; rm -r b; echo file >b; mv c d; echo more >>large`
	want := func(what, state string) {
		t.Helper()
		if got := m.run("sh", "-c", treeState); got != state {
			t.Fatalf("%s:\n%s\nwant:\n%s", what, got, state)
		}
	}
	// Each command is killed within the time that it last took.
	took := map[string]time.Duration{}
	killed := func(args ...string) {
		m.killAfter(time.Duration(random.Float64()*float64(took[args[0]])), args...)
	}
	whole := func(args ...string) {
		start := time.Now()
		m.run("paddock", args...)
		took[args[0]] = time.Since(start)
	}
	for round := range 6 {
		m.run("sh", "-c", fmt.Sprintf("for f in c/* large; do echo %d >>$f; done", round))
		before := m.run("sh", "-c", treeState)
		killed("sh", "-c", edits)
		if m.run("sh", "-c", treeState) != before {
			if o := m.try("paddock", "undo", "--yes"); o.status != 0 && !strings.Contains(o.stderr, "did not finish") {
				t.Fatal(o.stderr)
			}
			m.run("paddock", "undo", "--yes", ".")
		}
		want("after a killed run", before)

		whole("sh", "-c", edits)
		after := m.run("sh", "-c", treeState)
		killed("undo", "--yes")
		whole("undo", "--yes")
		want("after a killed undo", before)

		killed("--throwaway", "sh", "-c", edits)
		whole("--throwaway", "sh", "-c", edits)
		killed("apply")
		whole("apply")
		want("after a killed apply", after)
		m.try("paddock", "undo", "--yes")
		m.run("paddock", "undo", "--yes", ".")
		want("after its undo", before)
	}
}

func TestFiftyThrowawayRunsAtOnce(t *testing.T) {
	if !inPass("user") {
		return
	}
	need(t, "git")
	m := newMachine(t)
	m.write(m.home+"/.gitconfig", "[user]\nname = Tester\nemail = tester@example.com\n")
	m.run("sh", "-c", "git init -q; echo base >shared; git add .; git commit -qm one")
	before := m.run("sh", "-c", treeState)
	var group sync.WaitGroup
	outcomes := make([]outcome, 50)
	for i := range outcomes {
		group.Go(func() {
			outcomes[i] = m.try("paddock", "--throwaway", "--patch", fmt.Sprint("../patch", i), "sh", "-c", fmt.Sprintf("echo %d >>shared && git commit -qam job", i))
		})
	}
	group.Wait()
	for i, o := range outcomes {
		if o.status != 0 || !strings.HasSuffix(m.read(fmt.Sprint("../patch", i)), fmt.Sprintf("@@\n base\n+%d\n", i)) {
			t.Errorf("run %d: %+v", i, o)
		}
	}
	if m.run("sh", "-c", treeState) != before {
		t.Error("the original changed")
	}
}

func TestFullDiskStopsTheRun(t *testing.T) {
	if !inPass("root/namespaces") {
		return
	}
	m := newMachine(t)
	m.run("sh", "-c", "mkdir ../small; seq 500000 >large")
	o := m.try("unshare", "--mount", "sh", "-c", `mount -t tmpfs -o size=1m none ../small && XDG_STATE_HOME=$(realpath ../small) paddock touch ran`)
	if o.status != 125 || !strings.Contains(o.stderr, "no space left") || !strings.Contains(o.stderr, "XDG_STATE_HOME") || m.exists("ran") {
		t.Fatalf("%+v", o)
	}
}

// BenchmarkLargeRepository reports how long a command takes to start in an
// unchanged repository of 100,000 files, as a ratio to "git status".
func BenchmarkLargeRepository(b *testing.B) {
	m := newMachine(b)
	for i := range 100000 {
		m.write(fmt.Sprintf("%d/%d/file%d.c", i/1000, i/20, i), strconv.Itoa(i%100))
	}
	m.run("sh", "-c", "git init -q; git add .; git -c user.name=a -c user.email=a@example.com commit -qm one; sleep 1; git status; paddock true; paddock true")
	var ours, gits time.Duration
	var peak int64
	for b.Loop() {
		start := time.Now()
		m.run("git", "--no-optional-locks", "status")
		gits += time.Since(start)

		cmd := m.command("paddock", "date", "+%s%N")
		start = time.Now()
		out, err := cmd.Output()
		started, unparsed := strconv.ParseInt(strings.TrimSpace(string(out)), 10, 64)
		if err != nil || unparsed != nil {
			b.Fatal(err, unparsed)
		}
		ours += time.Unix(0, started).Sub(start)
		peak = max(peak, cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)
	}
	b.ReportMetric(float64(ours)/float64(gits), "x-git-status")
	b.ReportMetric(float64(peak)/1024, "peak-MB")
}
