package rollout

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	v1 "github.com/farhub-io/farhub/pkg/apis/v1"
	"github.com/farhub-io/farhub/pkg/apiserver/revlog"
	"github.com/farhub-io/farhub/pkg/apiserver/store"
	"github.com/farhub-io/farhub/pkg/bodies"
	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/ledger"
	"github.com/farhub-io/farhub/pkg/mailbox"
	"github.com/farhub-io/farhub/pkg/reconcile"
)

// usedKey is written before anything is sent for a Rollout. Until then there is
// nothing to send or take back, and the reconciler's audits are spared.
const usedKey = "rollouts-used"

// Source follows the Rollouts and the nodes' labels for the reconciler.
type Source struct {
	rollouts   store.Table[*v1.Rollout]
	nodes      store.Table[*v1.EdgeNode]
	mail       *mailbox.Store
	reconciler *reconcile.Reconciler
	plan       atomic.Pointer[plan]
}

// NewSource returns a Source that does nothing until Run. metrics may be nil.
func NewSource(rollouts store.Table[*v1.Rollout], nodes store.Table[*v1.EdgeNode], mail *mailbox.Store, metrics prometheus.Registerer) *Source {
	s := &Source{rollouts: rollouts, nodes: nodes, mail: mail}
	s.plan.Store(&plan{})
	s.reconciler = reconcile.New(mail, reconcile.Config{Owner: owner, Source: s, Metrics: metrics})
	return s
}

// Close frees what NewSource made. Call it after Run has returned.
func (s *Source) Close() { s.reconciler.Close() }

// Nodes implements reconcile.Source.
func (s *Source) Nodes() []string { return slices.Collect(maps.Keys(s.plan.Load().byNode)) }

// Desired implements reconcile.Source. A change goes out under the plan's
// revision, which orders the decisions of all replicas.
func (s *Source) Desired(node string, held map[string]ledger.Record) reconcile.State {
	p := s.plan.Load()
	state := reconcile.State{Delete: func(r ledger.Record) reconcile.Item {
		return reconcile.Item{Version: p.rev, Route: routeOf(r.Tag), Body: just(bodies.New(nil))}
	}}
	for _, t := range p.byNode[node] {
		item := reconcile.Item{
			Key: t.Spec.Resource, Version: p.rev, Tag: t.tag, InPlace: true, Hold: !t.released(node),
			Route: routeOf(t.tag), Body: just(t.body),
		}
		if r := held[item.Key]; t.recorded(r) {
			item.Version, item.Hold = r.Version, false // a wiped node is refilled even during a pause
		}
		state.Items = append(state.Items, item)
	}
	return state
}

// recorded reports whether a ledger record is of this version.
func (c *content) recorded(r ledger.Record) bool {
	return r.Owner == owner && r.Tag == c.tag && !r.Deleted
}

func just(body *bodies.Body) func() (*bodies.Body, error) {
	return func() (*bodies.Body, error) { return body, nil }
}

// Run works until ctx ends.
func (s *Source) Run(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	log := s.mail.Conn().Log
	start := sync.OnceFunc(func() {
		wg.Go(func() {
			if err := s.reconciler.Run(ctx); err != nil {
				log.Error("Rollouts are not being sent", "error", err)
			}
		})
	})
	// The pause gathers a burst of changes into one plan.
	for pause := time.Duration(0); broker.Sleep(ctx, pause); {
		began := time.Now()
		used, err := s.replan(ctx)
		pause = max(10*time.Millisecond, 4*time.Since(began))
		if used {
			start()
		}
		if err == nil {
			err = s.awaitChange(ctx, used)
		}
		if err != nil && ctx.Err() == nil {
			log.Warn("cannot read the Rollouts; trying again", "error", err)
			pause = time.Second
		}
	}
}

// replan reports whether there has ever been a Rollout.
func (s *Source) replan(ctx context.Context) (used bool, err error) {
	log := s.rollouts.Log
	_, rev := log.Bounds()
	rollouts, err := s.rollouts.At(ctx, rev)
	if err != nil {
		return false, err
	}
	var nodes []*v1.EdgeNode
	if used = log.Get(usedKey) != nil; len(rollouts) > 0 {
		if nodes, err = s.nodes.At(ctx, rev); err != nil {
			return false, err
		}
		if !used {
			if _, err := log.Put(ctx, usedKey, nil, nil, 0); err != nil && !errors.Is(err, revlog.ErrConflict) {
				return false, err
			}
		}
	}
	last := s.plan.Load()
	next := newPlan(rev, rollouts, nodes, last)
	s.plan.Store(next)
	next.differs(last, s.reconciler.Changed)
	return used || len(rollouts) > 0, nil
}

// awaitChange returns when the plan may be out of date.
func (s *Source) awaitChange(ctx context.Context, used bool) error {
	changes, err := s.rollouts.Log.Watch(s.plan.Load().rev)
	if err != nil {
		return err
	}
	for c, err := range changes.All(ctx) {
		if err != nil {
			return err
		}
		if was, is, err := s.rollouts.Sides(ctx, c); err != nil || was != is {
			return err
		}
		if !used {
			continue
		}
		was, is, err := s.nodes.Sides(ctx, c)
		if err != nil || was != is && (was == nil || is == nil || !maps.Equal(was.Labels, is.Labels)) {
			return err
		}
	}
	return nil
}
