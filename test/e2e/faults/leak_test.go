//go:build linux

package faults

import (
	"context"
	"flag"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/edge"
	"github.com/farhub-io/farhub/pkg/transport"
	"github.com/farhub-io/farhub/pkg/wire"
	"github.com/farhub-io/farhub/test/e2e/rig"
)

var connects = flag.Int("connects", 2000, "how many connections TestConnectsAndDropsLeakNothing makes")

// footprint is what a process holds.
type footprint struct{ Goroutines, Descriptors, LiveHeap float64 }

func footprintOf(h *rig.Hub) (f footprint, err error) {
	var profile string
	for range 2 { // a sync.Pool takes two collections to empty
		if profile, err = rig.Get("http://" + h.Metrics + "/debug/pprof/heap?gc=1&debug=1"); err != nil {
			return f, err
		}
	}
	if f.LiveHeap, err = strconv.ParseFloat(regexp.MustCompile(`# HeapAlloc = (\d+)`).FindStringSubmatch(profile)[1], 64); err != nil {
		return f, err
	} else if f.Goroutines, err = rig.Metric(h.Metrics, "go_goroutines"); err != nil {
		return f, err
	}
	f.Descriptors, err = rig.Metric(h.Metrics, "process_open_fds")
	return f, err
}

// footprintAtRest waits until the footprint has stopped falling.
func footprintAtRest(t *testing.T, h *rig.Hub) (f footprint) {
	t.Helper()
	rig.Eventually(t, "the hub comes to rest", func() (err error) {
		last := f
		time.Sleep(time.Second)
		if f, err = footprintOf(h); err == nil && (last.Goroutines != f.Goroutines || math.Abs(last.LiveHeap/f.LiveHeap-1) > 0.01) {
			err = fmt.Errorf("from %+v to %+v", last, f)
		}
		return err
	})
	return f
}

// footprintBack waits until the footprint is within 10% of an earlier one.
func footprintBack(t *testing.T, h *rig.Hub, before footprint) (f footprint) {
	t.Helper()
	rig.Eventually(t, "the hub is back within 10%", func() (err error) {
		f, err = footprintOf(h)
		if err == nil && max(f.Goroutines/before.Goroutines, f.Descriptors/before.Descriptors, f.LiveHeap/before.LiveHeap) > 1.1 {
			err = fmt.Errorf("from %.0f to %.0f", before, f)
		}
		return err
	})
	return f
}

// idleEdge is for its Enrol, since the test speaks the protocol itself.
func idleEdge(t *testing.T, h *rig.Hub, node, token string) *edge.Client {
	t.Helper()
	c, err := edge.New(edge.Config{
		Node: node, Hubs: []string{h.WS}, Enrol: []string{h.Enrol}, Token: token,
		OnMessage: func(context.Context, *edge.Message) error { return nil },
	})
	must(t, err)
	return c
}

func TestConnectsAndDropsLeakNothing(t *testing.T) {
	t.Parallel()
	const nodes, warmUp = 40, 1000
	n := rig.StartNATS(t, 1)
	h := n.Hubs(1, "--profile", "--keepalive", keepalive.String())[0]
	client, token := n.Client(), n.CLI("token", "create")

	// Each node goes through the transports and protocols, and ends connections in every way that an edge can.
	cycle := func(ctx context.Context, c *edge.Client, door *link, node string, i int) error {
		config, err := c.Enrol(ctx)
		if err != nil {
			return err
		}
		address, hello := h.WS, wire.Hello{Node: node, Protocol: wire.Protocol, Instance: "leak"}
		switch i % 4 {
		case 1:
			address = h.QUIC
		case 2:
			hello.Protocol = 0
		case 3:
			address = door.addr
		}
		conn, _, err := transport.Dial(ctx, address, config, hello)
		if err != nil {
			return err
		}
		defer conn.Close(&wire.CloseError{Reason: wire.ReasonClosed})
		if i%5 == 0 { // dropped with an entry in flight, which the next one replaces
			if _, err = client.Send(ctx, node, dispatch.Message{Key: "leak/state/s", Body: []byte("1")}); err == nil {
				_, err = conn.Read()
			}
		}
		if i%4 == 3 {
			door.halfOpen(false) // the hub sees the socket close with no goodbye
		}
		return err
	}
	var clients []*edge.Client
	var doors []*link
	for i := range nodes {
		clients, doors = append(clients, idleEdge(t, h, fmt.Sprint("n", i), token)), append(doors, newLink(t, h.WS))
	}
	churn := func(total int) {
		g, ctx := errgroup.WithContext(t.Context())
		for node, c := range clients {
			g.Go(func() (err error) {
				for i := 0; i < total/nodes && err == nil; i++ {
					err = cycle(ctx, c, doors[node], fmt.Sprint("n", node), node+i)
				}
				return err
			})
		}
		must(t, g.Wait())
	}

	churn(warmUp) // to bring tables and caches to their working size
	before := footprintAtRest(t, h)
	churn(*connects)
	after := footprintBack(t, h, before)
	accepted, err := rig.Metric(h.Metrics, `farhub_connections_total{result="accepted"`)
	if must(t, err); int(accepted) < warmUp+*connects/nodes*nodes {
		t.Errorf("the hub counted only %v connections", accepted)
	}
	t.Logf("goroutines, descriptors and live heap: %.0f, and after %d connections %.0f", before, *connects, after)
}
