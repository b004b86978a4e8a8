package reconcile

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/farhub-io/farhub/pkg/mailbox"
	"github.com/farhub-io/farhub/pkg/wire"
)

// seen is a node's root at the end of our last pass, or zero if we have made none.
type seen struct {
	rev uint64
	basis
	waiting bool
}

// basis is the part of a root that a pass depends on, unless it waits for an ack.
type basis struct {
	ledger, fill, dropped uint64
	deleted               bool
}

func basisOf(root *mailbox.Root) basis {
	return basis{root.LedgerSum(), root.Fill, root.Totals.Ended[mailbox.Dropped], root.Identity.Barred == wire.ReasonDeleted}
}

func (r *Reconciler) remember(root *mailbox.Root, waiting bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.known[root.Node] = seen{root.Rev, basisOf(root), waiting}
}

// onNotice refills a node at once. A plain reconnect needs nothing: its queue is waiting for it.
func (r *Reconciler) onNotice(msg *nats.Msg) {
	var node mailbox.Summary
	if json.Unmarshal(msg.Data, &node) != nil {
		return
	}
	r.mu.Lock()
	last := r.known[node.Name]
	r.mu.Unlock()
	if last.rev == 0 && r.wants(node.Name) || last.fill != node.Fill || last.deleted {
		r.Changed(node.Name)
	}
}

// wants reports whether a node that holds nothing should be sent anything. Many never are, and then need no pass.
func (r *Reconciler) wants(node string) bool {
	return slices.ContainsFunc(r.source.Desired(node, nil).Items, func(it Item) bool { return !it.Hold })
}

// audit looks again at every node that someone else has changed in a way that matters.
func (r *Reconciler) audit(ctx context.Context, cursor *mailbox.Cursor) error {
	roots, err := r.store.Changed(ctx, cursor, nil)
	blank := basisOf(&mailbox.Root{})
	for _, root := range roots {
		r.mu.Lock()
		last := r.known[root.Node]
		r.known[root.Node] = last
		r.mu.Unlock()
		switch {
		case last.rev >= root.Rev, last.rev == 0 && basisOf(root) == blank && !r.wants(root.Node):
		case last.rev == 0, last.waiting, last.basis != basisOf(root):
			r.Changed(root.Node)
		}
	}
	return err
}
