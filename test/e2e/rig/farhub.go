package rig

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/edge"
)

// Server is one NATS server.
type Server struct {
	*Process
	Name, Addr, Route, Monitor, Dir string
}

// NATS is one server or a cluster, syncing every write.
type NATS struct {
	Servers []*Server
	URL     string
	t       testing.TB
}

// StartNATS starts n servers and waits for them. extra is added to each one's configuration.
func StartNATS(t testing.TB, n int, extra ...string) *NATS {
	t.Helper()
	c := &NATS{t: t}
	var urls, routes []string
	for i := range n {
		s := &Server{Name: fmt.Sprint("nats-", i), Addr: FreeAddr(t), Route: FreeAddr(t), Monitor: FreeAddr(t), Dir: t.TempDir()}
		c.Servers, urls, routes = append(c.Servers, s), append(urls, "nats://"+s.Addr), append(routes, `"nats://`+s.Route+`"`)
	}
	c.URL = strings.Join(urls, ",")
	for _, s := range c.Servers {
		config := fmt.Sprintf("server_name: %s\nlisten: %q\nhttp: %q\njetstream { store_dir: %q, sync_interval: always }\n%s\n",
			s.Name, s.Addr, s.Monitor, s.Dir, strings.Join(extra, "\n"))
		if n > 1 {
			config += fmt.Sprintf("cluster { name: test, listen: %q, routes: [%s] }\n", s.Route, strings.Join(routes, ", "))
		}
		path := filepath.Join(t.TempDir(), "nats.conf")
		if err := os.WriteFile(path, []byte(config), 0o600); err != nil {
			t.Fatal(err)
		}
		s.Process = Start(t, Binary(t, "nats-server"), "-c", path)
		s.Ready = "http://" + s.Monitor + "/healthz"
	}
	for _, s := range c.Servers {
		s.WaitReady()
	}
	return c
}

// Hub is a `hub serve` process.
type Hub struct {
	*Process
	// WS, QUIC and Enrol are addresses for pkg/edge.
	WS, QUIC, Enrol, Metrics, Dir string
}

// StartHub starts a hub on free ports without waiting for it. With an empty natsURL it embeds NATS.
func StartHub(t testing.TB, natsURL string, args ...string) *Hub {
	t.Helper()
	h := &Hub{WS: FreeAddr(t), Enrol: FreeAddr(t), Metrics: FreeAddr(t), Dir: t.TempDir()}
	h.QUIC = "quic://" + h.WS
	h.Process = Start(t, Binary(t, "hub"), append([]string{
		"serve", "--nats=" + natsURL, "--nats-addr", FreeAddr(t), "--data-dir", h.Dir,
		"--ws-addr", h.WS, "--quic-addr", h.WS, "--enrol-addr", h.Enrol, "--metrics-addr", h.Metrics,
	}, args...)...)
	h.Ready = "http://" + h.Metrics + "/readyz"
	return h
}

// Hubs starts n hubs at once, and waits for them.
func (c *NATS) Hubs(n int, args ...string) (hubs []*Hub) {
	c.t.Helper()
	for range n {
		hubs = append(hubs, StartHub(c.t, c.URL, args...))
	}
	for _, h := range hubs {
		h.WaitReady()
	}
	return hubs
}

// Dispatcher is a `dispatcher serve` process.
type Dispatcher struct {
	*Process
	API, Metrics, Dir string
}

// Dispatcher starts one on free ports, and waits for it.
func (c *NATS) Dispatcher(args ...string) *Dispatcher {
	c.t.Helper()
	d := &Dispatcher{API: FreeAddr(c.t), Metrics: FreeAddr(c.t), Dir: c.t.TempDir()}
	d.Process = Start(c.t, Binary(c.t, "dispatcher"), append([]string{
		"serve", "--nats", c.URL, "--data-dir", d.Dir, "--api-addr", d.API, "--metrics-addr", d.Metrics,
	}, args...)...)
	d.Ready = "http://" + d.Metrics + "/readyz"
	d.WaitReady()
	return d
}

// Client connects until the test ends. A hub must have started.
func (c *NATS) Client() *dispatch.Client {
	c.t.Helper()
	client, err := dispatch.Connect(c.t.Context(), dispatch.Config{URL: c.URL})
	if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(client.Close)
	return client
}

// Run runs a program to its end, and returns its standard output. The error includes its standard error.
func Run(t testing.TB, program, stdin string, args ...string) (string, error) {
	t.Helper()
	path := Binary(t, program)
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %v: %w: %s", program, args, err, stderr.String())
	}
	return strings.TrimSpace(string(out)), err
}

// CLI runs a dispatcher command that must succeed, and returns its standard output.
func (c *NATS) CLI(args ...string) string {
	c.t.Helper()
	out, err := Run(c.t, "dispatcher", "", append(args, "--nats", c.URL)...)
	if err != nil {
		c.t.Fatal(err)
	}
	return out
}

// Edge runs a pkg/edge client in the test's process until the test ends. hubs fill in the addresses that cfg lacks.
func Edge(t testing.TB, cfg edge.Config, hubs ...*Hub) *edge.Client {
	t.Helper()
	dial := len(cfg.Hubs) == 0
	for _, h := range hubs {
		if cfg.Enrol = append(cfg.Enrol, h.Enrol); dial {
			cfg.Hubs = append(cfg.Hubs, h.WS)
		}
	}
	if cfg.Log == nil {
		cfg.Log = slog.New(slog.DiscardHandler)
	}
	client, err := edge.New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	done := make(chan error, 1)
	go func() { done <- client.Run(t.Context()) }()
	t.Cleanup(func() {
		if err := <-done; err != nil {
			t.Errorf("edge %s: %v", cfg.Node, err)
		}
	})
	return client
}
