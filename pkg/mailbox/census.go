package mailbox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/farhub-io/farhub/pkg/broker"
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

// Cursor is how far a reader has got in each shard. The zero value is the start.
type Cursor struct{ after []uint64 }

// Changed returns the roots that have changed since the cursor, and moves it past every write finished before the
// call. It looks at the given nodes, or with a nil list at all of them. If some shards fail, it returns what the
// others had, and the error.
func (s *Store) Changed(ctx context.Context, cursor *Cursor, nodes func() []string) ([]*Root, error) {
	shards := s.conn.Shards
	if cursor.after == nil {
		cursor.after = make([]uint64, len(shards))
	}
	// Ask the leaders before listing nodes, so that one added later has read its own root later too.
	barriers, errs := make([]uint64, len(shards)), make([]error, len(shards))
	eachShard := func(do func(i int)) {
		var g errgroup.Group
		for i := range shards {
			g.Go(func() error { do(i); return nil })
		}
		_ = g.Wait()
	}
	eachShard(func(i int) {
		var state broker.State
		state, errs[i] = shards[i].State(ctx, "")
		barriers[i] = max(state.LastSeq, cursor.after[i])
	})
	if slices.Equal(barriers, cursor.after) {
		return nil, errors.Join(errs...)
	}

	filters := make([][]string, len(shards))
	if nodes == nil {
		for i, shard := range shards {
			filters[i] = []string{shard.Prefix + "q.*.*.*." + broker.LiveRoot}
		}
	} else {
		for _, node := range nodes() {
			place := s.conn.Place(node)
			filters[place.Shard] = append(filters[place.Shard], place.Queue+broker.LiveRoot)
		}
	}
	found := make([][]*Root, len(shards))
	eachShard(func(i int) {
		if barriers[i] == cursor.after[i] {
			return
		}
		if found[i], errs[i] = s.scan(ctx, shards[i], filters[i], cursor.after[i], barriers[i]); errs[i] == nil {
			cursor.after[i] = barriers[i]
		}
	})
	return slices.Concat(found...), errors.Join(errs...)
}

// scan reads roots from a replica that has reached barrier. A wildcard that matches too many is split.
func (s *Store) scan(ctx context.Context, shard *broker.Stream, filters []string, after, barrier uint64) (roots []*Root, err error) {
	for part := range slices.Chunk(filters, broker.ScanLimit-1) {
		found, err := s.scanOnce(ctx, shard, part, after, barrier)
		if errors.Is(err, broker.ErrTooMany) {
			found, err = s.scanSplit(ctx, shard, part[0], after, barrier)
		}
		if roots = append(roots, found...); err != nil {
			return roots, err
		}
	}
	return roots, nil
}

// scanSplit goes through the groups of a wildcard, or through the names in it if it is one group.
func (s *Store) scanSplit(ctx context.Context, shard *broker.Stream, filter string, after, barrier uint64) (roots []*Root, err error) {
	if strings.Count(filter, "*") == 1 {
		state, err := shard.State(ctx, filter)
		if err != nil {
			return nil, err
		}
		return s.scan(ctx, shard, slices.Collect(maps.Keys(state.Subjects)), after, barrier)
	}
	for i := 0; i < broker.Fanout && err == nil; i++ {
		var found []*Root
		found, err = s.scan(ctx, shard, []string{strings.Replace(filter, "*", strconv.Itoa(i), 1)}, after, barrier)
		roots = append(roots, found...)
	}
	return roots, err
}

func (s *Store) scanOnce(ctx context.Context, shard *broker.Stream, filters []string, after, barrier uint64) ([]*Root, error) {
	for start := time.Now(); ; {
		records, upTo, err := shard.Scan(ctx, append(slices.Clip(filters), shard.Anchor()), after)
		switch {
		case err != nil:
			return nil, err
		case upTo >= barrier:
			return s.decodeRoots(records), nil
		case time.Since(start) > broker.RetryBudget || !broker.Sleep(ctx, 5*time.Millisecond):
			return nil, fmt.Errorf("%w: a replica of %s stays behind its leader", broker.ErrUnavailable, shard.Name)
		}
	}
}

// decodeRoots leaves out what is corrupt, so that one bad record does not hide every node.
func (s *Store) decodeRoots(records []broker.Record) []*Root {
	roots := make([]*Root, 0, len(records))
	for _, r := range records {
		if node := broker.NodeOf(r.Subject); wire.CheckNode(node) != nil {
			continue
		} else if root, err := DecodeRoot(node, r.Seq, r.Data); err != nil {
			s.conn.Log.Warn("skipped a record", "error", err)
		} else {
			roots = append(roots, root)
		}
	}
	return roots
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
