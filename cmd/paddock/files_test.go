package main

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
)

// liveShell is a run whose shell takes commands while the test acts as the user.
type liveShell struct {
	t      testing.TB
	cmd    *exec.Cmd
	in     io.WriteCloser
	out    *bufio.Reader
	stderr bytes.Buffer
}

func (m *machine) liveShell() *liveShell {
	s := &liveShell{t: m.t, cmd: m.command("paddock", "sh")}
	s.cmd.Stderr = &s.stderr
	s.in, _ = s.cmd.StdinPipe()
	out, _ := s.cmd.StdoutPipe()
	if err := s.cmd.Start(); err != nil {
		m.t.Fatal(err)
	}
	s.out = bufio.NewReader(out)
	s.do("true")
	return s
}

func (s *liveShell) do(command string) string {
	s.t.Helper()
	fmt.Fprintf(s.in, "{ %s; } 2>&1; printf '\\0'\n", command)
	output, err := s.out.ReadString(0)
	if err != nil {
		s.t.Fatalf("%s: %v, %v\n%s", command, err, s.cmd.Wait(), &s.stderr)
	}
	return strings.TrimSuffix(output, "\x00")
}

// end returns what paddock said after the run.
func (s *liveShell) end() string {
	s.t.Helper()
	s.in.Close()
	if err := s.cmd.Wait(); err != nil {
		s.t.Fatalf("%v\n%s", err, &s.stderr)
	}
	return s.stderr.String()
}

func guardedProject(t *testing.T) *machine {
	need(t, "git")
	t.Parallel()
	m := newMachine(t)
	m.run("git", "init", "-q")
	m.write(".mcp.json", "mine\n")
	m.write(".git/hooks/pre-commit", "#!/bin/sh\n")
	return m
}

func (m *machine) holds(name, content string) func() bool {
	return func() bool {
		data, _ := os.ReadFile(m.path(name))
		return string(data) == content
	}
}

func TestFilesAreHiddenAgainAfterAnEdit(t *testing.T) {
	if !inPass("namespaces") {
		return
	}
	m := guardedProject(t)
	m.write("app/.env", "KEY=hunter2\n")
	m.write(".npmrc", "save-exact=true\n")
	s := m.liveShell()
	masked := func(file, keeps string) {
		t.Helper()
		eventually(t, file+" is hidden and shows "+keeps, func() bool {
			seen := s.do("cat " + file)
			return strings.Contains(seen, keeps) && !strings.Contains(seen, "hunter2")
		})
	}
	for i, edit := range []string{
		`echo "$1" >> .env`,
		`echo "$1" > new && mv new .env`,
		`mv .env .env~ && echo "$1" > .env`,
		`rm .env && sleep 0.3 && echo "$1" > .env`,
	} {
		m.run("sh", "-c", "cd app && "+edit, "sh", fmt.Sprintf("KEY%d=hunter2", i))
		masked("app/.env", fmt.Sprintf("KEY%d=\n", i))
	}
	m.write("app/.env.swp", "hunter2")
	m.run("cp", "app/.env", ".env.production")
	m.write(".npmrc", "save-exact=true\n_authToken=hunter2\n")
	for _, file := range []string{"app/.env~", "app/.env.swp", ".env.production", ".npmrc"} {
		masked(file, "Hidden by paddock")
	}

	s.do("mkdir node_modules && mv app node_modules/")
	m.run("sed", "-i", "s/KEY3/MOVED/", "node_modules/app/.env")
	masked("node_modules/app/.env", "MOVED=\n")

	m.run("git", "config", "http.extraheader", "Authorization: hunter2")
	masked(".git/config", "paddock hides")
	s.end()
}

func TestFilesAreHiddenAgainInAFolderThatTheRunMoved(t *testing.T) {
	if !inPass("namespaces") {
		return
	}
	t.Parallel()
	m := newMachine(t)
	m.project = m.home + "/src/app"
	m.write(".env", "OLD_KEY=hunter2\n")
	s := m.liveShell()
	if out := s.do("mv ~/src ~/moved"); out != "" {
		t.Fatal(out)
	}
	m.run("sh", "-c", "echo NEW_KEY=hunter2 > new && mv new .env")
	eventually(t, ".env is hidden again", func() bool { return strings.Contains(s.do("cat .env"), "NEW_KEY=\n") })
	s.end()
}

