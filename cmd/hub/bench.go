package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/farhub-io/farhub/cmd/internal/cli"
	"github.com/farhub-io/farhub/pkg/bench"
	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/mailbox"
	"github.com/farhub-io/farhub/pkg/wire"
)

type benchCmd struct {
	Suite  benchSuiteCmd  `cmd:"" default:"withargs" help:"Measure Farhub. This is the default."`
	Peer   benchPeerCmd   `cmd:"" help:"Measure Farhub beside a JetStream consumer for each node."`
	Growth benchGrowthCmd `cmd:"" help:"Measure a large fleet."`
	NATS   benchNATSCmd   `cmd:"" name:"nats" hidden:""`
	Hold   benchHoldCmd   `cmd:"" hidden:""`
}

type benchFlags struct {
	Duration time.Duration `default:"5s" help:"How long each part sends for."`
	cli.Output
}

// report prints each figure as it comes, as a line of text or of JSON.
func (b *benchFlags) report(f bench.Figure) {
	if b.JSON() {
		_ = json.NewEncoder(os.Stdout).Encode(f)
		return
	}
	decimals := 0
	for limit := 100.0; f.Value < limit && decimals < 2; limit /= 10 {
		decimals++
	}
	fmt.Printf("%-62s %10.*f %s\n", f.Name, decimals, f.Value, f.Unit)
}

type benchSuiteCmd struct {
	hubFlags
	Nodes int      `default:"2000" help:"How many edges to run."`
	Size  []int    `default:"1024" placeholder:"BYTES" help:"Body sizes."`
	Rate  int      `default:"1000" help:"Messages a second at which to measure latency."`
	Only  []string `default:"idle,throughput,latency,calls,events" enum:"idle,throughput,latency,send,fanout,calls,events,reconnect" help:"Parts to run, of ${enum}."`
	benchFlags

	Servers   int    `group:"Without --hub" default:"3" help:"NATS servers to start. With 0 the hub embeds one."`
	Hubs      int    `group:"Without --hub" default:"1" help:"Hubs to start."`
	Transport string `group:"Without --hub" default:"websocket" enum:"websocket,quic" help:"One of ${enum}."`
}

func (*benchSuiteCmd) Help() string {
	return `Without --hub it starts its own servers on loopback. With --hub it loads your test deployment, using nodes
named bench-..., and deletes them afterwards.

Examples:

    hub bench
    hub bench --servers 0 --transport quic --size 100,65536
    hub bench --hub test-hub:10000 --nats nats://test-nats:4222`
}

func (c *benchSuiteCmd) Run(ctx context.Context, store *cli.Store) error {
	if min(c.Nodes, c.Rate, c.Hubs) < 1 || c.Servers < 0 || c.Servers == 2 || slices.ContainsFunc(c.Size, func(n int) bool { return n < 1 || n > wire.MaxBody }) {
		return fmt.Errorf("--nodes, --rate and --hubs must be at least 1, --servers 0, 1, or 3 and up, and --size from 1 to %d", wire.MaxBody)
	}
	suite := &bench.Suite{Nodes: c.Nodes, Sizes: c.Size, Rate: c.Rate, Duration: c.Duration, Only: c.Only, Report: c.report}
	if len(c.Hub) > 0 {
		return store.WithClient(ctx, mailbox.Quota{}, func(client *dispatch.Client) error {
			return suite.Run(ctx, &bench.Target{Client: client, Hubs: c.Hub, Enrol: c.Enrol})
		})
	} else if store.NATS != "" {
		return errors.New("to measure the deployment at --nats, give its --hub addresses too")
	}
	cluster, err := bench.StartCluster(c.Servers, true)
	if err != nil {
		return err
	}
	defer cluster.Close()
	target, err := cluster.StartHubs(ctx, c.Hubs, c.Transport)
	if err != nil {
		return err
	}
	return suite.Run(ctx, target)
}

type benchPeerCmd struct {
	Nodes      int    `default:"2000" help:"How many edges to run."`
	Size       int    `default:"1024" help:"Body size, in bytes."`
	Durability string `default:"same" enum:"same,none" help:"The peer's: the same as Farhub's, or none, which is its fastest."`
	benchFlags
}

func (c *benchPeerCmd) Run(ctx context.Context) error {
	return (&bench.Comparison{Nodes: max(c.Nodes, 1), Size: c.Size, Duration: c.Duration, Durable: c.Durability == "same", Report: c.report}).Run(ctx)
}

type benchGrowthCmd struct {
	Connected int `default:"50000" help:"Edges to hold."`
	Offline   int `default:"100000" help:"Offline nodes, each with ten entries stored."`
	Hubs      int `default:"4" help:"Hubs to start, at least."`
	benchFlags
}

func (c *benchGrowthCmd) Run(ctx context.Context) error {
	return (&bench.Growth{Connected: max(c.Connected, 1), Offline: max(c.Offline, 0), Hubs: c.Hubs, Duration: c.Duration, Report: c.report}).Run(ctx)
}

// benchNATSCmd is one server of a bench.Cluster.
type benchNATSCmd struct {
	File string `arg:""`
}

func (c *benchNATSCmd) Run(ctx context.Context) error {
	options, err := server.ProcessConfigFile(c.File)
	if err != nil {
		return err
	}
	options.NoSigs = true
	s, err := server.NewServer(options)
	if err != nil {
		return err
	}
	s.ConfigureLogger()
	s.Start()
	<-ctx.Done()
	return nil
}

// benchHoldCmd is a process of idle edges, for bench.Growth.
type benchHoldCmd struct {
	hubFlags
	Nodes int
}

func (c *benchHoldCmd) Run(ctx context.Context, store *cli.Store) error {
	return store.WithClient(ctx, mailbox.Quota{}, func(client *dispatch.Client) error {
		fleet, err := bench.Enrol(ctx, client, bench.Names(c.Nodes), c.Hub, c.Enrol)
		if err != nil {
			return err
		}
		if err = fleet.Connect(ctx, func([]byte) {}); err == nil {
			<-ctx.Done()
		}
		return err
	})
}
