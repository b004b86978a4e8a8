package mailbox

import (
	"errors"
	"fmt"
	"math/bits"
	"strconv"
	"time"

	"github.com/farhub-io/farhub/pkg/bodies"
	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/ledger"
	"github.com/farhub-io/farhub/pkg/wire"
)

// ErrQueueFull means that a node is at its quota.
var ErrQueueFull = errors.New("queue full")

// Quota bounds one node's queue, entries that are set aside included.
type Quota struct {
	// Entries is 100,000 if zero.
	Entries int
	// Bytes is 256 MiB if zero.
	Bytes int
}

// Cause is why a send was refused. The numbers are stored.
type Cause uint8

// The causes, and their number.
const (
	CauseStale Cause = iota
	CauseQueueFull
	CauseStoreFull
	CauseCount
)

func (c Cause) String() string { return [...]string{"stale_version", "queue_full", "store_full"}[c] }

// Item is a state or a message to enqueue.
type Item struct {
	// Envelope is state if Meta.Key is set. State with no resource version follows the ledger's: a delete takes that
	// version, and anything else the next. The envelope is not changed, and must not be until the send ends.
	Envelope *wire.Envelope
	// Body, if set, is bodies.New(Envelope.Body). Items that share it have a large body hashed and stored once.
	Body *bodies.Body
	// TTL is how long a message may wait. Zero is for ever.
	TTL time.Duration
	// Owner and Tag go in the ledger. See ledger.Record.
	Owner, Tag string
	// Repeat allows the version that the ledger has already.
	Repeat bool
}

// Check reports whether the item is well formed.
func (it *Item) Check() error {
	switch e := it.Envelope; {
	case it.TTL < 0:
		return fmt.Errorf("%w TTL %s: it is negative", wire.ErrInvalid, it.TTL)
	case it.TTL > 0 && e.Meta.Key != "":
		return fmt.Errorf("%w TTL: state does not expire; only a message can", wire.ErrInvalid)
	case len(it.Owner)+len(it.Tag) > wire.MaxField:
		return fmt.Errorf("%w owner and tag: over %d bytes", wire.ErrInvalid, wire.MaxField)
	}
	if _, err := it.Envelope.Version(); err != nil {
		return err
	}
	return it.Envelope.Check()
}

// Receipt identifies an accepted entry.
type Receipt struct {
	Node       string `json:"node"`
	ID         string `json:"id"`
	Seq        uint64 `json:"seq"`
	Generation string `json:"generation"`
	// Version is the state's, which the store may have chosen.
	Version uint64 `json:"version,omitempty"`
}

// Put enqueues an item, or changes nothing but the record of refusals. New state replaces its key's pending entry,
// with two exceptions that a kubelet needs: a pending delete stays ahead of an object with another Tag, and an update
// that replaces an insert is an insert.
func (tx *Tx) Put(it *Item) (Receipt, error) {
	receipt, err := tx.put(it)
	for cause, sentinel := range [...]error{CauseStale: ledger.ErrStale, CauseQueueFull: ErrQueueFull, CauseStoreFull: broker.ErrStoreFull} {
		if err != nil && errors.Is(err, sentinel) {
			tx.Totals.Refused[cause]++
			tx.Refuse(err.Error())
		}
	}
	return receipt, err
}

func (tx *Tx) put(it *Item) (Receipt, error) {
	if err := it.Check(); err != nil {
		return Receipt{}, err
	}
	e := *it.Envelope
	e.Stamp()
	receipt := Receipt{Node: tx.Node, ID: e.Header.ID, Seq: tx.Last + 1, Generation: tx.store.conn.Install.Generation}

	var record ledger.Record
	var replaces uint64
	if e.Meta.Key != "" {
		var err error
		if record, replaces, err = tx.admit(it, &e); err != nil {
			return Receipt{}, err
		}
		if receipt.Version = record.Version; record.Seq != receipt.Seq {
			receipt.Seq = record.Seq // our own earlier attempt
			return receipt, nil
		}
	}

	s := slot{seq: receipt.Seq, accepted: tx.Now}
	if it.TTL > 0 {
		s.expires = tx.Now.Add(it.TTL)
	}
	if err := tx.makeRoom(len(e.Body), replaces); err != nil {
		return Receipt{}, err
	}
	if err := tx.pack(&s, it, &e); err != nil {
		return Receipt{}, err
	}
	if e.Meta.Key != "" {
		if err := tx.Note(record); err != nil {
			return Receipt{}, err
		}
		tx.End(replaces, Superseded)
	}
	tx.tail, tx.Last, tx.dirty = append(tx.tail, s), s.seq, true
	tx.backlog.Pending++
	tx.backlog.Bytes += s.weight()
	return receipt, nil
}

