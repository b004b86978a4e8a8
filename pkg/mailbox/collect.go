package mailbox

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/wire"
)

// collectors bounds the nodes that housekeeping works on at once.
const collectors = 16

// Expire ends the expired messages of the nodes in the Census.
func (c *Census) Expire(ctx context.Context, now time.Time) error {
	var g errgroup.Group
	g.SetLimit(collectors)
	for name, node := range c.Nodes {
		if at := node.Backlog.expires; !at.IsZero() && !at.After(now) {
			g.Go(func() error { _, err := c.store.Update(ctx, name, (*Tx).Expire); return err })
		}
	}
	return g.Wait()
}

// Spare removes from ids the bodies that some entry refers to. It sees every entry accepted before the call.
func (c *Census) Spare(ctx context.Context, ids map[string]bool) error {
	if _, err := c.Refresh(ctx); err != nil {
		return err
	}
	var g errgroup.Group
	var mu sync.Mutex
	g.SetLimit(collectors)
	for name, node := range c.Nodes {
		if !node.Backlog.shared {
			continue
		}
		g.Go(func() error {
			return c.store.View(ctx, name, func(tx *Tx) error {
				tx.pages = slices.DeleteFunc(tx.pages, func(p pageRef) bool { return !p.shared })
				return tx.Each(0, func(e *Entry) bool {
					mu.Lock()
					defer mu.Unlock()
					delete(ids, e.Shared.ID)
					return true
				})
			})
		})
	}
	return g.Wait()
}

// CollectPages removes the pages that a crash or a lost race left behind, and returns how many there were.
//
// A page is written for one compare-and-set, on a root older than the page. So once the root is newer than the page
// and does not refer to it, nothing ever will.
func (s *Store) CollectPages(ctx context.Context) (removed uint64, err error) {
	for _, shard := range s.conn.Shards {
		byNode := map[string]map[string]bool{}
		for _, filter := range []string{"q.*.*.*." + broker.LivePage + ".*", "l.*.*"} {
			state, err := shard.State(ctx, shard.Prefix+filter)
			if err != nil {
				return removed, err
			}
			for subject := range state.Subjects {
				node := broker.NodeOf(subject)
				if byNode[node] == nil {
					byNode[node] = map[string]bool{}
				}
				byNode[node][subject] = true
			}
		}
		for node, subjects := range byNode {
			if wire.CheckNode(node) != nil {
				continue
			}
			n, err := s.collect(ctx, shard, node, subjects)
			if removed += n; err != nil {
				return removed, err
			}
		}
	}
	return removed, nil
}

func (s *Store) collect(ctx context.Context, shard *broker.Stream, node string, listed map[string]bool) (removed uint64, err error) {
	var unused []string
	root, err := s.Update(ctx, node, func(tx *Tx) error {
		book, err := tx.openBook()
		if err != nil {
			return err
		}
		used := map[string]bool{}
		for _, p := range tx.pages {
			used[pageSubject(queuePrefix(tx.place), p.id)] = true
		}
		for _, id := range book.PageIDs() {
			used[pageSubject(tx.place.Ledger, id)] = true
		}
		unused = unused[:0]
		for subject := range listed {
			if !used[subject] {
				unused = append(unused, subject)
				tx.Touch() // makes the root newer than every page that was listed
			}
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	for _, subject := range unused {
		n, err := shard.Purge(ctx, subject, root.Rev)
		if removed += n; err != nil {
			return removed, err
		}
	}
	return removed, nil
}