func TestFilesAreHiddenAgainFromAGrantedCommand(t *testing.T) {
	if !inPass("namespaces") {
		return
	}
	for _, grant := range []string{"--no-ask", "--no-ask --writes"} {
		m := newMachine(t)
		m.write(".env", "KEY=hunter2\n")
		m.run("sh", "-c", "echo a-token-for-dash | paddock vault set TOKEN --for 'dash *' "+grant)
		s := m.liveShell()
		fmt.Fprintln(s.in, `exec paddock use TOKEN -- dash -c 'printf "\0"; exec dash'`)
		if _, err := s.out.ReadString(0); err != nil || s.do(`test -n "$TOKEN" && echo granted`) != "granted\n" {
			t.Fatalf("%v\n%s", err, s.end())
		}
		m.run("sed", "-i", "s/KEY/NEW/", ".env")
		m.write(".env~", "KEY=hunter2\n")
		eventually(t, "both files are masks", func() bool { return strings.Count(s.do("cat .env .env~"), "Hidden by") == 2 })
		s.end()
	}
}

func TestFilesArePutBackDuringTheRun(t *testing.T) {
	m := guardedProject(t)
	s, other := m.liveShell(), m.liveShell()
	s.do("echo planted > .git/commondir; echo planted > .mcp.json; rm -r .git/hooks; mkdir -p a/b/.vscode; echo planted > a/b/.vscode/tasks.json")
	for name, content := range map[string]string{
		".git/commondir": "", "a/b/.vscode/tasks.json": "", ".mcp.json": "mine\n", ".git/hooks/pre-commit": "#!/bin/sh\n",
	} {
		eventually(t, name+" is put back", m.holds(name, content))
	}

	// What the user restores stays, in every live run.
	m.run("paddock", "aside", "restore", "a/b/.vscode/tasks.json")
	s.end()
	other.end()
	if !m.holds("a/b/.vscode/tasks.json", "planted\n")() {
		t.Fatal("a live run took back a restored file")
	}
}

func TestFilesKeepTheUsersEdits(t *testing.T) {
	m := guardedProject(t)
	s := m.liveShell()
	m.run("sed", "-i", "s/mine/edited/", ".mcp.json")
	m.run("git", "config", "alias.st", "status")
	m.write(".git/hooks/post-merge", "#!/bin/sh\n")
	if inPass("landlock") { // nothing tells who wrote
		eventually(t, "the edit is set aside", m.holds(".mcp.json", "mine\n"))
		s.end()
		m.run("paddock", "aside", "restore", "--all")
	} else {
		eventually(t, "the new files are sealed", func() bool {
			return s.do("test -w .mcp.json || test -w .git/config || echo sealed") == "sealed\n"
		})
		if said := s.end(); !strings.Contains(said, ".mcp.json was changed from outside") || strings.Contains(said, "aside") {
			t.Errorf("paddock said:\n%s", said)
		}
	}
	if m.read(".mcp.json") != "edited\n" || m.run("git", "config", "alias.st") != "status\n" || !m.exists(".git/hooks/post-merge") {
		t.Fatal("an edit of the user's was lost")
	}
}

func TestFilesAreSweptAfterACrash(t *testing.T) {
	m := guardedProject(t)
	s := m.liveShell()
	if err := s.cmd.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	_ = s.cmd.Wait()
	// As if the run had done this in its last moment.
	m.write(".git/commondir", "../planted\n")
	m.write(".mcp.json", "later\n")
	o := m.try("paddock", "true")
	want := map[string]string{"namespaces": "later\n", "landlock": "mine\n"}[testWalls] // sealed, it was out of the run's reach
	if o.status != 0 || m.exists(".git/commondir") || m.read(".mcp.json") != want || !strings.Contains(o.stderr, "crashed") {
		t.Fatalf("%+v, and .mcp.json holds %q", o, m.read(".mcp.json"))
	}
	if o := m.try("paddock", "true"); o.stderr != "" {
		t.Fatalf("the next run said %q", o.stderr)
	}
}

func TestFilesLetAHookManagerWriteAgain(t *testing.T) {
	m := guardedProject(t)
	m.write(".husky/_/h", "#!/bin/sh\n")
	m.run("git", "config", "core.hooksPath", ".husky/_")
	o := m.try("paddock", "sh", "-ec", `git config core.hooksPath .husky/_; rm .husky/_/h; echo '#!/bin/sh' > .husky/_/h; chmod 755 .husky/_/h`)
	if o.status != 0 || o.stderr != "" {
		t.Fatalf("%+v", o)
	}
}

func TestFilesHideThousands(t *testing.T) {
	if !inPass("user/namespaces") {
		return
	}
	m := guardedProject(t)
	for i := range 5000 {
		m.write(fmt.Sprintf("p%d/.env.%d", i/50, i), "KEY=hunter2\n")
	}
	if got := m.run("paddock", "sh", "-c", "cat p*/.env.* | grep -c '^KEY=$'"); got != "5000\n" {
		t.Fatalf("%s masks", got)
	}
}