// admit checks state against the ledger. It completes e, and returns its record and the entry that it replaces, or 0.
func (tx *Tx) admit(it *Item, e *wire.Envelope) (next ledger.Record, replaces uint64, err error) {
	old, found, err := tx.Lookup(e.Meta.Key)
	if err != nil {
		return next, 0, err
	}
	next = ledger.Record{Key: e.Meta.Key, Deleted: e.Route.Operation == wire.OpDelete, Seq: tx.Last + 1, Owner: it.Owner, Tag: it.Tag}
	versioned := e.Header.ResourceVersion != ""
	if next.Version, _ = e.Version(); !versioned {
		if next.Version = old.Version; !next.Deleted {
			next.Version++
		}
		e.Header.ResourceVersion = strconv.FormatUint(next.Version, 10)
	}
	if found {
		if tx.unsure && versioned && !it.Repeat && old.Seq != 0 && old.Version == next.Version && old.Deleted == next.Deleted {
			return old, 0, nil
		}
		if err := old.Admit(next, it.Repeat || !versioned); err != nil {
			return next, 0, err
		}
	}
	if (!found || old.Deleted) && !next.Deleted && tx.book.Len() >= ledger.MaxKeys {
		return next, 0, fmt.Errorf("%w: node %s has %d keys, which is the limit", ErrQueueFull, tx.Node, ledger.MaxKeys)
	}
	if found && tx.Outcome(old.Seq) == Pending && (!old.Deleted || old.Tag == next.Tag) {
		if replaces = old.Seq; old.Insert && e.Route.Operation == wire.OpUpdate {
			e.Route.Operation = wire.OpInsert
		}
	}
	next.Insert = e.Route.Operation == wire.OpInsert
	return next, replaces, nil
}

// makeRoom checks the node's quota and the store's size for a body of n bytes.
func (tx *Tx) makeRoom(n int, replaces uint64) error {
	if tx.backlog == nil {
		tx.backlog = new(tx.Backlog())
	}
	quota := tx.store.quota
	fits := func() bool {
		entries, bytes := tx.backlog.Pending+tx.backlog.SetAside, tx.backlog.Bytes
		if replaces != 0 {
			entries, bytes = entries-1, bytes-tx.refund(replaces)
		}
		return entries < quota.Entries && bytes+n <= quota.Bytes
	}
	if !fits() && !tx.backlog.expires.IsZero() && !tx.backlog.expires.After(tx.Now) {
		if err := tx.Expire(); err != nil {
			return err
		}
		tx.backlog = new(tx.Backlog())
	}
	if b := tx.backlog; !fits() {
		return fmt.Errorf("%w: node %s has %d pending and %d set aside, in %d bytes; the quota is %d entries and %d bytes",
			ErrQueueFull, tx.Node, b.Pending, b.SetAside, b.Bytes, quota.Entries, quota.Bytes)
	}
	err := tx.store.conn.Shards[tx.place.Shard].Reserve(tx.ctx, min(n, SharedBytes)+128)
	if err != nil && !errors.Is(err, broker.ErrStoreFull) {
		return tx.fail(err)
	}
	return err
}

// refund is how much of the quota's bytes ending one entry gives back.
func (tx *Tx) refund(seq uint64) int {
	page, tail := tx.locate(seq)
	if tail >= 0 {
		return tx.tail[tail].weight()
	} else if page >= 0 && bits.OnesCount64(tx.pages[page].live) == 1 {
		return tx.pages[page].weight
	}
	return 0
}

// pack fills in the slot's data, leaving a large body to be stored apart.
func (tx *Tx) pack(s *slot, it *Item, e *wire.Envelope) error {
	if len(e.Body) < SharedBytes {
		s.data = packEntry(e, "")
		return nil
	}
	if it.Body == nil {
		it.Body = bodies.New(e.Body)
	}
	if err := it.Body.Reserve(tx.ctx, tx.store.conn, time.Now().Add(keepMargin)); err != nil {
		return err
	}
	tx.bodies = append(tx.bodies, it.Body)
	s.shared, s.data = len(e.Body), packEntry(e, it.Body.Ref().ID)
	return nil
}
