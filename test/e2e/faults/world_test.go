//go:build linux

package faults

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/check"
	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/test/e2e/rig"
)

var (
	natsServer = flag.String("nats-server", "", "run this nats-server binary, not the one in go.mod")
	logDir     = flag.String("logs", "", "keep every process's log in this directory")
)

// These are shorter than the defaults, so that a pause or a cut of a few seconds outlasts them.
const (
	keepalive  = 10 * time.Second
	ackTimeout = 2 * time.Second
)

// world is a deployment in which every path between two processes is a link.
type world struct {
	t           *testing.T
	nats        *rig.NATS
	hubs        []*rig.Hub
	dispatchers []*rig.Dispatcher

	routes  [3][3]*link // from one server to another
	uplinks [][3]*link  // from a hub to a server
	doors   []*link     // from the edges to a hub

	accepted atomic.Int64 // by the check that is running
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newWorld starts three servers and the hubs. prepare may change a server while it is stopped and empty.
func newWorld(t *testing.T, hubs int, prepare ...func(*rig.Server)) *world {
	w := &world{t: t, nats: rig.StartNATS(t, 3)}
	for _, s := range w.nats.Servers {
		s.Kill()
	}
	nowhere := rig.FreeAddr(t) // what a server gossips, so that no route goes round the links
	for i, s := range w.nats.Servers {
		routes := []string{fmt.Sprintf("%q", "nats://"+s.Route)}
		for j, peer := range w.nats.Servers {
			if i != j {
				w.routes[i][j] = newLink(t, peer.Route)
				routes = append(routes, fmt.Sprintf("%q", "nats://"+w.routes[i][j].addr))
			}
		}
		config, err := os.ReadFile(s.Args[1])
		must(t, err)
		config = regexp.MustCompile(`routes: \[.*\]`).ReplaceAll(config,
			fmt.Appendf(nil, "routes: [%s], advertise: %q, no_advertise: true, ping_interval: 2s", strings.Join(routes, ", "), nowhere))
		must(t, errors.Join(os.WriteFile(s.Args[1], config, 0o600), wipe(s)))
		for _, change := range prepare {
			change(s)
		}
		if *natsServer != "" {
			s.Path = *natsServer
		}
	}
	must(t, start(w.servers()...))

	for range hubs {
		var uplinks [3]*link
		var urls []string
		for j, s := range w.nats.Servers {
			uplinks[j] = newLink(t, s.Addr)
			urls = append(urls, "nats://"+uplinks[j].addr)
		}
		h := rig.StartHub(t, strings.Join(urls, ","), "--keepalive", keepalive.String(), "--ack-timeout", ackTimeout.String())
		w.hubs, w.uplinks, w.doors = append(w.hubs, h), append(w.uplinks, uplinks), append(w.doors, newLink(t, h.WS))
	}
	t.Cleanup(w.keepLogs)
	must(t, start(w.replicas()...))
	return w
}

func (w *world) servers() (all []*rig.Process) {
	for _, s := range w.nats.Servers {
		all = append(all, s.Process)
	}
	return all
}

func (w *world) replicas() (all []*rig.Process) {
	for _, h := range w.hubs {
		all = append(all, h.Process)
	}
	for _, d := range w.dispatchers {
		all = append(all, d.Process)
	}
	return all
}

func (w *world) keepLogs() {
	for i, p := range append(w.servers(), w.replicas()...) {
		if *logDir != "" {
			name := fmt.Sprintf("%s-%d-%s.log", strings.ReplaceAll(w.t.Name(), "/", "-"), i, filepath.Base(p.Path))
			must(w.t, errors.Join(os.MkdirAll(*logDir, 0o755), os.WriteFile(filepath.Join(*logDir, name), []byte(p.Log()), 0o600)))
		}
	}
}

func kill(processes ...*rig.Process) {
	for _, p := range processes {
		p.Signal(syscall.SIGKILL)
	}
	for _, p := range processes {
		p.Kill()
	}
}

// start runs those that are not running, and waits until all are ready.
func start(processes ...*rig.Process) error {
	for _, p := range processes {
		if !p.Running() {
			p.Start()
		}
	}
	return ready(processes...)
}

// ready is Process.WaitReady for any goroutine.
func ready(processes ...*rig.Process) error {
	deadline := time.Now().Add(2 * rig.Patience)
	for _, p := range processes {
		for _, err := rig.Get(p.Ready); err != nil; _, err = rig.Get(p.Ready) {
			if !p.Running() {
				return fmt.Errorf("%s has exited by itself", filepath.Base(p.Path))
			} else if time.Now().After(deadline) {
				return fmt.Errorf("%s is not ready: %w", filepath.Base(p.Path), err)
			}
			time.Sleep(100 * time.Millisecond)
		}
	}
	return nil
}

func wipe(s *rig.Server) error { return os.RemoveAll(filepath.Join(s.Dir, "jetstream")) }

// busiest returns the server that leads the most shards.
func (w *world) busiest() (leader *rig.Server) {
	most := -1
	for _, s := range w.nats.Servers {
		var jsz struct {
			Accounts []struct {
				Streams []struct {
					Name    string
					Cluster struct{ Leader string }
				} `json:"stream_detail"`
			} `json:"account_details"`
		}
		text, _ := rig.Get("http://" + s.Monitor + "/jsz?streams=true")
		_ = json.Unmarshal([]byte(text), &jsz) // one that does not answer leads nothing
		led := 0
		for _, account := range jsz.Accounts {
			for _, stream := range account.Streams {
				if strings.HasPrefix(stream.Name, "FARHUB_SHARD") && stream.Cluster.Leader == s.Name {
					led++
				}
			}
		}
		if led > most {
			leader, most = s, led
		}
	}
	return leader
}

// addresses are the hubs' as the edges see them, over both transports.
func (w *world) addresses() (hubs, enrol []string) {
	for i, door := range w.doors {
		hubs, enrol = append(hubs, door.addr), append(enrol, w.hubs[i].Enrol)
	}
	for _, door := range w.doors {
		hubs = append(hubs, "quic://"+door.addr)
	}
	return hubs, enrol
}

// check runs the checker, and disturb once it is delivering. The load goes on until disturb has returned and a second's
// worth more has been sent. With no disturb, cfg.Enough ends it.
func (w *world) check(cfg check.Config, disturb func() error) *check.Report {
	w.t.Helper()
	cfg.Senders = []*dispatch.Client{w.nats.Client(), w.nats.Client()}
	cfg.Hubs, cfg.Enrol = w.addresses()
	if *logDir != "" {
		must(w.t, os.MkdirAll(*logDir, 0o755))
		file, err := os.Create(filepath.Join(*logDir, strings.ReplaceAll(w.t.Name(), "/", "-")+"-check.log"))
		must(w.t, err)
		defer func() { _ = file.Close() }()
		cfg.Log = slog.New(slog.NewTextHandler(file, &slog.HandlerOptions{Level: slog.LevelDebug}))
	}
	var disturbed chan error
	began, until, enough := time.Now(), 0, cfg.Enough
	cfg.Enough = func(p check.Progress) bool {
		if disturb == nil {
			return enough(p)
		}
		if w.accepted.Store(int64(p.Accepted)); disturbed == nil && p.Arrived >= cfg.Rate {
			disturbed = make(chan error, 1)
			go func() { disturbed <- disturb() }()
		} else if disturbed == nil && time.Since(began) > 2*rig.Patience {
			w.t.Error("nothing is delivered, even before the first fault")
			return true
		}
		select {
		case err := <-disturbed:
			if until = p.Sent + cfg.Rate; err != nil {
				w.t.Error(err)
				return true
			}
		default:
		}
		return until > 0 && p.Sent >= until
	}
	report, err := check.Run(w.t.Context(), cfg)
	if report == nil {
		w.t.Fatal(err)
	}
	summary, _ := json.Marshal(report)
	w.t.Logf("%s", summary)
	if until == 0 && disturbed != nil {
		err = errors.Join(err, <-disturbed)
	}
	if err = errors.Join(report.Err(), err, ready(w.replicas()...)); err != nil {
		w.t.Error(err)
	}
	return report
}

func (w *world) sleep(d time.Duration) { broker.Sleep(w.t.Context(), d) }

// needs skips a test that this machine cannot run, except in CI.
func needs(t *testing.T, what string, err error) {
	t.Helper()
	if err != nil && os.Getenv("CI") == "true" {
		t.Fatalf("this test needs %s: %v", what, err)
	} else if err != nil {
		t.Skipf("this test needs %s: %v", what, err)
	}
}
