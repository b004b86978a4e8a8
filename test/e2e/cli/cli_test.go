// Package cli_test uses the two programs as a person would.
package cli_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/edge"
	"github.com/farhub-io/farhub/test/e2e/rig"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// shell runs dispatcher commands against a hub with the embedded server.
type shell struct {
	*testing.T
	hub *rig.Hub
}

func start(t *testing.T, args ...string) shell {
	t.Parallel()
	s := shell{t, rig.StartHub(t, "", args...)}
	s.hub.WaitReady()
	return s
}

func (s shell) run(stdin string, args ...string) (string, error) {
	return rig.Run(s, "dispatcher", stdin, append(args, "--data-dir", s.hub.Dir)...)
}

// says checks the output of a command that succeeds, and returns it.
func (s shell) says(want string, args ...string) string {
	s.Helper()
	out, err := s.run("", args...)
	if err != nil || !strings.Contains(out, want) {
		s.Fatalf("%v: %q, %v; want %q", args, out, err, want)
	}
	return out
}

func (s shell) fails(want string, args ...string) {
	s.Helper()
	if out, err := s.run("", args...); err == nil || !strings.Contains(err.Error(), want) {
		s.Errorf("%v: %q, %v; want a failure about %q", args, out, err, want)
	}
}

func (s shell) edge(name string, args ...string) *rig.Process {
	return rig.Start(s, rig.Binary(s, "hub"), append([]string{
		"edge", "--node", name, "--hub", s.hub.WS, "--enrol", s.hub.Enrol, "--data-dir", s.TempDir(), "--token", s.says(".", "token", "create"),
	}, args...)...)
}

func logs(t *testing.T, p *rig.Process, want string) {
	t.Helper()
	rig.Eventually(t, "the log", func() error {
		if !strings.Contains(p.Log(), want) {
			return fmt.Errorf("no %q", want)
		}
		return nil
	})
}

func TestDemo(t *testing.T) {
	t.Parallel()
	if out, err := rig.Run(t, "hub", "", "demo"); err != nil || !strings.Contains(out, "All 16 are accounted for") {
		t.Errorf("%s\n%v", out, err)
	}
}

func TestTheMainJob(t *testing.T) {
	s := start(t)
	s.says("accepted", "send", "edge.1", "--key", "config", "--version", "2", "--data", "old")
	s.fails("still queued. edge.1: No node has ever connected", "send", "edge.1", "--resource", "note", "--data", "\x1b[2J", "--wait", "--timeout", "1s")
	s.fails("stale version", "send", "edge.1", "--key", "config", "--version", "1")
	s.says("the node is offline", "queue", "edge.1")
	s.says("stale_version 1", "queue", "edge.1")
	s.fails("node offline", "call", "edge.1")

	// What was accepted outlives a kill of the hub and its embedded server.
	s.hub.Kill()
	s.fails("running?", "nodes")
	s.hub.Start()
	s.hub.WaitReady()
	node := s.edge("edge.1", "--emit", "50ms")
	file := filepath.Join(t.TempDir(), "config.json")
	if err := os.WriteFile(file, []byte("\ufeff{\"a\":1}"), 0o600); err != nil {
		t.Fatal(err)
	}
	logs(t, node, "1 state config v2 old")
	s.says("acked", "send", "edge.1", "--key", "config", "--file", file, "--wait")
	s.says("acked", "send", "edge.1", "--key", "config", "--delete", "--wait")
	logs(t, node, `2 message note "\x1b[2J"`+"\n"+`3 state config v3 {"a":1}`+"\n4 delete config v3")
	s.says("ping", "call", "edge.1", "--data", "ping")
	s.says(`"node":"edge.1"`, "events", "--count", "2", "-o", "json")

	var nodes []dispatch.Node
	if err := json.Unmarshal([]byte(s.says("", "nodes", "-o", "json")), &nodes); err != nil || len(nodes) != 1 || !nodes[0].Online {
		t.Errorf("nodes: %+v, %v", nodes, err)
	}
	if n, err := rig.Metric(s.hub.Metrics, "KubeEdge_CloudHub_connected_nodes"); n != 1 {
		t.Errorf("connected: %v, %v", n, err)
	}
	s.says("", "nodes", "revoke", "edge.1")
	if code := node.Wait(); code == 0 || !strings.Contains(node.Log(), "token create --node edge.1") {
		t.Errorf("the revoked edge exited with %d: %s", code, node.Log())
	}
	if code := s.hub.Stop(); code != 0 {
		t.Errorf("the hub exited with %d", code)
	}
}

func TestBatch(t *testing.T) {
	s := start(t)
	s.edge("n")
	line := func(resource, version string) string {
		return fmt.Sprintf(`{"header":{"resourceversion":%q},"route":{"operation":"update","resource":%q},"content":{}}`+"\r\n", version, resource)
	}
	good := "\ufeff" + line("node/n/a", "1") + "\r\n" + strings.Repeat(line("node/n/m", ""), 2000)
	if out, err := s.run(good, "send", "--batch", "-", "--wait"); err != nil || out != "accepted 2001, failed 0, acked 2001" {
		t.Errorf("%q, %v", out, err)
	}
	out, err := s.run(line("node/n/a", "1")+"{oops\n"+line("no/one", "")+line("node/n/b", "x")+line("node/n/c", "1"), "send", "--batch", "-", "--wait")
	if err == nil || out != "accepted 1, failed 4, acked 1" {
		t.Fatalf("%q, %v", out, err)
	}
	for _, want := range []string{"line 1: not sent: stale", "line 2: not sent", "line 3: not sent: invalid resource", "line 4: not sent: invalid version"} {
		if !strings.Contains(err.Error(), want) {
			t.Errorf("no %q in %v", want, err)
		}
	}
}

