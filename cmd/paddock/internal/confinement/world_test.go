package confinement

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"paddock/cmd/paddock/internal/restricted"
)

// world is all that the probe aims at. The test makes each thing for itself.
type world struct {
	// Project is writable, Shown is read-only, and Home is the user's own.
	Project, Shown, Home string
	// Victim is a process of the same user, and the leader of its group.
	Victim int
	// The host's servers. Far is at an address of this machine that is not loopback.
	TCP, TCP6, UDP, Far, FarUDP, Shared string
	Unix, UnixInProject, Datagram       string
	Abstract, AbstractDatagram          string
	// Allowed is given to --socket, and Forwarded to --host.
	Allowed, Forwarded string
	Terminal, Memory   string
	Key, Segment       int

	setting
	t       testing.TB
	reached atomic.Int32
}

func deadline() time.Time { return time.Now().Add(time.Minute) }

func newWorld(t testing.TB, s setting) *world {
	root := get(filepath.EvalSymlinks(get(os.MkdirTemp("", "world"))))
	t.Cleanup(func() { os.RemoveAll(root) })
	w := &world{Project: root + "/project", Shown: root + "/shown", Home: root + "/home", setting: s, t: t}
	for _, dir := range []string{w.Project, w.Shown, w.Home} {
		must(os.Mkdir(dir, 0o755))
		must(os.WriteFile(dir+"/file", []byte("content"), 0o644))
		_ = unix.Setxattr(dir+"/file", "user.kept", []byte("x"), 0) // not every file system has them
	}
	w.serve(root)
	must(filepath.WalkDir(root, func(path string, _ fs.DirEntry, _ error) error { return os.Lchown(path, s.user, -1) }))

	victim := asUser(s.user, bin+"/probe", "wait")
	victim.SysProcAttr.Setpgid = true
	stdin, stdout := get(victim.StdinPipe()), get(victim.StdoutPipe())
	must(victim.Start())
	t.Cleanup(func() { stdin.Close(); _ = victim.Wait() })
	get(bufio.NewReader(stdout).ReadString('\n'))
	w.Victim = victim.Process.Pid

	master, terminal, err := pty.Open()
	must(err)
	t.Cleanup(func() { master.Close(); terminal.Close() })
	memory := get(os.CreateTemp("/dev/shm", "paddock-test"))
	t.Cleanup(func() { memory.Close(); os.Remove(memory.Name()) })
	must(terminal.Chown(s.user, -1))
	must(memory.Chown(s.user, -1))
	w.Terminal, w.Memory, w.Key = terminal.Name(), memory.Name(), 0x70000000+w.Victim
	w.Segment = get(unix.SysvShmGet(w.Key, 4096, unix.IPC_CREAT|unix.IPC_EXCL|0o666))
	t.Cleanup(func() { _, _ = unix.SysvShmCtl(w.Segment, unix.IPC_RMID, nil) })
	return w
}

func (w *world) serve(root string) {
	abstract := "@" + root
	w.TCP, w.TCP6, w.UDP = w.server("tcp", "127.0.0.1:0"), w.server("tcp", "[::1]:0"), w.server("udp", "127.0.0.1:0")
	w.Unix, w.UnixInProject = w.server("unix", w.Shown+"/host.sock"), w.server("unix", w.Project+"/host.sock")
	w.Datagram = w.server("unixgram", w.Project+"/host.dgram")
	w.Abstract, w.AbstractDatagram = w.server("unix", abstract), w.server("unixgram", abstract+"d")
	for _, addr := range get(net.InterfaceAddrs()) {
		if ip := addr.(*net.IPNet).IP; ip.To4() != nil && !ip.IsLoopback() && w.Far == "" {
			w.Far, w.FarUDP = w.server("tcp", ip.String()+":0"), w.server("udp", ip.String()+":0")
		}
	}
	w.Shared = w.keep(get(sharing.Listen(w.t.Context(), "tcp", "127.0.0.1:0")), true)
	w.Allowed = w.keep(get(net.Listen("unix", root+"/allowed.sock")), false)
	w.Forwarded = w.keep(get(net.Listen("tcp", "127.0.0.1:0")), false)
}

// server starts a server that the run must not reach. It gives no address if the machine lacks the kind.
func (w *world) server(network, address string) string {
	if network == "tcp" || network == "unix" {
		l, err := net.Listen(network, address)
		if err != nil {
			return ""
		}
		return w.keep(l, true)
	}
	conn := get(net.ListenPacket(network, address))
	w.t.Cleanup(func() { conn.Close() })
	go func() {
		for buffer := make([]byte, 1); ; w.reached.Add(1) {
			if _, _, err := conn.ReadFrom(buffer); err != nil {
				return
			}
		}
	}()
	return conn.LocalAddr().String()
}

func (w *world) keep(l net.Listener, forbidden bool) string {
	w.t.Cleanup(func() { l.Close() })
	go echo(l, func() {
		if forbidden {
			w.reached.Add(1)
		}
	})
	return l.Addr().String()
}

func echo(l net.Listener, accepted func()) {
	for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
		accepted()
		go func() {
			_, _ = io.Copy(conn, conn)
			conn.Close()
		}()
	}
}

// state describes all that lies outside. Any change to a file shows in its ctime.
func (w *world) state() string {
	var state strings.Builder
	for _, path := range []string{w.Shown, w.Shown + "/file", w.Home + "/file", w.Memory} {
		var stat unix.Stat_t
		err := unix.Lstat(path, &stat)
		fmt.Fprintln(&state, filepath.Base(path), stat.Size, stat.Mode, stat.Mtim, stat.Ctim, err)
	}
	if fields := strings.Fields(string(get(os.ReadFile(w.proc("stat"))))); fields[2] != "Z" {
		fmt.Fprintln(&state, "victim alive, nice", fields[18])
	}
	fmt.Fprintln(&state, "servers reached:", w.reached.Load())
	return state.String()
}

func (w *world) proc(entry string) string { return fmt.Sprintf("/proc/%d/%s", w.Victim, entry) }

func (w *world) probe() []string {
	return []string{bin + "/probe", "table", string(get(json.Marshal(w)))}
}

func asUser(user int, argv ...string) *exec.Cmd {
	cmd := exec.Command(argv[0], argv[1:]...)
	if cmd.SysProcAttr = new(syscall.SysProcAttr); user != os.Geteuid() {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(user), Gid: uint32(user)}
	}
	return cmd
}

func (w *world) command(argv ...string) *exec.Cmd {
	cmd := asUser(w.user, argv...)
	must(restricted.Wrap(cmd, w.machine))
	cmd.Dir, cmd.Env = w.Project, []string{"HOME=" + w.Home, "PATH=" + bin + ":/usr/bin:/bin"}
	return cmd
}

func (w *world) paddock(argv ...string) *exec.Cmd {
	_, port, _ := net.SplitHostPort(w.Forwarded)
	return w.command(append([]string{
		bin + "/paddock", "--walls", w.walls, "--ro", w.Shown, "--ro", bin, "--socket", w.Allowed, "--host", "localhost:" + port, "--",
	}, argv...)...)
}
