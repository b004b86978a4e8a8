package ledger

import (
	"errors"
	"fmt"
	"testing"
	"time"
)

type memory struct {
	pages map[uint64][]byte
	next  uint64
}

func (m *memory) Load(id uint64) ([]byte, error) {
	if page, ok := m.pages[id]; ok {
		return page, nil
	}
	return nil, errors.New("no such page")
}

func (m *memory) Add(data []byte) uint64 { m.next++; m.pages[m.next] = data; return m.next }
func (m *memory) Free(id uint64)         { delete(m.pages, id) }

func TestTheHeadStaysSmallAndOldDeletesGo(t *testing.T) {
	const keys = 5000
	store, now := &memory{pages: map[uint64][]byte{}}, time.UnixMilli(1)
	var head []byte
	var book *Book
	set := func(record func(i int) Record) {
		for from := 0; from < keys; from += 100 {
			var err error
			book, err = Open(head, store)
			for i := from; i < from+100 && err == nil; i++ {
				err = book.Set(record(i))
			}
			if err == nil {
				head, err = book.Head(now)
			}
			if err != nil || len(head) > 1024 || len(store.pages) > len(book.PageIDs()) {
				t.Fatalf("a head of %d bytes with %d pages stored: %v", len(head), len(store.pages), err)
			}
		}
	}
	expect := func(records int) {
		t.Helper()
		if all, err := book.All(); err != nil || len(all) != records || book.Len() != keys {
			t.Fatalf("%d records and %d keys, want %d and %d: %v", len(all), book.Len(), records, keys, err)
		}
	}
	live := func(i int) Record { return Record{Key: fmt.Sprint("live", i), At: now} }
	set(func(i int) Record { return Record{Key: fmt.Sprint("gone", i), Deleted: true, At: now} })
	now = now.Add(KeepDeletes)
	set(live)
	expect(2 * keys)
	now = now.Add(time.Second)
	set(live)
	expect(keys)
}

func FuzzOpen(f *testing.F) {
	f.Add([]byte("\x01\x01\x01\x01\x01\x00"), []byte("\x01\x01\x01k\x02\x00\x03\x00\x00\x00\x00\x01"))
	f.Fuzz(func(t *testing.T, head, page []byte) {
		book, err := Open(head, &memory{pages: map[uint64][]byte{1: page}, next: 1})
		if err != nil || book.Set(Record{Key: "new", Version: 7}) != nil {
			return
		}
		if r, found, err := book.Get("new"); err != nil || !found || r.Version != 7 {
			t.Fatalf("%+v, %v", r, err)
		}
	})
}
