package mailbox

import (
	"fmt"
	"time"

	"github.com/farhub-io/farhub/pkg/internal/binenc"
)

const (
	// tailBytes is how much of the queue stays in the root, where each change writes it again.
	tailBytes = 8 << 10
	// pageSpan is the sequences that one page may cover: a bit each.
	pageSpan = 64
	// pageBytes bounds a page's weight, and so what one entry that never ends can keep from being reclaimed.
	pageBytes = 128 << 10
	// SharedBytes is the size from which a body is stored apart.
	SharedBytes = 16 << 10
)

// pageRef is what the root knows of a page. Entries end by losing their bit; the page goes when none is left.
type pageRef struct {
	id          uint64
	first       uint64 // the sequence of bit 0
	live, aside uint64
	weight      int
	accepted    time.Time // of its first entry
	expires     time.Time // the earliest
	shared      bool      // some entry has its body stored apart
}

func (p pageRef) bit(seq uint64) uint64 {
	if seq < p.first {
		return 0
	}
	return 1 << (seq - p.first)
}

func (p pageRef) encode(w *binenc.Writer) {
	w.Uint(p.id)
	w.Uint(p.first)
	w.Uint(p.live)
	w.Uint(p.aside)
	w.Int(p.weight)
	w.Time(p.accepted)
	w.Time(p.expires)
	w.Bool(p.shared)
}

func decodePageRef(r *binenc.Reader) pageRef {
	return pageRef{
		id: r.Uint(), first: r.Uint(), live: r.Uint(), aside: r.Uint(), weight: r.Int(),
		accepted: r.Time(), expires: r.Time(), shared: r.Bool(),
	}
}

// slots returns the page's entries that have not ended.
func (p pageRef) slots(page []byte) ([]slot, error) {
	r := binenc.Open(page, format)
	all := binenc.List(r, decodeSlot)
	if r.Err() != nil {
		return nil, fmt.Errorf("queue page: %w", r.Err())
	}
	live := all[:0]
	for _, s := range all {
		if p.live&p.bit(s.seq) != 0 {
			s.aside = p.aside&p.bit(s.seq) != 0
			live = append(live, s)
		}
	}
	return live, nil
}

// paginate makes a page of the first of slots, and returns those that did not fit.
func paginate(slots []slot) (p pageRef, page []byte, rest []slot) {
	p = pageRef{first: slots[0].seq, accepted: slots[0].accepted}
	n, size := 0, 8
	for ; n < len(slots); n++ {
		s := slots[n]
		if n > 0 && (s.seq-p.first >= pageSpan || p.weight+s.weight() > pageBytes) {
			break
		}
		p.live |= p.bit(s.seq)
		if s.aside {
			p.aside |= p.bit(s.seq)
		}
		p.weight += s.weight()
		p.expires, p.shared = earliest(p.expires, s.expires), p.shared || s.shared > 0
		size += len(s.data) + 24
	}
	w := append(make(binenc.Writer, 0, size), format)
	binenc.PutList(&w, slots[:n], slot.encode)
	return p, w, slots[n:]
}

// earliest takes the zero time for never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
