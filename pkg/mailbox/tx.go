package mailbox

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/farhub-io/farhub/pkg/bodies"
	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/ledger"
)

// ErrMoved means that a page was reclaimed after the Root that refers to it was read. Read the Root again.
var ErrMoved = errors.New("the queue has moved on")

// ErrNotYet is for a change to return if it has decided nothing and will be made again. Any other that writes nothing
// costs a second read, to be sure that it saw the newest Root.
var ErrNotYet = errors.New("the change is not ready")

// Tx changes one node's Root. The embedded Root shows the changes so far; change it only through the Tx's methods.
type Tx struct {
	*Root
	// Now is the time of the attempt.
	Now time.Time

	ctx   context.Context
	store *Store
	place broker.Place

	dirty   bool
	unsure  bool // an earlier attempt may have been stored
	backlog *Backlog
	book    *ledger.Book
	noted   bool              // book has changes
	writes  map[string][]byte // new pages, by subject
	frees   []string          // pages that the new root does not refer to
	bodies  []*bodies.Body
	failed  error // a read went wrong, so nothing that this attempt decided counts
}

func (s *Store) begin(ctx context.Context, base *Root) *Tx {
	return &Tx{Root: base.clone(), Now: time.Now(), ctx: ctx, store: s, place: s.conn.Place(base.Node)}
}

// try runs change, and undoes it if it fails.
func (tx *Tx) try(change func(*Tx) error) error {
	if tx.sealLedger() != nil {
		return tx.failed
	}
	saved := *tx
	saved.Root, saved.writes, saved.backlog, saved.book = tx.clone(), maps.Clone(tx.writes), nil, nil
	err := change(tx)
	if err != nil {
		saved.failed = tx.failed
		*tx = saved
	}
	return err
}

// Touch makes the Tx write even if it changed nothing, which fails every write that is based on an older Root.
func (tx *Tx) Touch() { tx.dirty = true }

// seal finishes the Root and its new pages.
func (tx *Tx) seal() error {
	size := 0
	for _, s := range tx.tail {
		size += len(s.data)
	}
	for size > tailBytes && len(tx.tail) > 0 {
		ref, page, rest := paginate(tx.tail)
		ref.id = tx.addPage(queuePrefix(tx.place), page)
		tx.pages, tx.tail = append(tx.pages, ref), rest
	}
	return tx.sealLedger()
}

func (tx *Tx) sealLedger() error {
	if !tx.noted {
		return nil
	}
	head, err := tx.book.Head(tx.Now)
	if err != nil {
		return tx.fail(err)
	}
	tx.ledger, tx.noted = head, false
	return nil
}

func (tx *Tx) fail(err error) error {
	if tx.failed == nil {
		tx.failed = err
	}
	return err
}

func queuePrefix(p broker.Place) string           { return p.Queue + broker.LivePage + "." }
func pageSubject(prefix string, id uint64) string { return prefix + strconv.FormatUint(id, 36) }

// ParsePageID reads the last token of a page's subject.
func ParsePageID(token string) uint64 {
	id, _ := strconv.ParseUint(token, 36, 64)
	return id
}

func (tx *Tx) addPage(prefix string, data []byte) uint64 {
	id := rand.Uint64N(1<<56-1) + 1
	if tx.writes == nil {
		tx.writes = map[string][]byte{}
	}
	tx.writes[pageSubject(prefix, id)] = data
	return id
}

func (tx *Tx) freePage(prefix string, id uint64) {
	if subject := pageSubject(prefix, id); tx.writes[subject] != nil {
		delete(tx.writes, subject)
	} else {
		tx.frees = append(tx.frees, subject)
	}
}

func (tx *Tx) loadPage(prefix string, id uint64) ([]byte, error) {
	subject := pageSubject(prefix, id)
	if data := tx.writes[subject]; data != nil {
		return data, nil
	}
	data, err := tx.store.page(tx.ctx, tx.place, subject)
	if err != nil {
		return nil, tx.fail(err)
	}
	return data, nil
}

// Each calls visit with the entries above after, in order, until it returns false.
func (tx *Tx) Each(after uint64, visit func(*Entry) bool) error {
	for {
		var page []byte
		var err error
		if id := tx.NextPage(after); id != 0 {
			if page, err = tx.loadPage(queuePrefix(tx.place), id); err != nil {
				return err
			}
		}
		entries, err := tx.Entries(after, page)
		if err != nil || len(entries) == 0 {
			return err
		}
		if slices.ContainsFunc(entries, func(e *Entry) bool { return !visit(e) }) {
			return nil
		}
		after = entries[len(entries)-1].Envelope.Meta.Seq
	}
}

// ledgerPages lets a ledger.Book keep its pages in the Tx.
type ledgerPages struct{ tx *Tx }

func (p ledgerPages) Load(id uint64) ([]byte, error) { return p.tx.loadPage(p.tx.place.Ledger, id) }
func (p ledgerPages) Add(data []byte) uint64         { return p.tx.addPage(p.tx.place.Ledger, data) }
func (p ledgerPages) Free(id uint64)                 { p.tx.freePage(p.tx.place.Ledger, id) }

func (tx *Tx) openBook() (*ledger.Book, error) {
	if tx.book == nil {
		book, err := ledger.Open(tx.ledger, ledgerPages{tx})
		if err != nil {
			return nil, err
		}
		tx.book = book
	}
	return tx.book, nil
}

// Lookup returns the ledger's record of a key.
func (tx *Tx) Lookup(key string) (ledger.Record, bool, error) {
	book, err := tx.openBook()
	if err != nil {
		return ledger.Record{}, false, err
	}
	return book.Get(key)
}

// Ledger returns every record of the ledger, by key.
func (tx *Tx) Ledger() (map[string]ledger.Record, error) {
	book, err := tx.openBook()
	if err != nil {
		return nil, err
	}
	return book.All()
}

// Note writes a record to the ledger as it is, with no version check and no entry. It is for what reaches a node in a
// reply. Fill and At are set for the caller.
func (tx *Tx) Note(r ledger.Record) error {
	book, err := tx.openBook()
	if err != nil {
		return err
	}
	r.Fill, r.At = tx.Fill, tx.Now
	if err := book.Set(r); err != nil {
		return err
	}
	tx.noted, tx.dirty = true, true
	return nil
}

// Holds reports whether the node has a record's version or is going to get it, as far as the store knows.
func (r *Root) Holds(record ledger.Record) bool {
	if record.Fill != r.Fill {
		// Only what was still queued at the refill is sure to arrive, and that cannot be told once it has ended.
		return record.Seq != 0 && r.Outcome(record.Seq) == Pending
	}
	return record.Seq == 0 || r.Outcome(record.Seq) != Dropped
}

// Refill declares that the node may have lost what it held, so that its sources send everything again.
func (tx *Tx) Refill() { tx.Fill++; tx.dirty = true }
