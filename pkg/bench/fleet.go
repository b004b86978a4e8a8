package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/edge"
)

// dialsAtOnce is the same for every System.
const dialsAtOnce = 128

// Fleet is Farhub as a System: pkg/dispatch sending to pkg/edge.
type Fleet struct {
	Client *dispatch.Client
	Names  []string
	Edges  []*edge.Client

	receive   func([]byte)
	connected []chan error
	last      []dispatch.Receipt // by node
	stop      context.CancelFunc
	running   sync.WaitGroup
}

// Names returns n node names that no real node has.
func Names(n int) []string {
	names, run := make([]string, n), strings.ToLower(rand.Text()[:6])
	for i := range names {
		names[i] = fmt.Sprintf("bench-%s-%d", run, i)
	}
	return names
}

// Enrol gives each name a certificate. Close the Fleet.
func Enrol(ctx context.Context, client *dispatch.Client, names, hubs, enrol []string) (*Fleet, error) {
	n := len(names)
	f := &Fleet{Client: client, Names: names, Edges: make([]*edge.Client, n), connected: make([]chan error, n), last: make([]dispatch.Receipt, n), stop: func() {}}
	token, err := client.CreateToken(ctx, dispatch.TokenSpec{TTL: time.Hour})
	if err != nil {
		return nil, err
	}
	log := slog.New(slog.DiscardHandler)
	err = Each(ctx, n, 32, func(ctx context.Context, i int) (err error) {
		f.Edges[i], err = edge.New(edge.Config{
			Node: names[i], Hubs: hubs, Enrol: enrol, Token: token, Log: log,
			OnMessage: func(_ context.Context, m *edge.Message) error { f.receive(m.Body); return nil },
			OnCall:    func(_ context.Context, m *edge.Message) ([]byte, error) { return m.Body, nil },
			OnConnect: func(string) { f.report(i, nil) },
		})
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeoutCause(ctx, time.Minute, errors.New("no answer from the enrolment address; see --enrol"))
		defer cancel()
		_, err = f.Edges[i].Enrol(ctx)
		return err
	})
	return f, errors.Join(err, client.RevokeToken(context.WithoutCancel(ctx), token))
}

func (f *Fleet) report(i int, err error) {
	select {
	case f.connected[i] <- err:
	default:
	}
}

func (f *Fleet) Connect(ctx context.Context, receive func([]byte)) error {
	running, stop := context.WithCancel(ctx)
	f.receive, f.stop = receive, stop
	return Each(ctx, len(f.Edges), dialsAtOnce, func(ctx context.Context, i int) error {
		f.connected[i] = make(chan error, 1)
		f.running.Go(func() { f.report(i, f.Edges[i].Run(running)) })
		select {
		case err := <-f.connected[i]:
			return err
		case <-time.After(time.Minute):
			return fmt.Errorf("%s has not connected after a minute; see --hub, and the hub's log", f.Names[i])
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	})
}

func (f *Fleet) Disconnect() { f.stop(); f.running.Wait() }

func (f *Fleet) Send(ctx context.Context, node int, body []byte, done func(error)) {
	f.Client.SendAsync(ctx, f.Names[node], dispatch.Message{Resource: "bench", Body: body}, func(r dispatch.Receipt, err error) {
		f.last[node] = r
		done(err)
	})
}

// Settle waits for each node's last message, since these edges ack in order.
func (f *Fleet) Settle(ctx context.Context) error {
	return Each(ctx, len(f.last), 512, func(ctx context.Context, i int) error {
		for r := f.last[i]; r.Seq != 0; time.Sleep(20 * time.Millisecond) {
			root, err := f.Client.Store().RecentRoot(ctx, r.Node)
			if err != nil {
				return err
			} else if outcome := root.Outcome(r.Seq); outcome == dispatch.Acked {
				break
			} else if outcome != dispatch.Pending {
				return fmt.Errorf("a message to %s ended as %s", r.Node, outcome)
			}
		}
		return nil
	})
}

// Close disconnects the nodes and deletes them.
func (f *Fleet) Close(ctx context.Context) error {
	f.Disconnect()
	return Each(context.WithoutCancel(ctx), len(f.Names), 256, func(ctx context.Context, i int) error { return f.Client.DeleteNode(ctx, f.Names[i]) })
}
