package mailbox

import (
	"cmp"
	"math/bits"
	"slices"
	"time"
)

// Backlog sums up a queue.
type Backlog struct {
	Pending  int `json:"pending"`
	SetAside int `json:"setAside"`
	// Bytes is what counts towards the quota.
	Bytes int `json:"bytes"`
	// Oldest is about when the oldest pending entry was accepted.
	Oldest time.Time `json:"oldest,omitzero"`

	expires time.Time // when an entry next expires
	shared  bool      // some entry has its body stored apart
}

// Backlog counts the queue without reading its pages.
func (r *Root) Backlog() (b Backlog) {
	add := func(pending, aside, weight int, accepted, expires time.Time, shared bool) {
		b.Pending, b.SetAside, b.Bytes = b.Pending+pending, b.SetAside+aside, b.Bytes+weight
		b.expires, b.shared = earliest(b.expires, expires), b.shared || shared
		if pending > 0 && b.Oldest.IsZero() {
			b.Oldest = accepted
		}
	}
	for _, p := range r.pages {
		add(bits.OnesCount64(p.live&^p.aside), bits.OnesCount64(p.live&p.aside), p.weight, p.accepted, p.expires, p.shared)
	}
	for _, s := range r.tail {
		if s.aside {
			add(0, 1, s.weight(), s.accepted, s.expires, s.shared > 0)
		} else {
			add(1, 0, s.weight(), s.accepted, s.expires, s.shared > 0)
		}
	}
	return b
}

// Outcome says what has become of an entry. One that is newer than this Root is Pending.
func (r *Root) Outcome(seq uint64) Outcome {
	switch page, tail := r.locate(seq); {
	case seq == 0:
		return Forgotten
	case page >= 0 && r.pages[page].aside&r.pages[page].bit(seq) != 0, tail >= 0 && r.tail[tail].aside:
		return SetAside
	case page >= 0, tail >= 0, seq > r.Last:
		return Pending
	}
	return r.history.get(seq)
}

// locate returns the index of the page or of the tail slot that has the entry, and -1 for the other.
func (r *Root) locate(seq uint64) (page, tail int) {
	if i, ok := slices.BinarySearchFunc(r.tail, seq, func(s slot, seq uint64) int { return cmp.Compare(s.seq, seq) }); ok {
		return -1, i
	}
	if i := r.pageAt(seq); i >= 0 && r.pages[i].live&r.pages[i].bit(seq) != 0 {
		return i, -1
	}
	return -1, -1
}

// pageAt returns the index of the last page that starts at or before seq, or -1.
func (r *Root) pageAt(seq uint64) int {
	i, exact := slices.BinarySearchFunc(r.pages, seq, func(p pageRef, seq uint64) int { return cmp.Compare(p.first, seq) })
	if exact {
		return i
	}
	return i - 1
}

// NextPage returns the ID of the page with the first entry above after, or 0 if that entry is not in a page.
func (r *Root) NextPage(after uint64) uint64 {
	if i := r.nextPage(after); i >= 0 {
		return r.pages[i].id
	}
	return 0
}

func (r *Root) nextPage(after uint64) int {
	for i := max(0, r.pageAt(after)); i < len(r.pages); i++ {
		if p := r.pages[i]; after < p.first || p.live>>(after-p.first)>>1 != 0 {
			return i
		}
	}
	return -1
}

// Entries returns the next few entries above after, and none at the end of the queue. page is the content of
// NextPage(after), if there is one. The entries share memory with the Root or the page.
func (r *Root) Entries(after uint64, page []byte) (entries []*Entry, err error) {
	slots := r.tail
	if i := r.nextPage(after); i >= 0 {
		if slots, err = r.pages[i].slots(page); err != nil {
			return nil, err
		}
	}
	for _, s := range slots {
		if s.seq > after {
			e, err := s.entry()
			if err != nil {
				return nil, err
			}
			entries = append(entries, e)
		}
	}
	return entries, nil
}

// setAside marks or unmarks an entry, and reports whether that changed it.
func (r *Root) setAside(seq uint64, aside bool) bool {
	page, tail := r.locate(seq)
	if page < 0 && tail < 0 || (r.Outcome(seq) == SetAside) == aside {
		return false
	}
	if tail >= 0 {
		r.tail[tail].aside = aside
	} else {
		r.pages[page].aside ^= r.pages[page].bit(seq)
	}
	return true
}

// seqs lists the entries that have not ended.
func (r *Root) seqs() []uint64 {
	var all []uint64
	for _, p := range r.pages {
		for live := p.live; live != 0; live &= live - 1 {
			all = append(all, p.first+uint64(bits.TrailingZeros64(live)))
		}
	}
	for _, s := range r.tail {
		all = append(all, s.seq)
	}
	return all
}
