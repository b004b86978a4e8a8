// Package ledger records, for one node, the highest version accepted under each key.
//
// A Book is a small head, which the caller stores, and immutable pages. Recent changes stay in the head; the rest is
// hashed into pages, so a change costs about the same however many keys there are. Storing the head commits the
// changes. The package does no I/O of its own.
package ledger

import (
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"time"

	"github.com/farhub-io/farhub/pkg/internal/binenc"
)

const (
	format = 1
	// KeepDeletes is how long, at least, a deleted key goes on refusing older versions.
	KeepDeletes = 7 * 24 * time.Hour
	// MaxKeys is how many keys one node may hold.
	MaxKeys = 100_000

	headKeys = 24
	pageKeys = 64
)

// ErrStale means that the ledger has the same or a higher version.
var ErrStale = errors.New("stale version")

// Record is what a node may hold under one key.
type Record struct {
	Key     string
	Version uint64
	Deleted bool
	// Seq is the queue entry that carries this version, or 0 if it went in a reply.
	Seq uint64
	// Owner names the source that keeps this key up to date. It is empty for state sent directly.
	Owner string
	// Tag tells apart objects that had the same key at different times.
	Tag string
	// Insert says that the entry went as an insert.
	Insert bool
	// Fill is the node's refill count when this was recorded. If the count has risen since, the node may not have it.
	Fill uint64
	At   time.Time
}

// Admit reports whether next may follow r. A delete may share the version that it deletes. Otherwise only a repeat,
// which the reconciler makes on purpose, may have an equal version.
func (r Record) Admit(next Record, repeat bool) error {
	if next.Version > r.Version || next.Version == r.Version && (repeat || next.Deleted && !r.Deleted) {
		return nil
	}
	return fmt.Errorf("%w: key %q is at version %d, and this is %d", ErrStale, r.Key, r.Version, next.Version)
}

// Pages stores a Book's pages.
type Pages interface {
	Load(id uint64) ([]byte, error)
	// Add returns the ID, never 0, under which data will be stored before the head is.
	Add(data []byte) uint64
	// Free says that the new head does not refer to a page.
	Free(id uint64)
}

// Book is a node's ledger, opened for one transaction.
type Book struct {
	store  Pages
	recent map[string]Record
	pages  []uint64 // by hash of the key; 0 is an empty page
	live   int      // keys that are not deleted
	total  int
	loaded map[int]map[string]Record
}

// Open reads a head. An empty one is an empty ledger.
func Open(head []byte, store Pages) (*Book, error) {
	b := &Book{store: store, recent: map[string]Record{}, loaded: map[int]map[string]Record{}}
	if len(head) == 0 {
		return b, nil
	}
	r := binenc.Open(head, format)
	b.live, b.total, b.pages = r.Int(), r.Int(), binenc.List(r, (*binenc.Reader).Uint)
	b.recent = readRecords(r)
	return b, r.Err()
}

// PageIDs lists the pages that the Book refers to, and may include 0.
func (b *Book) PageIDs() []uint64 { return b.pages }

// Len is the number of keys that are not deleted.
func (b *Book) Len() int { return b.live }

// Get looks a key up.
func (b *Book) Get(key string) (Record, bool, error) {
	if r, ok := b.recent[key]; ok || len(b.pages) == 0 {
		return r, ok, nil
	}
	page, err := b.page(b.index(key))
	r, ok := page[key]
	return r, ok, err
}

// Set records r, whatever the key held.
func (b *Book) Set(r Record) error {
	old, found, err := b.Get(r.Key)
	if err != nil {
		return err
	}
	if !found {
		b.total++
	} else if !old.Deleted {
		b.live--
	}
	if !r.Deleted {
		b.live++
	}
	b.recent[r.Key] = r
	return nil
}

// All returns every record by key.
func (b *Book) All() (map[string]Record, error) {
	all := make(map[string]Record, min(b.total, MaxKeys))
	for i := range b.pages {
		page, err := b.page(i)
		if err != nil {
			return nil, err
		}
		maps.Copy(all, page)
	}
	maps.Copy(all, b.recent)
	return all, nil
}

// Head returns the head to store, after moving records to pages if it has grown too large.
func (b *Book) Head(now time.Time) ([]byte, error) {
	if len(b.recent) > headKeys {
		if err := b.flush(now); err != nil {
			return nil, err
		}
	}
	w := binenc.Writer{format}
	w.Int(b.live)
	w.Int(b.total)
	binenc.PutList(&w, b.pages, func(id uint64, w *binenc.Writer) { w.Uint(id) })
	writeRecords(&w, b.recent)
	return w, nil
}

func (b *Book) flush(now time.Time) error {
	if b.total > len(b.pages)*pageKeys {
		all, err := b.All()
		if err != nil {
			return err
		}
		for i := range b.pages {
			b.free(i)
		}
		b.recent, b.pages = all, make([]uint64, 2*b.total/pageKeys+1)
		clear(b.loaded)
	}
	changed := map[int]map[string]Record{}
	for key, r := range b.recent {
		i := b.index(key)
		page, err := b.page(i)
		if err != nil {
			return err
		}
		page[key], changed[i] = r, page
	}
	for i, page := range changed {
		before := len(page)
		maps.DeleteFunc(page, func(_ string, r Record) bool { return r.Deleted && now.Sub(r.At) > KeepDeletes })
		b.total -= before - len(page)
		b.free(i)
		w := binenc.Writer{format}
		writeRecords(&w, page)
		b.pages[i] = b.store.Add(w)
	}
	clear(b.recent)
	return nil
}

func (b *Book) free(i int) {
	if b.pages[i] != 0 {
		b.store.Free(b.pages[i])
	}
}

func (b *Book) index(key string) int {
	return int(crc32.ChecksumIEEE([]byte(key))>>1) % len(b.pages)
}

func (b *Book) page(i int) (map[string]Record, error) {
	if page, ok := b.loaded[i]; ok {
		return page, nil
	}
	page := map[string]Record{}
	if id := b.pages[i]; id != 0 {
		data, err := b.store.Load(id)
		if err != nil {
			return nil, err
		}
		r := binenc.Open(data, format)
		if page = readRecords(r); r.Err() != nil {
			return nil, fmt.Errorf("ledger page: %w", r.Err())
		}
	}
	b.loaded[i] = page
	return page, nil
}

func writeRecords(w *binenc.Writer, records map[string]Record) {
	binenc.PutList(w, slices.Collect(maps.Values(records)), func(r Record, w *binenc.Writer) {
		w.Text(r.Key)
		w.Uint(r.Version)
		w.Bool(r.Deleted)
		w.Uint(r.Seq)
		w.Text(r.Owner)
		w.Text(r.Tag)
		w.Bool(r.Insert)
		w.Uint(r.Fill)
		w.Time(r.At)
	})
}

func readRecords(r *binenc.Reader) map[string]Record {
	records := map[string]Record{}
	for n := r.Len(); n > 0 && r.Err() == nil; n-- {
		rec := Record{
			Key: r.Text(), Version: r.Uint(), Deleted: r.Bool(), Seq: r.Uint(), Owner: r.Text(), Tag: r.Text(),
			Insert: r.Bool(), Fill: r.Uint(), At: r.Time(),
		}
		records[rec.Key] = rec
	}
	return records
}
