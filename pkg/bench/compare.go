package bench

import (
	"context"
	"fmt"
	"time"

	"github.com/farhub-io/farhub/pkg/transport"
)

// Comparison runs Farhub and a Peer in turn, each on three fresh servers.
type Comparison struct {
	Nodes    int
	Size     int
	Duration time.Duration
	// Durable gives the peer Farhub's durability. Otherwise it has none, and Farhub keeps its own.
	Durable bool
	Report  func(Figure)
}

type score struct {
	Rate
	served time.Duration
}

// Run reports each side's figures and their ratios.
func (c *Comparison) Run(ctx context.Context) error {
	ours, err := c.measure(ctx, "Farhub", true, func(cluster *Cluster) (System, Processes, func(), error) {
		t, err := cluster.StartHubs(ctx, 1, transport.WebSocket)
		if err != nil {
			return nil, nil, nil, err
		}
		fleet, err := Enrol(ctx, t.Client, Names(c.Nodes), t.Hubs, t.Enrol)
		if err != nil {
			return nil, nil, nil, err
		}
		return fleet, t.servers(), fleet.Disconnect, nil
	})
	if err != nil {
		return err
	}
	theirs, err := c.measure(ctx, "consumer per node", c.Durable, func(cluster *Cluster) (System, Processes, func(), error) {
		peer, err := NewPeer(ctx, cluster, c.Nodes, c.Durable)
		if err != nil {
			return nil, nil, nil, err
		}
		return peer, cluster.NATS, peer.Close, nil
	})
	if err != nil {
		return err
	}
	c.Report(Figure{"ratio: acked messages", ours.PerSecond / theirs.PerSecond, "x"})
	c.Report(Figure{"ratio: CPU per message, all processes", float64(ours.ServerCPU+ours.ClientCPU) / float64(theirs.ServerCPU+theirs.ClientCPU), "x"})
	c.Report(Figure{"ratio: time until all are served", float64(ours.served) / float64(theirs.served), "x"})
	return nil
}

func (c *Comparison) measure(ctx context.Context, name string, syncAlways bool, setUp func(*Cluster) (System, Processes, func(), error)) (s score, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("%s: %w", name, err)
		}
	}()
	cluster, err := StartCluster(3, syncAlways)
	if err != nil {
		return s, err
	}
	defer cluster.Close()
	system, servers, stop, err := setUp(cluster)
	if err != nil {
		return s, err
	}
	defer stop()
	load := &Load{System: system, Nodes: c.Nodes, Servers: servers}
	if _, err := load.Join(ctx); err != nil {
		return s, err
	}
	if s.served, err = load.Reconnect(ctx, c.Size); err != nil {
		return s, err
	} else if err := load.Settle(ctx); err != nil {
		return s, err
	} else if s.Rate, err = load.Throughput(ctx, c.Size, c.Duration); err != nil {
		return s, err
	}
	c.Report(Figure{name + ": acked messages", s.PerSecond, "/s"})
	c.Report(micros(name+": server CPU per message", s.ServerCPU))
	c.Report(micros(name+": sender and edge CPU per message", s.ClientCPU))
	c.Report(Millis(name+": all reconnected and served", s.served))
	return s, nil
}
