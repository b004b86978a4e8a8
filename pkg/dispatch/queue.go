package dispatch

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/farhub-io/farhub/pkg/mailbox"
	"github.com/farhub-io/farhub/pkg/presence"
	"github.com/farhub-io/farhub/pkg/wire"
)

// Queue says why a node has not got something. It holds no bodies, since they may be secrets.
type Queue struct {
	Node Node `json:"node"`
	// Why is one sentence on the node as a whole.
	Why string `json:"why"`
	// Ended counts the node's entries by how they ended, and Refused its sends by cause.
	Ended   map[string]uint64 `json:"ended"`
	Refused map[string]uint64 `json:"refused"`
	// Entries is the start of the queue.
	Entries []QueueEntry `json:"entries"`
}

// QueueEntry is a state or message that has not ended.
type QueueEntry struct {
	Seq       uint64    `json:"seq"`
	ID        string    `json:"id"`
	Kind      wire.Kind `json:"kind"`
	Key       string    `json:"key,omitempty"`
	Version   string    `json:"version,omitempty"`
	Operation string    `json:"operation"`
	Resource  string    `json:"resource"`
	Size      int       `json:"size"`
	Accepted  time.Time `json:"accepted"`
	Expires   time.Time `json:"expires,omitzero"`
	// Status is waiting, stuck (tried and not acked) or set_aside.
	Status string `json:"status"`
	Tries  int    `json:"tries"`
	Why    string `json:"why"`
}

// Queue returns a node's status and up to limit of its entries.
func (c *Client) Queue(ctx context.Context, node string, limit int) (*Queue, error) {
	q := &Queue{Ended: map[string]uint64{}, Refused: map[string]uint64{}}
	err := c.store.View(ctx, node, func(tx *mailbox.Tx) error {
		hubs, err := presence.LiveHubs(ctx, c.conn)
		if err != nil {
			return err
		}
		q.Node, q.Entries = hubs.Judge(new(tx.Summary())), []QueueEntry{}
		return tx.Each(0, func(e *mailbox.Entry) bool {
			if len(q.Entries) < limit {
				q.Entries = append(q.Entries, describe(e, tx.Trouble(e.Envelope.Meta.Seq), q.Node.Online))
			}
			return len(q.Entries) < limit
		})
	})
	if err != nil {
		return nil, err
	}
	for outcome, n := range q.Node.Totals.Ended {
		if n > 0 {
			q.Ended[Outcome(outcome).String()] = n
		}
	}
	for cause, n := range q.Node.Totals.Refused {
		if n > 0 {
			q.Refused[mailbox.Cause(cause).String()] = n
		}
	}
	q.Why = Why(&q.Node)
	return q, nil
}

func describe(e *mailbox.Entry, trouble mailbox.Trouble, online bool) QueueEntry {
	env := &e.Envelope
	entry := QueueEntry{
		Seq: env.Meta.Seq, ID: env.Header.ID, Kind: env.Meta.Kind, Key: env.Meta.Key, Version: env.Header.ResourceVersion,
		Operation: env.Route.Operation, Resource: env.Route.Resource, Size: e.Size(), Accepted: e.Accepted, Expires: e.Expires,
		Status: "waiting", Tries: trouble.Tries, Why: trouble.Reason,
	}
	switch {
	case e.Aside:
		entry.Status = SetAside.String()
	case trouble.Tries > 0:
		entry.Status = "stuck"
	case online:
		entry.Why = "in flight, or behind earlier entries"
	default:
		entry.Why = "the node is offline"
	}
	return entry
}

// Why explains a node's backlog in a sentence.
func Why(n *Node) string {
	switch s, b := n.Session, n.Backlog; {
	case n.Identity.Barred != "":
		return fmt.Sprintf("The node is kept out (%s). It must enrol again with a token from `dispatcher token create --node %s`.", n.Identity.Barred, n.Name)
	case !n.Exists():
		return "Nothing is known of this name: no node has connected under it, and nothing has been sent to it."
	case s.Epoch == 0:
		return "No node has ever connected under this name. Check its spelling, and the edge's log."
	case n.Conflict:
		return "Two edges are using this name and keep displacing each other. Stop one of them."
	case !n.Online && !n.Identity.NotAfter.IsZero() && time.Now().After(n.Identity.NotAfter):
		return fmt.Sprintf("The node is offline and its certificate has expired. It must enrol again with a token from `dispatcher token create --node %s`.", n.Name)
	case !n.Online:
		return fmt.Sprintf("The node is offline (%s). It gets what is pending when it reconnects.", s.Reason)
	case n.Stuck > 0:
		return fmt.Sprintf("The node is online but has not acked %d of its entries, which are being retried: %q.", n.Stuck, n.StuckOn)
	case b.SetAside > 0:
		return fmt.Sprintf("The node failed %d messages too often, and they are set aside. See `dispatcher queue %s --retry`.", b.SetAside, n.Name)
	case b.Pending > 0:
		return fmt.Sprintf("The node is online and working through %d entries.", b.Pending)
	}
	return "The node is online and nothing is pending."
}

// Retry sends entries again at once, with their tries forgotten. With no seqs it takes all that are set aside.
// It returns how many there were.
func (c *Client) Retry(ctx context.Context, node string, seqs ...uint64) (int, error) {
	return c.changeEntries(ctx, node, seqs, func(tx *mailbox.Tx) int { return tx.Retry(seqs...) })
}

// Drop ends entries without delivering them.
func (c *Client) Drop(ctx context.Context, node string, seqs ...uint64) (int, error) {
	return c.changeEntries(ctx, node, seqs, func(tx *mailbox.Tx) int {
		for _, seq := range seqs {
			tx.End(seq, Dropped)
		}
		return len(seqs)
	})
}

func (c *Client) changeEntries(ctx context.Context, node string, seqs []uint64, change func(*mailbox.Tx) int) (int, error) {
	var n atomic.Int64 // the change may outlive a cancelled call
	err := c.update(ctx, node, func(tx *mailbox.Tx) error {
		for _, seq := range seqs {
			if outcome := tx.Outcome(seq); seq > tx.Last || outcome != Pending && outcome != SetAside {
				return fmt.Errorf("entry %d in the queue of %s: %w", seq, node, ErrNotFound)
			}
		}
		n.Store(int64(change(tx)))
		return nil
	})
	return int(n.Load()), err
}
