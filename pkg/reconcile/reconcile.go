// Package reconcile sends each node the difference between what a source wants it to hold and what its ledger says it
// may hold. So a delete that was missed still arrives, a node that is up to date is sent nothing, and one that was
// wiped is refilled.
//
// The caller implements Source, calls Run once the source has been read in full, and calls Changed whenever a node's
// part of it may have changed. Every replica does the same; they share the nodes, and take over a dead one's. The
// reconciler notices by itself what changes in the store: enrolments, resyncs, dropped entries, others' writes.
//
// Nothing rests on a node having one owner. Each decision is made against the ledger and commits with it, so a replica
// with an old picture of the source cannot take a key back, or delete what it has not yet heard of.
package reconcile

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
	"k8s.io/client-go/util/workqueue"

	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/mailbox"
	"github.com/farhub-io/farhub/pkg/wire"
)

const (
	// workers bounds the nodes in progress. Changes that come meanwhile gather into one pass.
	workers = 256
	// auditEvery bounds how long a change in the store goes unnoticed if its notice is lost.
	auditEvery = 5 * time.Second
	// passTimeout frees a worker from a Load that hangs.
	passTimeout = time.Minute
)

// Config describes one source.
type Config struct {
	// Owner marks the source's keys in the ledger, and so must never change. Use letters, digits and '-'. A source
	// takes over a key that is deleted or was sent directly, and leaves alone one that another source holds.
	Owner  string
	Source Source
	// Metrics may be nil.
	Metrics prometheus.Registerer
}

// Reconciler keeps nodes up to date with one source. It is safe for concurrent use.
type Reconciler struct {
	owner    string
	source   Source
	store    *mailbox.Store
	log      *slog.Logger
	replicas replicas
	changes  gatherer
	queue    workqueue.TypedRateLimitingInterface[string]
	warnings rate.Sometimes

	sent     *prometheus.CounterVec
	failures prometheus.Counter

	mu sync.Mutex
	// known has every node in the store.
	known map[string]seen
}

// New returns a Reconciler that does nothing until Run. Close it in any case.
func New(store *mailbox.Store, cfg Config) *Reconciler {
	waiting := &line{}
	r := &Reconciler{
		owner: cfg.Owner, source: cfg.Source, store: store, log: store.Conn().Log.With("source", cfg.Owner),
		replicas: replicas{conn: store.Conn(), role: "reconcile-" + cfg.Owner, id: wire.NewID()},
		queue:    waiting.queue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](10*time.Millisecond, 30*time.Second)),
		warnings: rate.Sometimes{First: 10, Interval: time.Second},
		known:    map[string]seen{},
		changes:  gatherer{wake: make(chan struct{}, 1)},
	}
	metrics := promauto.With(prometheus.WrapRegistererWith(prometheus.Labels{"source": cfg.Owner}, cfg.Metrics))
	r.sent = metrics.NewCounterVec(prometheus.CounterOpts{
		Name: "farhub_reconcile_sent_total", Help: "State queued to bring nodes up to date with a source.",
	}, []string{"operation"})
	r.failures = metrics.NewCounter(prometheus.CounterOpts{
		Name: "farhub_reconcile_failures_total", Help: "Attempts that left a node short of its desired state, and will be repeated.",
	})
	metrics.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "farhub_reconcile_queued_nodes", Help: "Nodes waiting to be compared with a source.",
	}, func() float64 { return float64(r.queue.Len()) })
	metrics.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "farhub_reconcile_lag_seconds", Help: "How long the first of those nodes has waited.",
	}, func() float64 { return waiting.lag().Seconds() })
	return r
}

// Close frees what New made. Call it after Run has returned.
func (r *Reconciler) Close() { r.queue.ShutDown() }

// Owns reports whether a node is this replica's at the moment. Any other name can be given, to share out other work.
func (r *Reconciler) Owns(node string) bool { return r.replicas.owns(node) }

// Changed says that what a node should hold may have changed. It does not block.
func (r *Reconciler) Changed(node string) {
	if r.Owns(node) {
		r.changes.add(node)
	}
}

