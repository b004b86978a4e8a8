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

// recordCost is about how many subjects NATS can look up in the time that it takes to send one record. So with few
// writes it is cheaper to read them all than to ask about each node.
const recordCost = 8

// Cursor is how far a reader has got in each shard. The zero value is the start.
type Cursor struct{ after []uint64 }

// Changed returns the roots that have changed since the cursor, and moves it past every write finished before the
// call. It looks at the given nodes, or with a nil list at all of them. A node may come twice, older first. If some
// shards fail, it returns what the others had, and the error.
func (s *Store) Changed(ctx context.Context, cursor *Cursor, nodes func() []string) ([]*Root, error) {
	shards := s.conn.Shards
	if cursor.after == nil {
		cursor.after = make([]uint64, len(shards))
	}
	// Ask the leaders before listing nodes, so that one added later has read its own root later too.
	barriers, subjects, errs := make([]uint64, len(shards)), make([]uint64, len(shards)), make([]error, len(shards))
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
		barriers[i], subjects[i] = max(state.LastSeq, cursor.after[i]), state.Msgs
	})
	if slices.Equal(barriers, cursor.after) {
		return nil, errors.Join(errs...)
	}

	filters := make([][]string, len(shards))
	if nodes != nil {
		for _, node := range nodes() {
			place := s.conn.Place(node)
			filters[place.Shard] = append(filters[place.Shard], place.Queue+broker.LiveRoot)
		}
	}
	found := make([][]*Root, len(shards))
	eachShard(func(i int) {
		after, barrier, every := cursor.after[i], barriers[i], shards[i].Prefix+"q.*.*.*."+broker.LiveRoot
		if nodes == nil {
			filters[i] = []string{every}
		} else {
			subjects[i] = uint64(len(filters[i]))
		}
		if barrier == after {
			return
		} else if (barrier-after)*recordCost > subjects[i] {
			if found[i], errs[i] = s.scan(ctx, shards[i], filters[i], after, barrier); errs[i] == nil {
				cursor.after[i] = barrier
			}
			return
		}
		var records []broker.Record
		if records, errs[i] = shards[i].Since(ctx, every, after, barrier); len(records) == 0 {
			return
		}
		// No further, since a deposed leader may be the one that said that there is no more.
		if cursor.after[i] = min(barrier, records[len(records)-1].Seq); nodes != nil {
			slices.Sort(filters[i])
			records = slices.DeleteFunc(records, func(r broker.Record) bool {
				_, wanted := slices.BinarySearch(filters[i], r.Subject)
				return !wanted
			})
		}
		found[i] = s.decodeRoots(records)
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
