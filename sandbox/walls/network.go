package walls

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Network makes sockets at addresses as a run sees them.
type Network interface {
	// Listen accepts the run's connections to addr, and no one else's.
	Listen(addr netip.AddrPort) (net.Listener, error)
	// ListenPacket receives the run's datagrams to addr.
	ListenPacket(addr netip.AddrPort) (net.PacketConn, error)
	// Dial connects to a server of the run's.
	Dial(ctx context.Context, addr netip.AddrPort) (net.Conn, error)
}

// Spare returns addresses that are local under namespaces, and that no program
// in the run expects to own. RFC 2544 sets them aside for tests.
func Spare() netip.Prefix { return netip.PrefixFrom(netip.AddrFrom4([4]byte{198, 18, 0, 0}), 15) }

// raiseLoopback runs in init. On a loopback device, all of a prefix is local.
func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	set := func(device string, op uint, fill func(*unix.Ifreq) error) error {
		request, err := unix.NewIfreq(device)
		if err != nil {
			return err
		}
		return errors.Join(fill(request), unix.IoctlIfreq(socket, op, request))
	}
	return errors.Join(
		set("lo", unix.SIOCSIFFLAGS, func(r *unix.Ifreq) error { r.SetUint16(unix.IFF_UP); return nil }),
		set("lo:1", unix.SIOCSIFADDR, func(r *unix.Ifreq) error { return r.SetInet4Addr(Spare().Addr().Next().AsSlice()) }),
		set("lo:1", unix.SIOCSIFNETMASK, func(r *unix.Ifreq) error { return r.SetInet4Addr(net.CIDRMask(Spare().Bits(), 32)) }),
	)
}

// socket has init make a socket, which stays in the run's network wherever it is used.
func (b *Box) socket(kind int, addr netip.AddrPort) (int, unix.Sockaddr, error) {
	var target unix.Sockaddr = &unix.SockaddrInet6{Addr: addr.Addr().As16(), Port: int(addr.Port())}
	family := unix.AF_INET6
	if addr.Addr().Is4() {
		family, target = unix.AF_INET, &unix.SockaddrInet4{Addr: addr.Addr().As4(), Port: int(addr.Port())}
	}
	reply, err := b.call(&message{op: opSocket, number: family<<8 | kind})
	if err != nil {
		return -1, nil, err
	}
	if len(reply.files) == 0 {
		return -1, nil, unix.EMFILE
	}
	return reply.files[0], target, nil
}

func (b *Box) bound(kind int, addr netip.AddrPort) (*os.File, error) {
	fd, target, err := b.socket(kind, addr)
	if err != nil {
		return nil, fmt.Errorf("listen on %s in the run: %w", addr, err)
	}
	if err = unix.Bind(fd, target); err == nil && kind == unix.SOCK_STREAM {
		err = unix.Listen(fd, unix.SOMAXCONN)
	}
	if err != nil {
		unix.Close(fd)
		return nil, fmt.Errorf("listen on %s in the run: %w", addr, err)
	}
	return os.NewFile(uintptr(fd), "socket"), nil
}

// Listen implements [Network] under namespaces.
func (b *Box) Listen(addr netip.AddrPort) (net.Listener, error) {
	file, err := b.bound(unix.SOCK_STREAM, addr)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return net.FileListener(file)
}

// ListenPacket implements [Network] under namespaces.
func (b *Box) ListenPacket(addr netip.AddrPort) (net.PacketConn, error) {
	file, err := b.bound(unix.SOCK_DGRAM, addr)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return net.FilePacketConn(file)
}

// Dial implements [Network] under namespaces. On loopback a connect waits only
// for a full backlog, and then for ten seconds at most.
func (b *Box) Dial(ctx context.Context, addr netip.AddrPort) (net.Conn, error) {
	fd, target, err := b.socket(unix.SOCK_STREAM, addr)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "socket")
	defer file.Close()
	patience := unix.NsecToTimeval(int64(10 * time.Second))
	if err := errors.Join(ctx.Err(), unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_SNDTIMEO, &patience)); err != nil {
		return nil, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Connect(fd, target)
	}
	if err != nil {
		return nil, fmt.Errorf("connect to %s in the run: %w", addr, err)
	}
	return net.FileConn(file)
}