// ChangedAll is Changed for every node that the source or the store knows.
func (r *Reconciler) ChangedAll() {
	r.mu.Lock()
	nodes := slices.Collect(maps.Keys(r.known))
	r.mu.Unlock()
	for _, node := range slices.Concat(r.source.Nodes(), nodes) {
		r.Changed(node)
	}
}

// Run works until ctx ends, and then returns nil. It may be called once.
func (r *Reconciler) Run(ctx context.Context) error {
	notices, err := r.store.Conn().NC.Subscribe(broker.NoticeSubject, r.onNotice)
	if err != nil {
		return fmt.Errorf("subscribe to notices: %w", err)
	}
	var wg sync.WaitGroup
	for range workers {
		wg.Go(func() {
			for r.next(ctx) {
			}
		})
	}
	wg.Go(func() { r.changes.run(ctx, r.queue.Add) })
	var cursor mailbox.Cursor
	wg.Go(func() { r.every(ctx, auditEvery, func() error { return r.audit(ctx, &cursor) }) })
	r.every(ctx, beat, func() error {
		changed, err := r.replicas.renew(ctx)
		if changed {
			r.ChangedAll()
		}
		return err
	})
	_ = notices.Unsubscribe()
	r.replicas.leave(ctx)
	r.queue.ShutDown()
	wg.Wait()
	return nil
}

func (r *Reconciler) every(ctx context.Context, period time.Duration, do func() error) {
	for ok := true; ok; ok = broker.Sleep(ctx, period) {
		if err := do(); err != nil && ctx.Err() == nil {
			r.warnings.Do(func() { r.log.Warn("cannot reach the store; trying again", "error", err) })
		}
	}
}

func (r *Reconciler) next(ctx context.Context) bool {
	node, stopped := r.queue.Get()
	if stopped {
		return false
	}
	defer r.queue.Done(node)
	p, err := r.reconcile(ctx, node)
	if ctx.Err() != nil {
		return false
	}
	if err != nil {
		r.failures.Inc()
		r.warnings.Do(func() { r.log.Warn("node is not up to date; trying again", "node", node, "error", err) })
	}
	if err != nil || p.waiting || len(p.loads) > 0 {
		r.queue.AddRateLimited(node)
	} else {
		r.queue.Forget(node)
	}
	if p != nil && p.later > 0 {
		r.queue.AddAfter(node, p.later)
	}
	return true
}

// reconcile returns the last pass that counted, which is nil only with an error.
func (r *Reconciler) reconcile(ctx context.Context, node string) (*pass, error) {
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	p, err := r.commit(ctx, node, true)
	if err != nil {
		return nil, err
	}
	if len(p.loads) == 0 {
		return p, p.refused
	}
	var loads errgroup.Group
	loads.SetLimit(16)
	for _, load := range p.loads {
		loads.Go(func() error { return load(ctx) })
	}
	loadErr := loads.Wait()
	if p, err = r.commit(ctx, node, false); err != nil {
		return nil, err
	}
	if len(p.loads) == 0 {
		loadErr = nil // What could not be had is no longer wanted.
	}
	return p, errors.Join(loadErr, p.refused)
}

// commit makes one pass. With whole set it changes nothing if a body is missing, so that items keep their order.
func (r *Reconciler) commit(ctx context.Context, node string, whole bool) (*pass, error) {
	var p *pass
	root, err := r.store.Update(ctx, node, func(tx *mailbox.Tx) error {
		p = &pass{owner: r.owner, replica: r.replicas.id, owned: r.Owns(node), tx: tx}
		if err := p.run(r.source); err != nil || !whole || len(p.loads) == 0 {
			return err
		}
		return mailbox.ErrNotYet
	})
	if errors.Is(err, mailbox.ErrNotYet) {
		return p, nil
	}
	if err != nil {
		return nil, err
	}
	for _, operation := range p.sent {
		r.sent.WithLabelValues(operation).Inc()
	}
	if p.owned && root.Rev > 0 {
		r.remember(root, p.waiting)
	}
	return p, nil
}
