// Package check judges a running deployment by its promises. It sends state, messages and calls to edges of its own,
// records every send, receipt, arrival and ack, and compares them at the end.
//
// Its edges speak the protocol directly, below the filter with which pkg/edge hides repeats and old state, so what is
// judged is the hubs and the store. They have names that no other run has, and are deleted afterwards. The package
// causes no faults: run it while something else does.
package check

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/dispatch"
)

// Config says what to check, and how hard.
type Config struct {
	// Senders race to write to the same nodes. There must be at least one.
	Senders []*dispatch.Client
	// Hubs and Enrol are as in edge.Config.
	Hubs, Enrol []string
	// Nodes is the number of edges, of which every third speaks the stock protocol. The default is 12.
	Nodes int
	// Rate is how many states and messages to send a second. The default is 500.
	Rate int
	// Seed fixes what is sent to whom.
	Seed uint64
	// Enough is asked between sends, from one goroutine, and ends the load.
	Enough func(Progress) bool
	// MoveEvery, if set, is how long an edge stays before it goes to the next hub, leaving its old socket open.
	MoveEvery time.Duration
	// Settle bounds each wait: for enrolment, for the queues to empty and for cleaning up. The default is 2 minutes.
	Settle time.Duration
	// Log may be nil.
	Log *slog.Logger
}

// Progress is the counts so far.
type Progress struct{ Sent, Accepted, Arrived, Moves int }

// run is one check.
type run struct {
	Config
	began time.Time
	nodes []*node

	sent, accepted, arrived, moves atomic.Int64
}

// Run checks the deployment. An error means that the check could not be made, or could not clean up; a broken promise
// is in the Report, which is nil only if nothing was sent.
func Run(ctx context.Context, cfg Config) (_ *Report, err error) {
	if len(cfg.Senders) == 0 || len(cfg.Hubs) == 0 || cfg.Enough == nil {
		return nil, errors.New("check.Config needs Senders, Hubs and Enough")
	} else if cfg.Nodes < 0 || cfg.Rate < 0 || cfg.MoveEvery < 0 || cfg.Settle < 0 {
		return nil, errors.New("a check's counts and times cannot be negative")
	}
	cfg.Nodes, cfg.Rate, cfg.Settle = cmp.Or(cfg.Nodes, 12), cmp.Or(cfg.Rate, 500), cmp.Or(cfg.Settle, 2*time.Minute)
	cfg.Log = cmp.Or(cfg.Log, slog.New(slog.DiscardHandler))
	r := &run{Config: cfg, began: time.Now()}
	prefix := "check-" + strings.ToLower(rand.Text()[:8])
	for i := range cfg.Nodes {
		r.nodes = append(r.nodes, newNode(r, fmt.Sprint(prefix, "-", i), i))
	}

	defer func() { err = errors.Join(err, r.deleteNodes(context.WithoutCancel(ctx))) }()
	if err := r.enrol(ctx); err != nil {
		return nil, err
	}
	var edges sync.WaitGroup
	connected, disconnect := context.WithCancel(ctx)
	for _, n := range r.nodes {
		edges.Go(func() { n.stayConnected(connected) })
	}
	r.load(ctx)
	r.settle(ctx)
	disconnect()
	edges.Wait()

	report := &Report{Seed: r.Seed, Seconds: r.now().Seconds(), Moves: int(r.moves.Load())}
	for _, n := range r.nodes {
		n.history.judge(n.name, report)
	}
	return report, context.Cause(ctx)
}

// now is the one clock of the history.
func (r *run) now() time.Duration { return time.Since(r.began) }

func (r *run) progress() Progress {
	return Progress{int(r.sent.Load()), int(r.accepted.Load()), int(r.arrived.Load()), int(r.moves.Load())}
}

// each runs do for every node at once, for up to Settle.
func (r *run) each(ctx context.Context, do func(context.Context, *node) error) error {
	ctx, cancel := context.WithTimeout(ctx, r.Settle)
	defer cancel()
	var g errgroup.Group
	for _, n := range r.nodes {
		g.Go(func() error { return do(ctx, n) })
	}
	return g.Wait()
}

func (r *run) enrol(ctx context.Context) error {
	token, err := r.Senders[0].CreateToken(ctx, dispatch.TokenSpec{TTL: r.Settle + 24*time.Hour})
	if err != nil {
		return err
	}
	err = r.each(ctx, func(ctx context.Context, n *node) error { return n.enrol(ctx, token) })
	if err != nil {
		err = fmt.Errorf("enrol the check's nodes (are the hubs up, and the enrolment addresses right?): %w", err)
	}
	return errors.Join(err, r.Senders[0].RevokeToken(context.WithoutCancel(ctx), token))
}

// settle waits for the queues to empty. Then each edge connects again and is sent one last message, which shows that
// the node can still be reached, and that nothing whose ack was stored comes back ahead of it.
func (r *run) settle(ctx context.Context) {
	_ = r.each(ctx, func(ctx context.Context, n *node) error {
		if n.record(func(h *history) { h.loaded = true }); r.drain(ctx, n) {
			n.record(func(h *history) { h.drained = r.now() })
			n.reconnect(ctx)
			done := make(chan struct{})
			r.send(ctx, n, 0, send{kind: message, size: smallBody}, func() { close(done) })
			<-done
			r.drain(ctx, n)
		}
		return nil
	})
}

// drain reports whether the node's queue became empty. It retries what is set aside, as an operator would.
func (r *run) drain(ctx context.Context, n *node) bool {
	client, why := r.Senders[0], "the store did not answer"
	for {
		status, err := client.Node(ctx, n.name)
		if b := status.Backlog; err == nil && b.Pending+b.SetAside == 0 {
			return true
		} else if err == nil {
			if why = dispatch.Why(&status); b.SetAside > 0 {
				retried, _ := client.Retry(ctx, n.name) // or the next round does
				n.record(func(h *history) { h.setAside += retried })
			}
		}
		if !broker.Sleep(ctx, 100*time.Millisecond) {
			n.record(func(h *history) { h.stuck = why })
			return false
		}
	}
}

func (r *run) deleteNodes(ctx context.Context) error {
	return r.each(ctx, func(ctx context.Context, n *node) error {
		if n.tls == nil {
			return nil
		} else if err := r.Senders[0].DeleteNode(ctx, n.name); err != nil {
			return fmt.Errorf("delete node %s: %w", n.name, err)
		}
		return nil
	})
}
