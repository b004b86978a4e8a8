package mailbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/farhub-io/farhub/pkg/broker"
)

// maxMarks is how many processes may write to a node while another waits to learn what became of its write.
const maxMarks = 8

// behindPause is the wait before asking again a leader whose answer was older than what is known.
const behindPause = 50 * time.Millisecond

// keepMargin makes it rare that a body needs a second upload after the commit.
const keepMargin = 5 * time.Second

var (
	errPageLost = errors.New("a page that the node's record refers to is not in the store; restore a backup, or delete the node")
	errBehind   = fmt.Errorf("%w: the node's record is older than it was a moment ago", broker.ErrUnavailable)
	errRecheck  = errors.New("decided on a root that may be old")
)

// commit applies ops to a node in one write, and reports to each. It returns the Root that it wrote, or nil.
func (s *Store) commit(node string, base *Root, ops []*op) *Root {
	live := make([]*op, 0, len(ops))
	for _, o := range ops {
		if err := context.Cause(o.ctx); err != nil {
			o.done(err)
			continue
		}
		if live = append(live, o); o.hint != nil && (base == nil || o.hint.Rev > base.Rev) {
			base = o.hint
		}
	}
	if len(live) == 0 {
		return nil
	}
	root, err := s.race(node, base, live)
	for _, o := range live {
		if err != nil {
			o.err = err
		}
		o.done(o.err)
	}
	return root
}

// race makes attempts until one is not overtaken by another writer.
func (s *Store) race(node string, base *Root, ops []*op) (_ *Root, err error) {
	var unsure, fromLeader bool
	var missedAt, newest uint64
	lost := 0
	defer func() {
		if lost >= yieldAfter {
			s.askToYield(node, 0)
		}
	}()
	for start, next := time.Now(), (*Root)(nil); ; base, next = next, nil {
		began := time.Now()
		if base == nil || fromLeader {
			read := s.RecentRoot
			if fromLeader {
				read = s.Root
			}
			if base, err = read(s.ctx, node); err != nil {
				return nil, err
			}
		}
		if base.Rev < newest {
			// Even a leader can be behind, for the seconds until it finds that it has been cut off.
			if time.Since(start) > broker.RetryBudget || fromLeader && !broker.Sleep(s.ctx, behindPause) {
				return nil, errBehind
			}
			fromLeader = true
			continue
		}
		newest = base.Rev
		tx := s.begin(s.ctx, base)
		tx.unsure = unsure
		for _, o := range ops {
			if tx.failed == nil {
				o.err = o.apply(tx)
			}
		}
		switch next, err = s.write(tx, base); {
		case err == nil, errors.Is(err, errRecheck) && (fromLeader || !slices.ContainsFunc(ops, decided)):
			return tx.Root, nil
		case errors.Is(err, errRecheck):
			fromLeader = true
		case errors.Is(err, ErrMoved) && fromLeader && missedAt == base.Rev:
			return nil, errPageLost
		case errors.Is(err, ErrMoved):
			fromLeader, missedAt = true, base.Rev
		case !errors.Is(err, broker.ErrConflict):
			return nil, err
		case time.Since(start) > broker.RetryBudget:
			return nil, fmt.Errorf("%w: other writers kept changing node %s", broker.ErrUnavailable, node)
		default:
			unsure = unsure || errors.Is(err, broker.ErrMaybeMine)
			if lost++; lost >= yieldAfter {
				fromLeader = true // the replica that we read from may be behind
				s.askToYield(node, 2*time.Since(began))
				broker.Sleep(s.ctx, rand.N(min(time.Duration(lost)*time.Millisecond, minYield/2)))
			}
		}
	}
}

func decided(o *op) bool { return !errors.Is(o.err, ErrNotYet) }

