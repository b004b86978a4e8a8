package deploy_test

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/edge"
	"github.com/farhub-io/farhub/pkg/identity"
	"github.com/farhub-io/farhub/pkg/wire"
)

const (
	readyHubs = `sum(farhub_ready{program="hub"})`
	allCopies = `min(farhub_fleet_store_copies)`
	// allNodes is the load and the compose file's example edges.
	allNodes = loadNodes + 3
)

// TestCompose takes one cluster through every fault, under load. Each step leaves it whole for the next.
func TestCompose(t *testing.T) {
	if testing.Short() {
		t.Skip("skipped: containers take minutes")
	}
	s, start := newStack(t), time.Now()
	printed := s.up()
	for _, url := range []string{"https://" + s.addr["FARHUB_API"] + "/ui/", "http://" + s.addr["GRAFANA"] + "/d/farhub"} {
		if !strings.Contains(printed, url) {
			t.Errorf("`up` does not print %s:\n%s", url, printed)
		}
	}
	client := s.admin()
	p := &proof{stack: s, client: client, load: startLoad(s, client, strings.TrimSpace(s.cli("token", "create")))}
	for _, step := range []struct {
		name string
		run  func()
	}{
		{"start", p.whole}, {"use", p.use}, {"confinement", p.confinement}, {"dashboard", p.dashboard}, {"scale", p.scale},
		{"kill a hub and cut off a NATS server", p.faults}, {"restart each service", p.restarts}, {"down and up", p.downAndUp},
	} {
		step.run()
		p.load.flows()
		t.Logf("%s: done after %s", step.name, time.Since(start).Round(time.Second))
	}
	p.load.finish()
}

type proof struct {
	*stack
	client *dispatch.Client
	load   *load
}

// whole also shows that the fleet's figures are there once, however many hubs there are.
func (p *proof) whole() {
	p.t.Helper()
	p.awaitQuery(`farhub_fleet_nodes{status="online"}`, allNodes)
	p.awaitQuery(`sum(KubeEdge_CloudHub_connected_nodes)`, allNodes)
	p.awaitQuery(allCopies, 3)
}

// use goes down each path that needs a permission of NATS.
func (p *proof) use() {
	t := p.t
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	defer cancel()
	p.cli("send", "edge-1", "--key", "greeting", "--data", "hello", "--wait")
	for _, node := range must(p.client.Nodes(ctx)) {
		if address := node.Session.Address; address == "" || strings.HasPrefix(address, p.balancer+":") {
			t.Errorf("the hub has %q for the address of %s", address, node.Name)
		}
	}

	password := strings.TrimSpace(p.cli("kubeconfig", "--token-only"))
	api := &http.Client{Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: must(identity.LoadCA(ctx, p.client.Conn())).Pool()}}}
	for _, r := range []struct{ method, path, body string }{
		{http.MethodGet, "/ui/", ""},
		{http.MethodPost, "/apis/farhub.io/v1/rollouts", `{"metadata": {"name": "all"}, "spec": {"selector": {}, "resource": "config", "body": "rolled"}}`},
	} {
		request := must(http.NewRequestWithContext(ctx, r.method, "https://"+p.addr["FARHUB_API"]+r.path, strings.NewReader(r.body)))
		request.Header = http.Header{"Authorization": {"Bearer " + password}, "Content-Type": {"application/json"}}
		response, err := api.Do(request)
		if err != nil || response.Body.Close() != nil || response.StatusCode > http.StatusCreated {
			t.Fatalf("%s %s: %v, %v", r.method, r.path, response, err)
		}
	}
	await(t, "the Rollout at an example edge", func() error {
		if log := run(t, "docker", "logs", p.containers("edge-2")[0]); !strings.Contains(log, "rolled") {
			return errors.New(log)
		}
		return nil
	})

	// The dispatcher's own credentials are what `kubectl exec` gives an operator.
	inDispatcher := []string{"docker", "exec", p.containers("dispatcher")[0], "dispatcher"}
	for _, args := range [][]string{{"call", "edge-3", "--resource", "echo", "--data", "1"}, {"token", "create"}, {"nodes"}} {
		run(t, append(inDispatcher, args...)...)
	}
	if _, err := p.try(must(try(nil, "", append(inDispatcher, "backup", "-")...)), "run", "--rm", "-T", "cli", "restore", "--check", "-"); err != nil {
		t.Error(err)
	}
	must(try(nil, strings.Repeat("x", 1<<20), "docker", "exec", "--interactive", inDispatcher[2], "dispatcher", "call", "edge-3", "--resource", "echo", "--file", "-"))
	must(0, p.load.edges[1].Emit(ctx, "large", make([]byte, 1<<20)))
	go func() { // until this step ends
		_ = p.client.Handle(ctx, func(context.Context, *dispatch.Request) (*wire.Envelope, error) { return &wire.Envelope{}, nil })
	}()
	await(t, "a request", func() error {
		_, err := p.load.edges[1].Request(ctx, "question", nil)
		if err == nil {
			if values, _ := p.query(`sum(increase(farhub_request_seconds_count[1m])) > 0`); len(values) == 0 {
				return errors.New("not scraped yet")
			}
		}
		return err
	})
}

