package bench

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/identity"
	"github.com/farhub-io/farhub/pkg/transport"
)

// Cluster is NATS servers and hubs on loopback, each a process of its own, so that its CPU and memory can be read.
// They are this program, run as `serve` and as `bench nats CONFIG`.
type Cluster struct {
	URL string
	// WebSockets and ClientTLS are for a Peer's edges.
	WebSockets []string
	ClientTLS  *tls.Config
	NATS       Processes

	dir      string
	children []*exec.Cmd
	client   *dispatch.Client
}

// StartCluster starts some NATS servers. With none, the first hub embeds one.
func StartCluster(servers int, syncAlways bool) (c *Cluster, err error) {
	c = &Cluster{}
	defer func() {
		if err != nil {
			c.Close()
		}
	}()
	if c.dir, err = os.MkdirTemp("", "farhub-bench"); err != nil {
		return c, err
	} else if err := c.writeCertificates(); err != nil {
		return c, err
	}
	addrs, err := freeAddrs(3 * servers)
	if err != nil {
		return c, err
	}
	clients, routes, sockets := addrs[:servers], addrs[servers:2*servers], addrs[2*servers:]
	password, interval := rand.Text(), map[bool]string{true: "always", false: "2m"}[syncAlways]
	var urls []string
	for i := range servers {
		config := fmt.Sprintf(`server_name: n%d, listen: %q
			jetstream { store_dir: %q, sync_interval: %q }
			authorization { user: bench, password: %q }
			websocket { listen: %q, tls { cert_file: %[7]q, key_file: %[7]q, ca_file: %q, verify: true, timeout: 60 }, handshake_timeout: "60s" }
			`, i, clients[i], filepath.Join(c.dir, fmt.Sprint("nats", i)), interval, password, sockets[i], filepath.Join(c.dir, "server.pem"), filepath.Join(c.dir, "ca.pem"))
		if servers > 1 {
			config += fmt.Sprintf("cluster { name: bench, listen: %q, routes: [\"nats://%s\"] }\n", routes[i], strings.Join(routes, `", "nats://`))
		}
		path := filepath.Join(c.dir, fmt.Sprintf("nats%d.conf", i))
		if err := os.WriteFile(path, []byte(config), 0o600); err != nil {
			return c, err
		}
		pid, err := c.Spawn("bench", "nats", path)
		if err != nil {
			return c, err
		}
		c.NATS, urls = append(c.NATS, pid), append(urls, "nats://bench:"+password+"@"+clients[i])
		c.WebSockets = append(c.WebSockets, "wss://bench:"+password+"@"+sockets[i])
	}
	c.URL = strings.Join(urls, ",")
	return c, c.await(clients)
}

// Spawn runs this program until Close.
func (c *Cluster) Spawn(args ...string) (pid int, err error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	log, err := os.OpenFile(filepath.Join(c.dir, "log"), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return 0, err
	}
	defer func() { _ = log.Close() }()
	cmd := exec.Command(self, args...)
	cmd.Stdout, cmd.Stderr = log, log
	for _, variable := range os.Environ() {
		if !strings.HasPrefix(variable, "FARHUB_") { // those may point at a real deployment
			cmd.Env = append(cmd.Env, variable)
		}
	}
	if cmd.Env = append(cmd.Env, "FARHUB_NATS="+c.URL); cmd.Start() != nil {
		return 0, fmt.Errorf("could not run %s again", self)
	}
	c.children = append(c.children, cmd)
	return cmd.Process.Pid, nil
}

// await waits for listeners.
func (c *Cluster) await(addrs []string) error {
	for start := time.Now(); len(addrs) > 0; time.Sleep(20 * time.Millisecond) {
		if conn, err := net.Dial("tcp", addrs[0]); err == nil {
			_, addrs = conn.Close(), addrs[1:]
		} else if time.Since(start) > time.Minute {
			log, _ := os.ReadFile(filepath.Join(c.dir, "log"))
			return fmt.Errorf("a server did not start: %w\n%s", err, log[max(0, len(log)-2000):])
		}
	}
	return nil
}

// StartHubs starts hubs with their default settings, for edges on one transport.
func (c *Cluster) StartHubs(ctx context.Context, n int, over string) (*Target, error) {
	t := &Target{NATSProcesses: c.NATS}
	for i := range n {
		addrs, err := freeAddrs(3)
		if err != nil {
			return nil, err
		}
		dir := filepath.Join(c.dir, fmt.Sprint("hub", i))
		pid, err := c.Spawn("serve", "--data-dir", dir, "--nats-addr", "127.0.0.1:0", "--profile",
			"--ws-addr", addrs[0], "--quic-addr", addrs[0], "--enrol-addr", addrs[1], "--metrics-addr", addrs[2])
		if err = errors.Join(err, c.await(addrs[:1])); err == nil && c.URL == "" {
			c.URL, err = broker.LocalURL(dir)
		}
		if err != nil {
			return nil, err
		}
		if over == transport.QUIC {
			addrs[0] = "quic://" + addrs[0]
		}
		t.HubProcesses, t.Hubs, t.Enrol = append(t.HubProcesses, pid), append(t.Hubs, addrs[0]), append(t.Enrol, addrs[1])
	}
	var err error
	if c.client, err = dispatch.Connect(ctx, dispatch.Config{URL: c.URL}); err != nil {
		return nil, err
	}
	t.Client = c.client
	return t, patiently(ctx, func(ctx context.Context) error { _, err := identity.LoadCA(ctx, t.Client.Conn()); return err })
}

// Close kills the processes, and removes their data.
func (c *Cluster) Close() {
	if c.client != nil {
		c.client.Close()
	}
	for _, child := range c.children {
		_, _ = child.Process.Kill(), child.Wait()
	}
	_ = os.RemoveAll(c.dir)
}

func freeAddrs(n int) (addrs []string, err error) {
	for range n {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer func() { _ = l.Close() }()
		addrs = append(addrs, l.Addr().String())
	}
	return addrs, nil
}

// writeCertificates gives the NATS WebSocket port the same kind of keys that Farhub uses.
func (c *Cluster) writeCertificates() error {
	ca, err := identity.NewCA()
	if err != nil {
		return err
	}
	server, err := ca.ServerCert([]string{"127.0.0.1"})
	if err != nil {
		return err
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	client, signErr := ca.Sign(identity.Template(pkix.Name{CommonName: "edge"}, x509.ExtKeyUsageClientAuth, 24*time.Hour), key.Public())
	serverKey, keyErr := x509.MarshalPKCS8PrivateKey(server.PrivateKey)
	if err := errors.Join(signErr, keyErr); err != nil {
		return err
	}
	c.ClientTLS = &tls.Config{RootCAs: ca.Pool(), Certificates: []tls.Certificate{{Certificate: [][]byte{client.Raw}, PrivateKey: key, Leaf: client}}}
	block := func(kind string, der []byte) []byte { return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}) }
	return errors.Join(
		os.WriteFile(filepath.Join(c.dir, "ca.pem"), block("CERTIFICATE", ca.Cert.Raw), 0o600),
		os.WriteFile(filepath.Join(c.dir, "server.pem"), append(block("CERTIFICATE", server.Leaf.Raw), block("PRIVATE KEY", serverKey)...), 0o600),
	)
}
