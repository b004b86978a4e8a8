package mailbox

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/farhub-io/farhub/pkg/bodies"
	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/wire"
)

// Snapshot is everything that one Root refers to.
type Snapshot struct {
	// Records are the pages and then the root, as they are stored.
	Records []broker.Record
	// Bodies are those stored apart, by entry.
	Bodies map[uint64]bodies.Ref
	// Entries counts the queue.
	Entries int
}

// Snapshot copies a node as it was at one moment, starting from a Root that is at hand. Writers carry on meanwhile.
// Pages never change, so when one has been reclaimed it takes a newer Root and reads only the pages that it lacks.
func (s *Store) Snapshot(ctx context.Context, root *Root) (*Snapshot, error) {
	have := map[string][]byte{}
	for start := time.Now(); ; {
		snapshot, err := s.begin(ctx, root).snapshot(have)
		if !errors.Is(err, ErrMoved) {
			return snapshot, err
		} else if time.Since(start) > broker.RetryBudget {
			return nil, fmt.Errorf("%w: other writers kept changing node %s", broker.ErrUnavailable, root.Node)
		}
		s.askToYield(root.Node, minYield)
		missedAt := root.Rev
		if root, err = s.Root(ctx, root.Node); err != nil {
			return nil, err
		} else if root.Rev == missedAt {
			return nil, errPageLost
		}
	}
}

func (tx *Tx) snapshot(have map[string][]byte) (*Snapshot, error) {
	book, err := tx.openBook()
	if err != nil {
		return nil, err
	}
	var subjects []string
	for _, id := range book.PageIDs() {
		if id != 0 {
			subjects = append(subjects, pageSubject(tx.place.Ledger, id))
		}
	}
	for _, p := range tx.pages {
		subjects = append(subjects, pageSubject(queuePrefix(tx.place), p.id))
	}

	// One failure does not stop the other reads, whose pages the next attempt will want.
	var g errgroup.Group
	var mu sync.Mutex
	g.SetLimit(64)
	for _, subject := range subjects {
		mu.Lock()
		_, done := have[subject]
		mu.Unlock()
		if done {
			continue
		}
		g.Go(func() error {
			page, err := tx.store.page(tx.ctx, tx.place, subject)
			if err == nil {
				mu.Lock()
				defer mu.Unlock()
				have[subject] = page
			}
			return err
		})
	}
	if err := g.Wait(); err != nil {
		return nil, err
	}

	snapshot := &Snapshot{Bodies: map[uint64]bodies.Ref{}}
	for _, subject := range subjects {
		snapshot.Records = append(snapshot.Records, broker.Record{Subject: subject, Data: have[subject]})
	}
	snapshot.Records = append(snapshot.Records, broker.Record{Subject: tx.place.Queue + broker.LiveRoot, Data: tx.encode()})
	tx.writes = have // so that Each reads nothing again; this Tx is never stored
	return snapshot, tx.Each(0, func(e *Entry) bool {
		if snapshot.Entries++; e.Shared.ID != "" {
			snapshot.Bodies[e.Envelope.Meta.Seq] = e.Shared
		}
		return true
	})
}

// Restored fits a node from a backup to a world that has moved on: it is not connected, and nothing is known of what it
// holds. State that a source had queued may be older than that, so it gives way to what the source sends next.
func (tx *Tx) Restored() error {
	records, err := tx.Ledger()
	if err != nil {
		return err
	}
	for _, r := range records {
		if r.Owner != "" && !r.Deleted {
			tx.End(r.Seq, Superseded)
		}
	}
	tx.Release(tx.Session.Epoch, wire.ReasonStore)
	tx.Refill()
	return nil
}