func (p *proof) confinement() {
	t := p.t
	for service, forbidden := range map[string][]string{
		"hub":        {"farhub.meta.api.access.x", "farhub.api.x", "farhub.node.x.call", "$JS.API.STREAM.MSG.GET.FARHUB_API", "$JS.API.STREAM.DELETE.NONE"},
		"dispatcher": {"farhub.request", "farhub.event.x.s", "farhub.lease.hub.x", "$JS.API.STREAM.CREATE.NONE", "$JS.API.STREAM.DELETE.NONE"},
	} {
		nc := must(nats.Connect(natsURLs, append(p.as(service), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))...))
		for _, subject := range forbidden {
			must(0, errors.Join(nc.Publish(subject, nil), nc.Flush()))
			if err := nc.LastError(); !errors.Is(err, nats.ErrPermissionViolation) || !strings.Contains(err.Error(), subject) {
				t.Errorf("a %s may publish to %s: %v", service, subject, err)
			}
		}
		nc.Close()
	}
	anonymous := append(p.as("hub"), func(o *nats.Options) error { o.TLSConfig.Certificates = nil; return nil })
	if nc, err := nats.Connect(natsURLs, anonymous...); err == nil {
		nc.Close()
		t.Error("NATS lets in a client with no certificate")
	}
	for _, service := range []string{"nats-1", "nats-2", "nats-3", "dispatcher"} {
		if ports := run(t, "docker", "port", p.containers(service)[0]); ports != "" {
			t.Errorf("%s publishes %s", service, ports)
		}
	}
	if user := run(t, "docker", "inspect", "--format", "{{.Config.User}}", p.containers("hub")[0]); user != "65532:65532" {
		t.Errorf("the hub runs as %q", user)
	}
	p.awaitQuery(`min(farhub_store_sync_verified)`, 1)
}

func (p *proof) dashboard() {
	var dashboard struct {
		Panels []struct {
			Title, Type string
			Targets     []struct{ Expr string }
		}
	}
	must(0, json.Unmarshal(must(os.ReadFile(chartDir+"/files/dashboard.json")), &dashboard))
	// The interval has to reach back to the requests of an earlier step, however slow the machine is.
	variables, queries := strings.NewReplacer("$namespace", ".*", "$__rate_interval", "30m"), 0
	for _, panel := range dashboard.Panels {
		if len(panel.Targets) == 0 && panel.Type != "row" {
			p.t.Errorf("panel %q has no query", panel.Title)
		}
		for _, target := range panel.Targets {
			queries++
			await(p.t, "panel "+panel.Title, func() error {
				values, err := p.query(variables.Replace(target.Expr))
				if err == nil && (len(values) == 0 || slices.ContainsFunc(values, math.IsNaN)) {
					err = fmt.Errorf("%s gives %v", target.Expr, values)
				}
				return err
			})
		}
	}
	p.t.Logf("each of the dashboard's %d queries has data", queries)
}

