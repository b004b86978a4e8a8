package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/farhub-io/farhub/cmd/internal/cli"
	"github.com/farhub-io/farhub/pkg/broker/embedded"
	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/edge"
	"github.com/farhub-io/farhub/pkg/hub"
)

type demoCmd struct{}

// demo is the cast: the hubs, a sender, and edges that note what they are given and through which hub.
type demo struct {
	hubs   []*hub.Local
	client *dispatch.Client
	token  string
	edges  sync.WaitGroup

	receipts []dispatch.Receipt
	labels   []string

	mu  sync.Mutex
	via map[string]string // by message ID
}

func (demoCmd) Run(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	dir, err := os.MkdirTemp("", "farhub-demo")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	server, err := embedded.Start(dir, "127.0.0.1:0", nil)
	if err != nil {
		return err
	}
	defer server.Close()

	d := &demo{via: map[string]string{}}
	for _, name := range []string{"hub-a", "hub-b"} {
		h, err := hub.StartLocal(ctx, server.URL, hub.Config{Name: name}, nil)
		if err != nil {
			return err
		}
		defer func() { _ = h.Stop() }()
		d.hubs = append(d.hubs, h)
	}
	fmt.Printf("Started NATS, and the hubs %s and %s.\n", d.hubs[0].ID, d.hubs[1].ID)
	if d.client, err = dispatch.Connect(ctx, dispatch.Config{URL: server.URL}); err != nil {
		return err
	}
	defer d.client.Close()
	if d.token, err = d.client.CreateToken(ctx, dispatch.TokenSpec{}); err != nil {
		return err
	}
	defer func() { cancel(); d.edges.Wait() }()
	return d.play(ctx)
}

func (d *demo) play(ctx context.Context) error {
	online := []string{"shop-1", "shop-2", "shop-3"}
	for _, node := range online {
		if err := d.join(ctx, node); err != nil {
			return err
		}
	}
	fmt.Println("Three shops have enrolled and connected. ship-1 is at sea.")
	all := append(online, "ship-1")
	err := errors.Join(d.send(ctx, all, "prices", 1), d.send(ctx, all, "", 1))
	if _, waitErr := d.client.WaitAll(ctx, d.receiptsOf(online[0])); err != nil || waitErr != nil {
		return errors.Join(err, waitErr)
	}

	first, err := d.client.Node(ctx, online[0])
	if err != nil {
		return err
	}
	victim := d.hubs[0]
	if victim.ID != first.Session.Hub {
		victim = d.hubs[1]
	}
	fmt.Printf("Stopping %s, which holds %s, while more is sent.\n", victim.ID, online[0])
	stopped := make(chan error, 1)
	go func() { stopped <- victim.Stop() }()
	if err := errors.Join(d.send(ctx, all, "", 2), <-stopped, d.send(ctx, all, "prices", 2)); err != nil {
		return err
	}

	queue, err := d.client.Queue(ctx, "ship-1", 0)
	if err != nil {
		return err
	}
	fmt.Printf("Why has ship-1 not got its %d entries? %s\nship-1 comes into port.\n\n", queue.Node.Backlog.Pending, queue.Why)
	if err := d.join(ctx, "ship-1"); err != nil {
		return err
	}
	return d.report(ctx, all)
}

// join starts an edge, and waits until it is connected.
func (d *demo) join(ctx context.Context, node string) error {
	up := make(chan error, 8)
	var current string
	cfg := edge.Config{
		Node: node, Token: d.token, Log: slog.New(slog.DiscardHandler),
		OnConnect: func(address string) {
			d.mu.Lock()
			defer d.mu.Unlock()
			for _, h := range d.hubs {
				if h.WebSocket == address {
					current = h.ID
				}
			}
			select {
			case up <- nil:
			default:
			}
		},
		OnMessage: func(_ context.Context, m *edge.Message) error {
			d.mu.Lock()
			defer d.mu.Unlock()
			d.via[m.ID] = current
			return nil
		},
	}
	for _, h := range d.hubs {
		cfg.Hubs, cfg.Enrol = append(cfg.Hubs, h.WebSocket), append(cfg.Enrol, h.Enrol)
	}
	d.edges.Go(func() {
		select {
		case up <- errors.Join(edge.Run(ctx, cfg), ctx.Err()):
		default:
		}
	})
	return <-up
}

// send sends version n of a key, or with no key message n.
func (d *demo) send(ctx context.Context, nodes []string, key string, n uint64) error {
	m, label := dispatch.Message{Key: key, Version: n}, fmt.Sprintf("state %s v%d", key, n)
	if key == "" {
		m, label = dispatch.Message{Resource: "notice"}, fmt.Sprint("message ", n)
	}
	for _, node := range nodes {
		receipt, err := d.client.Send(ctx, node, m)
		if err != nil {
			return err
		}
		d.receipts, d.labels = append(d.receipts, receipt), append(d.labels, label)
	}
	return nil
}

func (d *demo) receiptsOf(node string) (receipts []dispatch.Receipt) {
	for _, r := range d.receipts {
		if r.Node == node {
			receipts = append(receipts, r)
		}
	}
	return receipts
}

// report checks the store's outcomes against what the edges saw.
func (d *demo) report(ctx context.Context, nodes []string) error {
	outcomes, waitErr := d.client.WaitAll(ctx, d.receipts)
	d.mu.Lock()
	defer d.mu.Unlock()
	missing := 0
	err := cli.Output{}.Print(nil, func(row func(...any)) {
		row("NODE", "SENT", "OUTCOME", "THROUGH")
		for _, node := range nodes {
			for i, r := range d.receipts {
				if r.Node != node {
					continue
				}
				row(node, d.labels[i], outcomes[i], d.via[r.ID])
				if arrived := outcomes[i] == dispatch.Acked && d.via[r.ID] != ""; !arrived && (outcomes[i] != dispatch.Superseded || r.Version != 1) {
					missing++
				}
			}
		}
	})
	if missing > 0 {
		return errors.Join(fmt.Errorf("%d of %d are missing", missing, len(d.receipts)), waitErr)
	}
	fmt.Printf("\nAll %d are accounted for: each was acked, or replaced by a newer version that was.\n", len(d.receipts))
	return err
}
