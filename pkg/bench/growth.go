package bench

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/transport"
)

const (
	// perProcess keeps each process well under a limit of 20,000 descriptors.
	perProcess = 12_500
	// probes is how many of the connected nodes are in this process, and are sent to.
	probes = 2000
)

// Growth measures a large fleet: some nodes connected, and others offline with ten entries of 1 KiB each stored.
type Growth struct {
	Connected, Offline int
	// Hubs is raised to what the connections need.
	Hubs     int
	Duration time.Duration
	Report   func(Figure)
}

// Run starts three servers and the hubs. Most edges are in other processes: this program, run as `bench hold`.
func (g *Growth) Run(ctx context.Context) error {
	cluster, err := StartCluster(3, true)
	if err != nil {
		return err
	}
	defer cluster.Close()
	t, err := cluster.StartHubs(ctx, max(g.Hubs, (g.Connected+perProcess-1)/perProcess), transport.WebSocket)
	if err != nil {
		return err
	}
	names := Names(g.Offline)
	if err := g.catchUp(ctx, t, names); err != nil {
		return err
	}

	hubs := t.HubProcesses.Usage()
	fleet, err := Enrol(ctx, t.Client, Names(min(probes, g.Connected)), t.Hubs, t.Enrol)
	if err != nil {
		return err
	}
	defer fleet.Disconnect()
	load := &Load{System: fleet, Nodes: len(fleet.Names), Servers: t.servers()}
	if _, err := load.Join(ctx); err != nil {
		return err
	}
	for held := load.Nodes; held < g.Connected; {
		n := min(perProcess, g.Connected-held)
		if _, err := cluster.Spawn("bench", "hold", "--nodes", strconv.Itoa(n), "--hub", strings.Join(t.Hubs, ","), "--enrol", strings.Join(t.Enrol, ",")); err != nil {
			return err
		}
		held += n
		if err := awaitConnected(ctx, t, held); err != nil {
			return err
		}
	}
	suite := &Suite{Nodes: g.Connected, Duration: g.Duration, Rate: 1000, Report: g.Report}
	suite.idle(t, hubs, Usage{})
	g.Report(Figure{"NATS RSS, each server", float64(t.NATSProcesses.Usage().RSS) / 3 / (1 << 20), "MiB"})
	if err := suite.latency(ctx, load, fleet, 1024, ""); err != nil {
		return err
	} else if err := suite.throughput(ctx, load, fleet, 1024, ""); err != nil {
		return err
	}
	start := time.Now()
	nodes, err := t.Client.Nodes(ctx)
	g.Report(Millis(fmt.Sprintf("listing %d nodes", len(nodes)), time.Since(start)))
	if err != nil {
		return err
	}
	return awaitConnected(ctx, t, g.Connected)
}

// catchUp stores the offline nodes' entries, one round of all nodes after another so that each node's are far apart.
// Then some of the nodes connect, one at a time.
func (g *Growth) catchUp(ctx context.Context, t *Target, names []string) error {
	if len(names) == 0 {
		return nil
	}
	const entries, samples = 10, 100
	offline := &Fleet{Client: t.Client, Names: names, last: make([]dispatch.Receipt, len(names))}
	start := time.Now()
	for range entries {
		if _, err := (&Load{System: offline, Nodes: len(names)}).send(ctx, 1024, func(sent int) (bool, error) { return sent < len(names), nil }); err != nil {
			return err
		}
	}
	g.Report(PerSecond(fmt.Sprintf("storing %d entries for offline nodes", entries*len(names)), entries*len(names), time.Since(start)))
	time.Sleep(15 * time.Second) // until NATS has dropped its caches

	var times []time.Duration
	for i := 0; i < len(names); i += max(1, len(names)/samples) {
		fleet, err := Enrol(ctx, t.Client, names[i:i+1], t.Hubs, t.Enrol)
		if err != nil {
			return err
		}
		load, start := &Load{System: fleet, Nodes: 1}, time.Now()
		if _, err = load.Join(ctx); err == nil {
			err = load.await(ctx, entries)
		}
		times = append(times, time.Since(start))
		if fleet.Disconnect(); err != nil {
			return err
		}
	}
	p50, p99 := percentiles(times)
	g.Report(Millis("dial to caught up p50", p50))
	g.Report(Millis("dial to caught up p99", p99))
	return nil
}

func awaitConnected(ctx context.Context, t *Target, want int) error {
	return patiently(ctx, func(ctx context.Context) error {
		hubs, err := t.Client.Hubs(ctx)
		connected := 0
		for _, h := range hubs {
			connected += h.Nodes
		}
		if err == nil && connected < want {
			err = fmt.Errorf("%d of %d nodes are connected", connected, want)
		}
		return err
	})
}
