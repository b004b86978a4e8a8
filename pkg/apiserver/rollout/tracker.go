package rollout

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"

	v1 "github.com/farhub-io/farhub/pkg/apis/v1"
	"github.com/farhub-io/farhub/pkg/apiserver/store"
	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/ledger"
	"github.com/farhub-io/farhub/pkg/mailbox"
	"github.com/farhub-io/farhub/pkg/presence"
)

// Tracker keeps the status of every Rollout. One should run at a time, though
// a second does no harm. It is not safe for concurrent use.
type Tracker struct {
	source *Source
	cursor mailbox.Cursor
	nodes  map[string]*holdings

	// What the last step saw.
	plan   *plan
	at     time.Time
	took   time.Duration
	moving bool
}

// holdings is a node's root, and the ledger records read from it so far.
type holdings struct {
	root    *mailbox.Root
	records map[string]ledger.Record
}

// NewTracker returns a Tracker of the source's Rollouts.
func NewTracker(source *Source) *Tracker {
	return &Tracker{source: source, nodes: map[string]*holdings{}}
}

// Step brings the statuses up to date. Call it often: it rests by itself,
// briefly while something is in flight, so as not to slow what it counts.
func (k *Tracker) Step(ctx context.Context) error {
	p := k.source.plan.Load()
	if len(p.targets) == 0 {
		*k = *NewTracker(k.source)
		return nil
	}
	rest := broker.Pace(k.took)
	if p != k.plan || k.moving {
		rest = min(4*k.took, time.Second/2)
	}
	if time.Since(k.at) < rest {
		return nil
	}
	defer func(began time.Time) { k.at, k.took = time.Now(), time.Since(began) }(time.Now())
	k.plan, k.moving = p, false
	roots, err := k.source.mail.Changed(ctx, &k.cursor, nil)
	for _, root := range roots {
		// The ledger changes only when an entry is added, or the node deleted.
		if h := k.nodes[root.Node]; h != nil && h.root.Last == root.Last && h.root.Identity.Barred == root.Identity.Barred {
			h.root = root
		} else {
			k.nodes[root.Node] = &holdings{root, map[string]ledger.Record{}}
		}
	}
	if err != nil {
		return err
	}
	hubs, err := presence.LiveHubs(ctx, k.source.mail.Conn())
	if err != nil {
		return err
	}
	for _, t := range p.targets {
		err = errors.Join(err, k.track(ctx, t, hubs))
	}
	return err
}

func (k *Tracker) track(ctx context.Context, t *target, hubs presence.Hubs) error {
	standings := make([]standing, len(t.nodes))
	for i, node := range t.nodes {
		var err error
		if standings[i], err = k.standing(ctx, t, k.nodes[node], hubs); err != nil {
			return err
		}
	}
	next := t.advance(standings)
	k.moving = k.moving || next.Status.Pending > 0 && !next.Spec.Paused
	if equality.Semantic.DeepEqual(next.Status, t.Status) {
		return nil
	}
	// Every write stores the body again, so mere counts wait for longer the larger that is.
	if next.Status.Phase == t.Status.Phase && next.Status.Wave == t.Status.Wave && next.Status.ObservedGeneration == t.Status.ObservedGeneration &&
		k.source.rollouts.Age(t.Name) < time.Second/4+time.Duration(len(t.Spec.Body.Bytes()))*time.Second>>18 {
		return nil
	}
	_, err := k.source.rollouts.Edit(ctx, t.Rollout, func(r *v1.Rollout) {
		if r.ResourceVersion == t.ResourceVersion { // otherwise the next plan judges anew
			r.Status, r.Spec.Paused, r.Generation = next.Status, next.Spec.Paused, next.Generation
		}
	})
	return store.IgnoreRace(err)
}

func (k *Tracker) standing(ctx context.Context, t *target, h *holdings, hubs presence.Hubs) (standing, error) {
	if h == nil {
		return offline, nil
	}
	r, err := k.record(ctx, h, t.Spec.Resource)
	switch outcome := h.root.Outcome(r.Seq); {
	case err != nil:
		return 0, err
	case r.Owner != "" && r.Owner != owner && !r.Deleted:
		return taken, nil
	case !t.recorded(r) || !h.root.Holds(r):
	case outcome != mailbox.Pending:
		return acked, nil
	case h.root.Trouble(r.Seq).Tries > 0:
		return failed, nil
	}
	if _, alive := hubs[h.root.Session.Hub]; alive && h.root.Session.Open {
		return pending, nil
	}
	return offline, nil
}

func (k *Tracker) record(ctx context.Context, h *holdings, key string) (ledger.Record, error) {
	r, known := h.records[key]
	if known {
		return r, nil
	}
	r, err := k.source.mail.Record(ctx, h.root, key)
	if err == nil {
		h.records[key] = r
	}
	return r, err
}
