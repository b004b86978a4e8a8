package reconcile

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/farhub-io/farhub/pkg/ledger"
	"github.com/farhub-io/farhub/pkg/mailbox"
	"github.com/farhub-io/farhub/pkg/wire"
)

// A reply bypasses the queue, so it can land after a newer version or a delete of the same key, and undo it. It can
// also be lost. So it never counts as a delivery. It leaves a mark in the ledger, and once the reply must have landed,
// the key is sent again unless the reply had what the node should hold.
//
// A mark is a record under the key with markPrefix. Its Owner is the source's, then a space, then the ID of the replica
// that follows it up.
const (
	markPrefix = "\x00reply "
	// landing is the time allowed for a reply to be written to the node's connection and stored there.
	landing = time.Second
	// abandoned is when a mark's replica is taken for dead. Two clocks are compared for it, hence the margin.
	abandoned = 8 * time.Second
)

// ErrOvertaken means that the node has been sent something newer than a reply.
var ErrOvertaken = errors.New("the node has been sent a newer version")

// Reply is a value that reaches a node in the answer to a request, and that the node keeps.
type Reply struct {
	Key, Tag string
	Version  uint64
}

// Replying records a reply, and must succeed before that is sent. Call written once it is on the node's connection, or
// cannot be. Any replica may do this.
func (r *Reconciler) Replying(ctx context.Context, node string, reply Reply) (written func(context.Context), err error) {
	at, err := r.mark(ctx, node, reply, true)
	if err == nil && late(at) { // After a pause, the check is old too.
		at, err = r.mark(ctx, node, reply, true)
	}
	if err != nil {
		return nil, err
	}
	r.queue.AddAfter(node, landing)
	return func(ctx context.Context) {
		if !late(at) {
			return
		}
		if _, err := r.mark(ctx, node, reply, false); err != nil {
			r.log.Warn("could not record a late reply; `dispatcher resync` repairs the node", "node", node, "key", reply.Key, "error", err)
		}
		r.queue.AddAfter(node, landing)
	}, nil
}

// late reports whether a mark may be followed up before its reply lands.
func late(marked time.Time) bool { return time.Since(marked) > landing/2 }

func (r *Reconciler) mark(ctx context.Context, node string, reply Reply, check bool) (time.Time, error) {
	var at time.Time
	_, err := r.store.Update(ctx, node, func(tx *mailbox.Tx) error {
		sent, found, err := tx.Lookup(reply.Key)
		switch {
		case err != nil:
			return err
		case tx.Identity.Barred == wire.ReasonDeleted:
			return fmt.Errorf("node %s has been deleted", node)
		case check && found && sent.Owner == r.owner && sent.Version > reply.Version:
			return fmt.Errorf("%w of %s: %d, and the reply has %d", ErrOvertaken, reply.Key, sent.Version, reply.Version)
		}
		mark := ledger.Record{Key: markPrefix + reply.Key, Owner: r.owner + " " + r.replicas.id, Tag: reply.Tag, Version: reply.Version}
		earlier, found, err := tx.Lookup(mark.Key)
		if err != nil {
			return err
		}
		if found && !earlier.Deleted { // Either reply may be the one that the node keeps.
			if mark.Version = min(mark.Version, earlier.Version); earlier.Tag != mark.Tag {
				mark.Version = 0
			}
		}
		at = tx.Now
		return tx.Note(mark)
	})
	if err != nil {
		return time.Time{}, err
	}
	return at, nil
}

// Repeat has a key's value or its delete sent again, if it has been sent before. Any replica may call this.
func (r *Reconciler) Repeat(ctx context.Context, node, key string) error {
	_, err := r.store.Update(ctx, node, func(tx *mailbox.Tx) error {
		sent, found, err := tx.Lookup(key)
		if err != nil || !found || sent.Owner != r.owner {
			return err
		}
		if mark, found, err := tx.Lookup(markPrefix + key); err != nil {
			return err
		} else if found && !mark.Deleted { // A reply may be under way; keep its place.
			mark.Version = 0
			return tx.Note(mark)
		}
		return tx.Note(ledger.Record{Key: markPrefix + key, Owner: r.owner + " ", Tag: sent.Tag})
	})
	r.queue.Add(node)
	return err
}

// findReplies collects the marks that are due.
func (p *pass) findReplies() {
	for _, mark := range p.held {
		key, isMark := strings.CutPrefix(mark.Key, markPrefix)
		if !isMark || mark.Deleted {
			continue
		}
		replica, ours := strings.CutPrefix(mark.Owner, p.owner+" ")
		var wait time.Duration
		switch {
		case !ours:
			continue
		case replica == p.replica:
			wait = mark.At.Add(landing).Sub(p.tx.Now)
		case replica == "": // a Repeat
		case p.owned:
			wait = mark.At.Add(abandoned).Sub(p.tx.Now)
		default:
			continue
		}
		if wait > 0 {
			if p.later == 0 || wait < p.later {
				p.later = wait
			}
			continue
		}
		if p.replies == nil {
			p.replies = map[string]ledger.Record{}
		}
		p.replies[key] = mark
	}
}

// settle ends the mark of a key, if one is due.
func (p *pass) settle(key string) error {
	mark, ok := p.replies[key]
	if !ok {
		return nil
	}
	mark.Deleted = true
	return p.tx.Note(mark)
}