func TestErrorsSayWhatToDo(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	s := start(t, "--unix-socket", socket)
	if info, err := os.Stat(socket); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the socket: %v, %v", info, err)
	}
	huge := filepath.Join(t.TempDir(), "huge")
	if err := errors.Join(os.WriteFile(huge, nil, 0o600), os.Truncate(huge, 16<<20+1)); err != nil {
		t.Fatal(err)
	}
	s.fails("no envelopes", "send", "--batch", "-")
	s.fails("over the limit", "send", "n", "--file", huge)
	s.fails("use letters and digits", "send", "a.*", "--data", "x")
	s.fails("does not expire", "send", "n", "--key", "k", "--ttl", "1m")
	s.fails("dispatcher nodes", "resync", "typo")
	s.says("Nothing is known", "queue", "typo")
	shell{t, &rig.Hub{Dir: t.TempDir()}}.fails("start `hub serve`", "nodes")

	logs(t, s.edge("late", "--token", s.says(".", "token", "create", "--ttl", "1ms")), "expired")
	logs(t, rig.StartHub(t, "", "--ws-addr", s.hub.WS).Process, "choose another with --ws-addr")
	logs(t, rig.StartHub(t, "", "--data-dir", s.hub.Dir).Process, "another hub is using")

	_, port, _ := net.SplitHostPort(rig.FreeAddr(t))
	other := shell{t, rig.StartHub(t, "", "--enrol-addr", "127.0.0.2:"+port)}
	other.hub.WaitReady()
	other.hub.Enrol = "127.0.0.2:" + port
	logs(t, other.edge("n"), "--advertise 127.0.0.2")
}

func TestAKilledHub(t *testing.T) {
	t.Parallel()
	cluster := rig.StartNATS(t, 3)
	hubs, client := cluster.Hubs(3, "--keepalive", "6s"), cluster.Client() // all three race to make the store
	if client.Conn().Install.Replicas != 3 {
		t.Errorf("install: %+v", client.Conn().Install)
	}
	called := make(chan struct{})
	rig.Edge(t, edge.Config{
		Node: "n", Token: cluster.CLI("token", "create"), Hubs: []string{hubs[0].WS},
		OnMessage: func(context.Context, *edge.Message) error { return nil },
		OnCall: func(ctx context.Context, _ *edge.Message) ([]byte, error) {
			close(called)
			<-ctx.Done()
			return nil, nil
		},
	}, hubs[1:]...)
	cluster.CLI("send", "n", "--wait")
	go func() { <-called; hubs[0].Kill() }()
	if _, err := client.Call(t.Context(), "n", "", nil); !errors.Is(err, dispatch.ErrHubLost) {
		t.Errorf("the call: %v", err)
	}
	rig.Eventually(t, "offline", func() error {
		if out := cluster.CLI("nodes"); !strings.Contains(out, "offline") || !strings.Contains(out, "hub_lost") {
			return errors.New(out)
		}
		return nil
	})

	cluster.Servers[0].Kill()
	cluster.Servers[1].Kill()
	rig.Eventually(t, "not ready without a majority", func() error {
		if _, err := rig.Get(hubs[1].Ready); err == nil {
			return errors.New("ready")
		}
		_, err := rig.Get("http://" + hubs[1].Metrics + "/healthz")
		return err
	})
}

func TestBenchRuns(t *testing.T) {
	s := start(t)
	out, err := rig.Run(t, "hub", "", "bench", "--data-dir", s.hub.Dir, "--hub", s.hub.QUIC, "--enrol", s.hub.Enrol, "--nodes", "8",
		"--duration", "100ms", "--only", "throughput,latency,send,fanout,calls,events")
	if err != nil || !strings.Contains(out, "acked messages") || !strings.Contains(out, "stored events") {
		t.Errorf("%s\n%v", out, err)
	}
	if out := s.says("NAME", "nodes"); strings.Contains(out, "bench") {
		t.Errorf("left behind: %s", out)
	}
}

func TestClientsAndTheHubStaySmall(t *testing.T) {
	for pkg, banned := range map[string][]string{
		"pkg/edge": {"k8s.io/", "nats-io/", "prometheus"}, "pkg/dispatch": {"k8s.io/", "nats-server"}, "cmd/hub": {"k8s.io/"},
	} {
		deps, err := exec.Command("go", "list", "-deps", "github.com/farhub-io/farhub/"+pkg).Output()
		for _, name := range banned {
			if err != nil || strings.Contains(string(deps), name) {
				t.Errorf("%s imports %s (%v)", pkg, name, err)
			}
		}
	}
}