// write stores a Tx: its pages and bodies, and then the root on condition that it is still base. With a conflict it returns the
// root that got in first.
func (s *Store) write(tx *Tx, base *Root) (winner *Root, err error) {
	if tx.failed != nil {
		return nil, tx.failed
	} else if !tx.dirty {
		return nil, errRecheck
	} else if err := tx.seal(); err != nil {
		return nil, err
	}
	shard := s.conn.Shards[tx.place.Shard]
	if err := s.writeParts(shard, tx); err != nil {
		return nil, err
	}

	mine := mark{s.writer, s.commits.Add(1)}
	tx.marks = append(slices.DeleteFunc(tx.marks, func(m mark) bool { return m.writer == s.writer }), mine)
	tx.marks = tx.marks[max(0, len(tx.marks)-maxMarks):]
	switch rev, now, err := s.swap(shard, tx, base); {
	case err == nil:
		tx.Rev = rev
	case now == nil:
		return nil, err
	case slices.Contains(now.marks, mine):
		tx.Root = now
	case len(now.marks) < maxMarks || slices.Contains(base.marks, now.marks[0]): // our mark would still be there
		s.discard(shard, slices.Collect(maps.Keys(tx.writes)))
		return now, broker.ErrConflict
	default:
		return now, err // The pages are left to the collector, since a root may refer to them.
	}

	s.discard(shard, tx.frees)
	if tx.Session != base.Session || tx.Fill != base.Fill || tx.Identity != base.Identity {
		s.announce(tx.Root)
	}
	committed := time.Now()
	for _, body := range tx.bodies {
		if err := body.Keep(s.ctx, s.conn, committed); err != nil {
			return nil, fmt.Errorf("%w: the entry is stored, and its body may not be: %s", broker.ErrUnavailable, err.Error())
		}
	}
	return nil, nil
}

// writeParts stores what the new root is going to refer to, side by side so that the writes share syncs.
func (s *Store) writeParts(shard *broker.Stream, tx *Tx) error {
	if len(tx.writes)+len(tx.bodies) == 0 {
		return nil
	}
	var g errgroup.Group
	g.SetLimit(16)
	for _, body := range tx.bodies {
		g.Go(func() error { return body.Keep(s.ctx, s.conn, time.Now().Add(keepMargin)) })
	}
	for subject, page := range tx.writes {
		g.Go(func() error { _, err := shard.Put(s.ctx, subject, page); return err })
	}
	return g.Wait()
}

// swap stores the root. With a conflict it returns one that has replaced base, since only that shows whether the write
// happened, and that it will not land later.
func (s *Store) swap(shard *broker.Stream, tx *Tx, base *Root) (rev uint64, now *Root, err error) {
	var conflict error
	start, data, read := time.Now(), tx.encode(), s.RecentRoot
	for pause := time.Duration(0); broker.Sleep(s.ctx, pause); pause = min(2*pause+time.Millisecond/2, behindPause) {
		rev, err = shard.Swap(s.ctx, tx.place.Queue+broker.LiveRoot, data, base.Rev)
		switch {
		case err == nil, conflict == nil && !errors.Is(err, broker.ErrConflict):
			return rev, nil, err
		case conflict == nil, errors.Is(err, broker.ErrMaybeMine):
			conflict = err
		}
		if now, err = read(s.ctx, tx.Node); err != nil {
			return 0, nil, err
		} else if now.Rev > base.Rev {
			return 0, now, conflict
		} else if time.Since(start) > broker.RetryBudget {
			break
		}
		read = s.Root
	}
	return 0, nil, errBehind
}

// announce tells watchers at once. One that misses it finds out from its next Census.
func (s *Store) announce(root *Root) {
	if data, err := json.Marshal(root.Summary()); err == nil {
		_ = s.conn.NC.Publish(broker.NoticeSubject, data)
	}
}

type garbage struct {
	shard   *broker.Stream
	subject string
}

// discard removes pages in the background. What does not fit in the line is left to the collector.
func (s *Store) discard(shard *broker.Stream, subjects []string) {
	for _, subject := range subjects {
		select {
		case s.garbage <- garbage{shard, subject}:
		default:
		}
	}
}

func (s *Store) purge() {
	for g := range s.garbage {
		if s.ctx.Err() == nil {
			_, _ = g.shard.Purge(s.ctx, g.subject, 0) // the collector gets what this misses
		}
	}
}
