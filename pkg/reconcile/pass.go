package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/farhub-io/farhub/pkg/ledger"
	"github.com/farhub-io/farhub/pkg/mailbox"
	"github.com/farhub-io/farhub/pkg/wire"
)

// A pass is one attempt to bring a node's ledger to its desired state, inside one transaction.
type pass struct {
	owner, replica string
	// owned is false on a replica that is here only to follow up its own replies.
	owned bool

	tx      *mailbox.Tx
	held    map[string]ledger.Record
	state   State
	replies map[string]ledger.Record // those that are due, by the key that they are about
	behind  bool

	sent    []string // operations
	loads   []func(context.Context) error
	waiting bool          // on an ack, or on this replica catching up
	later   time.Duration // until the next reply is due, or 0
	refused error
}

// run returns an error only if the transaction must not count.
func (p *pass) run(source Source) (err error) {
	if p.tx.Identity.Barred == wire.ReasonDeleted {
		return nil
	}
	if p.held, err = p.tx.Ledger(); err != nil {
		return err
	}
	if p.findReplies(); !p.owned && len(p.replies) == 0 {
		return nil
	}
	p.state = source.Desired(p.tx.Node, p.held)
	deletes := p.unwanted()
	p.behind = slices.ContainsFunc(p.state.Items, p.outdated) || slices.ContainsFunc(deletes, p.outdatedDelete)

	// Deletes go first, to make room on the node; but what others used goes last, once they have gone.
	for _, d := range deletes {
		if !d.Derived {
			err = cmp.Or(err, p.remove(d))
		}
	}
	for _, it := range p.state.Items {
		err = cmp.Or(err, p.send(it))
	}
	for _, d := range deletes {
		if d.Derived {
			err = cmp.Or(err, p.remove(d))
		}
	}
	return err
}

// ours returns the record of a key, if this source wrote it.
func (p *pass) ours(key string) (ledger.Record, bool) {
	r, ok := p.held[key]
	return r, ok && r.Owner == p.owner
}

// unwanted makes the deletes for what the node may hold and should not.
func (p *pass) unwanted() (deletes []Item) {
	wanted := make(map[string]bool, len(p.state.Items))
	for _, it := range p.state.Items {
		wanted[it.Key] = true
	}
	for key, r := range p.held {
		if r.Owner == p.owner && !wanted[key] && (!r.Deleted || p.tx.Outcome(r.Seq) == mailbox.Dropped) {
			deletes = append(deletes, p.deleteOf(r))
			wanted[key] = true
			if reply, ok := p.replies[key]; ok && reply.Tag != r.Tag { // It needs a delete of its own, after this one.
				p.waiting = true
				delete(p.replies, key)
			}
		}
	}
	for key, reply := range p.replies {
		if !wanted[key] {
			reply.Key = key
			deletes = append(deletes, p.deleteOf(reply))
		}
	}
	slices.SortFunc(deletes, func(a, b Item) int { return cmp.Compare(a.Key, b.Key) })
	return deletes
}

func (p *pass) deleteOf(r ledger.Record) Item {
	d := p.state.Delete(r)
	d.Key, d.Tag, d.Route.Operation = r.Key, r.Tag, wire.OpDelete
	return d
}

// outdated reports whether the ledger shows that another replica knows more of an item that is not derived.
func (p *pass) outdated(it Item) bool {
	r, ok := p.ours(it.Key)
	return ok && !it.Hold && !it.Derived && (r.Version > it.Version || r.Deleted && r.Version == it.Version)
}

func (p *pass) outdatedDelete(d Item) bool {
	r, ok := p.ours(d.Key)
	return ok && !d.Derived && !r.Deleted && r.Version > d.Version
}

func (p *pass) remove(d Item) error {
	r, ours := p.ours(d.Key)
	reply, replied := p.replies[d.Key]
	switch {
	case !p.owned && !replied:
		return nil
	case !ours && r.Owner != "" && !r.Deleted: // Another source has the key now.
		return p.settle(d.Key)
	case d.Derived && p.behind, ours && !r.Deleted && r.Version > d.Version, reply.Version > d.Version:
		p.waiting = true
		return nil
	}
	if ours {
		d.Version = max(d.Version, r.Version)
	}
	if ok, err := p.put(d); !ok {
		return err
	}
	return p.settle(d.Key)
}

func (p *pass) send(it Item) error {
	r, ours := p.ours(it.Key)
	reply, replied := p.replies[it.Key]
	switch {
	case !p.owned && !replied:
		return nil
	case it.Hold, !ours && r.Owner != "" && !r.Deleted:
		return nil
	case p.behind, ours && r.Version > it.Version, reply.Version > it.Version:
		// Behind, even an item that the ledger has no quarrel with may be one that has come and gone.
		p.waiting = true
		return nil
	}
	live := ours && !r.Deleted
	replaced := live && r.Tag != it.Tag
	held := live && r.Fill == p.tx.Fill && p.tx.Holds(r)
	crossed := replied && (reply.Version != it.Version || reply.Tag != it.Tag)
	switch {
	case held && !replaced && !crossed && r.Version == it.Version:
		return p.settle(it.Key)
	case it.After != "" && !p.acked(it.After):
		p.waiting = true
		return nil
	case it.Body == nil:
		p.loads = append(p.loads, it.Load)
		return nil
	}

	if replaced && !it.InPlace {
		// At the old version, so that a new one that is refused for now is not shut out for good.
		d := p.deleteOf(r)
		d.Version = r.Version
		if ok, err := p.put(d); !ok {
			return err
		}
	}
	if it.Route.Operation == "" {
		if it.Route.Operation = wire.OpInsert; held && !replaced {
			it.Route.Operation = wire.OpUpdate // The store keeps it an insert while one is pending.
		}
	}
	if ok, err := p.put(it); !ok {
		return err
	}
	return p.settle(it.Key)
}

func (p *pass) acked(key string) bool {
	r, ok := p.ours(key)
	return ok && !r.Deleted && r.Fill == p.tx.Fill && p.tx.Holds(r) && (r.Seq == 0 || p.tx.Outcome(r.Seq) != mailbox.Pending)
}

// put enqueues an item. One that is refused does not keep the others back.
func (p *pass) put(it Item) (ok bool, err error) {
	if r, found := p.held[it.Key]; found && r.Owner != p.owner {
		// Its versions are another's, and say nothing of ours.
		r.Version, r.Owner = 0, p.owner
		if err := p.tx.Note(r); err != nil {
			return false, err
		}
	}
	body, err := it.Body()
	if err == nil {
		it.Route.Resource = cmp.Or(it.Route.Resource, it.Key)
		_, err = p.tx.Put(&mailbox.Item{Owner: p.owner, Tag: it.Tag, Repeat: true, Body: body, Envelope: &wire.Envelope{
			Header: wire.Header{ResourceVersion: strconv.FormatUint(it.Version, 10)},
			Route:  it.Route, Meta: wire.Meta{Key: it.Key}, Body: body.Bytes(),
		}})
	}
	if err != nil {
		if errors.Is(err, mailbox.ErrMoved) {
			return false, err
		}
		p.refused = cmp.Or(p.refused, fmt.Errorf("%s: %w", it.Key, err))
		return false, nil
	}
	p.sent = append(p.sent, it.Route.Operation)
	p.held[it.Key], _, err = p.tx.Lookup(it.Key)
	return err == nil, err
}
