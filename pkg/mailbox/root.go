// Package mailbox keeps what the store knows of each node: its queue, its ledger, how past entries ended, who holds
// its connection and which certificate it has.
//
// All of that hangs off one record, the node's Root, which is only ever replaced by compare-and-set. So checking a
// version, checking the quota, superseding and enqueuing are one atomic step, whichever processes race; and a Root read
// from a lagging replica is old but whole. A short queue is inside the Root. A long one, and a large ledger, spill into
// immutable pages that are written before the Root that refers to them.
//
// Changes to one node that arrive while a write is in flight go together in the next, so the cost per entry falls as
// load rises.
package mailbox

import (
	"fmt"
	"slices"
	"time"

	"github.com/farhub-io/farhub/pkg/internal/binenc"
)

// format is the version of roots and pages.
const format = 1

// Root is a node's record at one moment. It is immutable outside a Tx.
type Root struct {
	Node string
	// Rev rises with each change, within one store generation. It is 0 for a node that has no record.
	Rev uint64
	// Last is the sequence of the newest entry. Sequences start at 1 and have no gaps.
	Last     uint64
	Session  Session
	Identity Identity
	// Fill counts the times that the node was found, or declared, to have lost what it held.
	Fill uint64
	// Retries counts the times that an operator put entries back.
	Retries uint64
	Totals  Totals
	Refusal Refusal

	pages    []pageRef // the queue is these, then tail
	tail     []slot
	history  history
	troubles []Trouble
	ledger   []byte
	marks    []mark
}

// Totals count a node's entries over its whole life.
type Totals struct {
	Ended   [OutcomeCount]uint64 // by Outcome
	Refused [CauseCount]uint64   // by Cause
}

// Refusal is the last send, connection, event or request that was refused.
type Refusal struct {
	Reason string    `json:"reason"`
	At     time.Time `json:"at"`
}

// Trouble is the record of an entry's failed tries.
type Trouble struct {
	Seq    uint64
	Tries  int
	Reason string
}

// mark is a process's last commit to this root, by which it learns whether an unanswered write happened.
type mark struct{ writer, commit uint64 }

// Trouble returns an entry's failed tries, if it is one of the latest that had any.
func (r *Root) Trouble(seq uint64) Trouble {
	if i := slices.IndexFunc(r.troubles, func(t Trouble) bool { return t.Seq == seq }); i >= 0 {
		return r.troubles[i]
	}
	return Trouble{}
}

func (r *Root) clone() *Root {
	c := *r
	c.pages, c.tail, c.troubles, c.marks = slices.Clone(r.pages), slices.Clone(r.tail), slices.Clone(r.troubles), slices.Clone(r.marks)
	c.history.runs = slices.Clone(r.history.runs)
	return &c
}

func (r *Root) encode() []byte {
	size := 256 + len(r.ledger) + 32*len(r.pages)
	for _, s := range r.tail {
		size += len(s.data) + 24
	}
	w := append(make(binenc.Writer, 0, size), format)
	w.Uint(r.Last)
	r.Session.encode(&w)
	r.Identity.encode(&w)
	w.Uint(r.Fill)
	w.Uint(r.Retries)
	for _, n := range r.Totals.Ended {
		w.Uint(n)
	}
	for _, n := range r.Totals.Refused {
		w.Uint(n)
	}
	w.Text(r.Refusal.Reason)
	w.Time(r.Refusal.At)
	binenc.PutList(&w, r.pages, pageRef.encode)
	binenc.PutList(&w, r.tail, slot.encode)
	r.history.encode(&w)
	binenc.PutList(&w, r.troubles, func(t Trouble, w *binenc.Writer) { w.Uint(t.Seq); w.Int(t.Tries); w.Text(t.Reason) })
	w.Bytes(r.ledger)
	binenc.PutList(&w, r.marks, func(m mark, w *binenc.Writer) { w.Uint(m.writer); w.Uint(m.commit) })
	return w
}

// DecodeRoot reads a stored root. The result shares memory with data.
func DecodeRoot(node string, rev uint64, data []byte) (*Root, error) {
	r := binenc.Open(data, format)
	root := &Root{Node: node, Rev: rev, Last: r.Uint(), Session: decodeSession(r), Identity: decodeIdentity(r), Fill: r.Uint(), Retries: r.Uint()}
	for i := range root.Totals.Ended {
		root.Totals.Ended[i] = r.Uint()
	}
	for i := range root.Totals.Refused {
		root.Totals.Refused[i] = r.Uint()
	}
	root.Refusal = Refusal{Reason: r.Text(), At: r.Time()}
	root.pages, root.tail, root.history = binenc.List(r, decodePageRef), binenc.List(r, decodeSlot), decodeHistory(r)
	root.troubles = binenc.List(r, func(r *binenc.Reader) Trouble { return Trouble{r.Uint(), r.Int(), r.Text()} })
	root.ledger = r.Bytes()
	root.marks = binenc.List(r, func(r *binenc.Reader) mark { return mark{r.Uint(), r.Uint()} })
	if r.Err() != nil {
		return nil, fmt.Errorf("the record of node %s: %w", node, r.Err())
	}
	return root, nil
}
