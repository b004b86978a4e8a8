package mailbox

import (
	"context"

	"github.com/farhub-io/farhub/pkg/wire"
)

// Summary is a Root without its entries and its ledger.
type Summary struct {
	Name     string   `json:"name"`
	Rev      uint64   `json:"rev"`
	Accepted uint64   `json:"accepted"`
	Session  Session  `json:"session"`
	Identity Identity `json:"identity"`
	Fill     uint64   `json:"fill"`
	Backlog  Backlog  `json:"backlog"`
	// Stuck counts pending entries that have had a failed try, and StuckOn is the reason for the latest.
	Stuck   int     `json:"stuck"`
	StuckOn string  `json:"stuckOn,omitempty"`
	Refusal Refusal `json:"lastRefusal,omitzero"`
	Totals  Totals  `json:"-"`
}

// Summary sums the Root up.
func (r *Root) Summary() Summary {
	s := Summary{
		Name: r.Node, Rev: r.Rev, Accepted: r.Last, Session: r.Session, Identity: r.Identity, Fill: r.Fill,
		Backlog: r.Backlog(), Refusal: r.Refusal, Totals: r.Totals,
	}
	for _, t := range r.troubles {
		if r.Outcome(t.Seq) == Pending {
			s.Stuck, s.StuckOn = s.Stuck+1, t.Reason
		}
	}
	return s
}

// Exists is false for a name that nothing is known of, and for a deleted node that nothing has been sent to since.
func (s *Summary) Exists() bool {
	if s.Identity.Barred == wire.ReasonDeleted {
		return s.Backlog.Pending > 0
	}
	return s.Accepted > 0 || s.Session.Epoch > 0 || s.Identity.Taken
}

// Census is a Summary of every node, kept up to date by reading only what changed. It is not safe for concurrent use.
type Census struct {
	// Nodes includes those for which Exists is false.
	Nodes map[string]*Summary

	store  *Store
	cursor Cursor
}

// Census returns an empty Census.
func (s *Store) Census() *Census { return &Census{store: s, Nodes: map[string]*Summary{}} }

// Refresh catches up with every write finished before the call, and returns the nodes that changed.
func (c *Census) Refresh(ctx context.Context) ([]*Summary, error) {
	roots, err := c.store.Changed(ctx, &c.cursor, nil)
	var changed []*Summary
	for _, root := range roots {
		if old := c.Nodes[root.Node]; old == nil || old.Rev < root.Rev {
			c.Nodes[root.Node] = new(root.Summary())
			changed = append(changed, c.Nodes[root.Node])
		}
	}
	return changed, err
}
