package broker_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/broker/brokertest"
	"github.com/farhub-io/farhub/pkg/broker/embedded"
)

// tampered is a client's socket to a real server.
type tampered struct {
	net.Conn
	reader io.Reader
	// breakWrite fails the next large write as a reset socket does.
	breakWrite *atomic.Bool
}

func (c tampered) Read(p []byte) (int, error) { return c.reader.Read(p) }

func (c tampered) Write(p []byte) (int, error) {
	if len(p) > 64<<10 && c.breakWrite.CompareAndSwap(true, false) {
		_ = c.Close()
		return 0, &net.OpError{Op: "write", Net: "tcp", Err: syscall.ECONNRESET}
	}
	return c.Conn.Write(p)
}

// tamperer has the server seem to be of another version.
type tamperer struct {
	version    string
	breakWrite atomic.Bool
}

func (d *tamperer) Dial(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address)
	if err != nil {
		return nil, err
	}
	rest := bufio.NewReader(conn)
	info, err := rest.ReadString('\n')
	info = regexp.MustCompile(`"version":"[^"]*"`).ReplaceAllString(info, fmt.Sprintf(`"version":%q`, d.version))
	return tampered{conn, io.MultiReader(strings.NewReader(info), rest), &d.breakWrite}, err
}

func (d *tamperer) open(ctx context.Context, url string) (*broker.Conn, error) {
	return broker.Open(ctx, broker.Config{URL: url, Create: true, Options: []nats.Option{nats.SetCustomDialer(d)}})
}

func TestOldServersAreRefusedByName(t *testing.T) {
	url := brokertest.Server(t)
	for version, works := range map[string]bool{
		"2.9.25": false, "2.11.17": false, "2.12.15": false, "2.14.0": false,
		broker.MinServer + "-RC.1": false, broker.MinServer: true, "2.100.0": true,
	} {
		conn, err := (&tamperer{version: version}).open(t.Context(), url)
		if err == nil {
			conn.Close()
		}
		// ErrUnavailable would have a hub wait for ever.
		named := err != nil && strings.Contains(err.Error(), version+" is too old") && !errors.Is(err, broker.ErrUnavailable)
		if works && err != nil || !works && !named {
			t.Errorf("nats-server %s: %v", version, err)
		}
	}
}

func TestWriteRidesOutABrokenSocket(t *testing.T) {
	d := &tamperer{version: broker.MinServer}
	conn, err := d.open(t.Context(), brokertest.Server(t))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	d.breakWrite.Store(true)
	if _, err := conn.Bodies.Put(t.Context(), conn.Bodies.Prefix+"large.0", make([]byte, 512<<10)); err != nil || d.breakWrite.Load() {
		t.Errorf("the write returned %v; the socket is still to break: %t", err, d.breakWrite.Load())
	}
}

func TestStoreThatWentBackGetsANewGeneration(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir, snapshot := filepath.Join(t.TempDir(), "live"), filepath.Join(t.TempDir(), "snapshot")
	server, err := embedded.Start(dir, "127.0.0.1:0", nil)
	check(err)
	defer func() { server.Close() }()
	address, err := url.Parse(server.URL)
	check(err)
	conn := brokertest.Open(t, server.URL)
	write := func() error { _, err := conn.Bodies.Put(t.Context(), conn.Bodies.Prefix+"b.0", nil); return err }

	check(write())
	server.Close()
	check(os.CopyFS(snapshot, os.DirFS(dir)))
	server, err = embedded.Start(dir, address.Host, nil)
	check(err)
	check(write()) // a restart alone is no loss
	server.Close()
	server, err = embedded.Start(snapshot, address.Host, nil)
	check(err)

	if err := write(); !errors.Is(err, broker.ErrStoreLost) || !errors.Is(conn.Ready(), broker.ErrStoreLost) {
		t.Errorf("the write returned %v, and Ready returns %v", err, conn.Ready())
	}
	if now := brokertest.Open(t, server.URL).Install; now.ID != conn.Install.ID || now.Generation == conn.Install.Generation {
		t.Errorf("the install went from %+v to %+v", conn.Install, now)
	}
}