func (p *proof) scaleTo(hubs int) {
	p.t.Helper()
	p.env = append(p.env, fmt.Sprint("FARHUB_HUBS=", hubs))
	p.compose("up", "--detach", "--no-deps", "--no-recreate", "hub")
	p.awaitQuery(readyHubs, float64(hubs))
	p.awaitQuery(`farhub_fleet_hubs`, float64(hubs))
}

func (p *proof) scale() {
	p.scaleTo(5)
	// The balancer may learn of a hub later than Prometheus does.
	round := 0
	await(p.t, "a node on every hub", func() error { round++; return p.spread(round, 5) })
	p.scaleTo(2)
	p.whole()
}

// spread connects a few more nodes for a while, since connections stay where they are and it takes new ones to see which
// hubs the balancer uses. Many more would set off FarhubNodesDropped as they leave.
func (p *proof) spread(round int, hubs float64) error {
	ctx, leave := context.WithCancel(p.t.Context())
	defer leave()
	token := must(p.client.CreateToken(ctx, dispatch.TokenSpec{}))
	var extra sync.WaitGroup
	var nodes []string
	for i := range 6 {
		nodes = append(nodes, fmt.Sprintf("extra-%d-%d", round, i))
		client := must(edge.New(edge.Config{
			Node: nodes[i], Token: token, Hubs: []string{p.addr["FARHUB_WS"]}, Enrol: []string{p.addr["FARHUB_ENROL"]},
			OnMessage: func(context.Context, *edge.Message) error { return nil },
		}))
		extra.Go(func() { _ = client.Run(ctx) }) // if it fails, so does the query
	}
	err := within(45*time.Second, func() error { return p.checkQuery(`count(farhub_connected_nodes > 0)`, hubs) })
	leave()
	extra.Wait()
	for _, node := range nodes {
		must(0, p.client.DeleteNode(p.t.Context(), node))
	}
	return err
}

func (p *proof) faults() {
	firing := func(alert string) string { return fmt.Sprintf(`ALERTS{alertstate="firing", alertname=%q}`, alert) }
	p.awaitQuery(`ALERTS{alertstate="firing"}`)
	hub, server, network := p.containers("hub")[0], p.containers("nats-2")[0], p.project+"_store"
	run(p.t, "docker", "kill", hub)
	run(p.t, "docker", "network", "disconnect", network, server)
	p.load.flows()
	p.awaitQuery(firing("FarhubSingleHub"), 1)
	p.awaitQuery(firing("FarhubStoreDegraded"), 1)
	p.load.flows()

	run(p.t, "docker", "network", "connect", "--alias", "nats-2", network, server)
	run(p.t, "docker", "start", hub)
	p.awaitQuery(readyHubs, 2)
	p.whole()
	p.awaitQuery(`ALERTS{alertstate="firing"}`)
}

func (p *proof) restarts() {
	for _, service := range []string{"nats-1", "nats-2", "nats-3", "hub", "dispatcher", "balancer", "prometheus"} {
		for _, container := range p.containers(service) {
			run(p.t, "docker", "restart", "--time=30", container)
			p.awaitHealthy(container)
		}
		p.load.flows()
	}
	run(p.t, slices.Concat([]string{"docker", "restart"}, p.containers("grafana"), p.containers("edge-1"))...)
	p.whole()

	// Anything that a role was refused since the start, other than on purpose, is a gap in its permissions.
	for line := range strings.Lines(p.compose("logs", "--no-color", "hub", "dispatcher")) {
		if strings.Contains(strings.ToLower(line), "permissions violation") {
			p.t.Fatal(line)
		}
	}
}

func (p *proof) downAndUp() {
	run(p.t, "docker", "stop", p.containers("edge-3")[0])
	receipt := must(p.client.Send(p.t.Context(), "edge-3", dispatch.Message{Resource: "job", Body: []byte("kept")}))
	p.compose("down")
	p.up()
	ctx, cancel := context.WithTimeout(p.t.Context(), 4*time.Minute)
	defer cancel()
	if outcome, err := p.client.Wait(ctx, receipt); outcome != dispatch.Acked {
		p.t.Errorf("a message that was queued through `down` is %s: %v", outcome, err)
	}
	p.load.flows()
	p.whole()
}
