package main

import (
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"github.com/pires/go-proxyproto"

	"github.com/farhub-io/farhub/cmd/internal/cli"
	"github.com/farhub-io/farhub/pkg/hub"
)

type listenFlags struct {
	WSAddr     string `name:"ws-addr" default:":10000" help:"Serve edges over WebSocket here."`
	QUICAddr   string `name:"quic-addr" default:":10001" help:"Serve edges over QUIC here."`
	EnrolAddr  string `default:":10002" help:"Serve enrolment here."`
	UnixSocket string `placeholder:"PATH" help:"Serve KubeEdge's CSI driver on this owner-only socket."`

	TrustedProxies []string `placeholder:"IP,CIDR" help:"Balancers that must start each TCP connection with a PROXY header, which gives the edge's address. Nobody else may send one."`
}

// listen opens the sockets, and returns their addresses as pairs for a log. After a failure the process is to exit.
func (f *listenFlags) listen() (l hub.Listeners, addresses []any, err error) {
	// A stranger's header is not read at all, so it fails the TLS handshake.
	policy, err := proxyproto.PolicyFromRanges(f.TrustedProxies, proxyproto.REQUIRE, proxyproto.SKIP)
	if err != nil {
		return l, nil, fmt.Errorf("--trusted-proxies: %w", err)
	}
	for _, tcp := range []struct {
		flag, addr string
		into       *net.Listener
	}{{"ws-addr", f.WSAddr, &l.WebSocket}, {"enrol-addr", f.EnrolAddr, &l.Enrol}} {
		if tcp.addr == "" {
			continue
		}
		if *tcp.into, err = cli.Listen("--"+tcp.flag, tcp.addr); err != nil {
			return l, nil, err
		}
		if len(f.TrustedProxies) > 0 {
			*tcp.into = &proxyproto.Listener{Listener: *tcp.into, ConnPolicy: policy}
		}
		addresses = append(addresses, tcp.flag, (*tcp.into).Addr().String())
	}
	if f.QUICAddr != "" {
		if l.QUIC, err = net.ListenPacket("udp", f.QUICAddr); err != nil {
			return l, nil, cli.ListenError("--quic-addr", err)
		}
		addresses = append(addresses, "quic-addr", l.QUIC.LocalAddr().String())
	}
	if f.UnixSocket != "" {
		l.Unix, err = listenUnix(f.UnixSocket)
		addresses = append(addresses, "unix-socket", f.UnixSocket)
	}
	return l, addresses, cli.ListenError("--unix-socket", err)
}

func listenUnix(path string) (net.Listener, error) {
	if info, err := os.Lstat(path); err == nil && info.Mode()&fs.ModeSocket != 0 {
		if conn, err := net.Dial("unix", path); err == nil {
			_ = conn.Close()
			return nil, fmt.Errorf("%s: %w", path, syscall.EADDRINUSE)
		} else if err := os.Remove(path); err != nil { // left by a hub that was killed
			return nil, err
		}
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	// A mode set afterwards would leave a moment in which anyone could connect. This mask harms no other file.
	defer syscall.Umask(syscall.Umask(0o077))
	l, err := net.Listen("unix", path)
	if err != nil {
		return nil, err
	}
	return l, os.Chmod(path, 0o600)
}
