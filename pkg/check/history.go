package check

import (
	"cmp"
	"time"
)

const (
	// keys is how many a node has.
	keys = 64
	// soonestResend is the least time for which a hub rests an entry that it has tried.
	soonestResend = time.Second
)

type kind uint8

const (
	message kind = iota
	state
	call
)

// result is what a sender was told.
type result uint8

const (
	unsure result = iota // it may or may not reach the node
	accepted
	refused
	misanswered // a call whose answer is not the one that the node gives
)

type send struct {
	kind      kind
	result    result
	deleted   bool
	key, size int
	sender    int
	seq       uint64 // from the receipt
	began     time.Duration
}

type arrival struct {
	index, link int    // in sends, and in links
	seq         uint64 // 0 at a stock edge
	at          time.Duration
}

type link struct {
	dialled, opened time.Duration
	first           bool // no connection was tried before it
	left            bool
}

// history is all that happened to one node, each list in order.
type history struct {
	sends     []send
	links     []link
	arrivals  []arrival
	strangers []string // IDs of what matches no send to this node
	acks      int

	loaded   bool          // the load is over
	drained  time.Duration // when the store was then seen to hold nothing for the node, or 0
	stuck    string        // why its queue did not empty
	setAside int
}

// judge adds the history to a report.
func (h *history) judge(node string, r *Report) {
	r.Connections, r.Acks, r.SetAside = r.Connections+len(h.links), r.Acks+h.acks, r.SetAside+h.setAside
	for _, id := range h.strangers {
		r.Unknown.add("%s got %.80q, which is not what was sent to it", node, id)
	}
	if h.stuck != "" {
		r.Stuck.add("%s: %s", node, h.stuck)
	}
	h.judgeSends(node, r, h.judgeArrivals(node, r))
}

// seen is what a node has got.
type seen struct {
	onLink []int     // by send: 1 more than the link of its latest arrival, or 0
	newest [keys]int // by key: the highest version
}

func (h *history) judgeArrivals(node string, r *Report) seen {
	got := seen{onLink: make([]int, len(h.sends))}
	seqs := make([]uint64, len(h.sends))
	var highest uint64
	var retried [keys]bool // the key's latest arrival may have been a second try, which holds up only that key
	for _, a := range h.arrivals {
		s, l := h.sends[a.index], h.links[a.link]
		if seqs[a.index] == 0 {
			seqs[a.index] = cmp.Or(s.seq, a.seq)
		}
		seq, repeat := seqs[a.index], got.onLink[a.index] != 0
		// Its first send may have gone down a link that then broke.
		carried := !l.first && s.began < l.opened

		switch {
		case s.result == refused:
			r.Unknown.add("%s.%d arrived, though its sender was told that it would not", node, a.index)
		case s.kind == call && repeat:
			r.Duplicated.add("call %s.%d arrived twice", node, a.index)
		case s.kind == call:
		case s.kind == state && a.index+1 < got.newest[s.key]:
			r.Stale.add("%s went back from version %d of key %d to %d", node, got.newest[s.key], s.key, a.index+1)
		case a.seq != 0 && a.seq != seq:
			r.Duplicated.add("%s.%d is in the queue at both %d and %d", node, a.index, seq, a.seq)
		case repeat && got.onLink[a.index] == a.link+1 && a.at-s.began < soonestResend:
			r.Duplicated.add("%s.%d came twice on one connection, before any ack was overdue", node, a.index)
		case repeat && s.began < h.drained && h.drained < l.dialled:
			r.Duplicated.add("%s.%d came again after its ack was stored", node, a.index)
		case repeat:
			r.Resent++
		case seq != 0 && seq < highest && (carried || s.kind == state && retried[s.key]):
			r.Overtaken++
		case seq != 0 && seq < highest:
			r.Reordered.add("%s.%d, at %d in the queue, first arrived after %d", node, a.index, seq, highest)
		}

		got.onLink[a.index], highest = a.link+1, max(highest, seq)
		if s.kind == state {
			got.newest[s.key], retried[s.key] = max(got.newest[s.key], a.index+1), repeat || carried
		}
	}
	return got
}

func (h *history) judgeSends(node string, r *Report, got seen) {
	last := map[int]uint64{} // by sender
	for i, s := range h.sends {
		arrived := got.onLink[i] != 0
		if s.kind == call {
			if r.Calls++; s.result == misanswered || s.result == accepted && !arrived {
				r.Unknown.add("call %s.%d got an answer that the node did not give", node, i)
			} else if s.result == accepted {
				r.Answered++
			}
			continue
		}
		if r.Sent++; s.result == refused {
			r.Refused++
			continue
		} else if s.result == unsure {
			r.Unsure++
			continue
		}
		if r.Accepted++; s.seq <= last[s.sender] {
			r.Reordered.add("%s.%d was queued at %d, ahead of an earlier send at %d", node, i, s.seq, last[s.sender])
		}
		switch last[s.sender] = s.seq; {
		case arrived:
			r.Delivered++
		case s.kind == state && got.newest[s.key] > i+1:
			r.Superseded++
		default:
			r.Lost.add("%s.%d was accepted at %d, after %s, and never arrived", node, i, s.seq, s.began.Round(time.Millisecond))
		}
	}
}
