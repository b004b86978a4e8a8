package edge

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/farhub-io/farhub/pkg/wire"
)

// inbox is what has arrived and not been handled. The hub's window bounds it.
type inbox struct {
	wake chan struct{}
	// seen belongs to the handler's goroutine.
	seen seen

	mu      sync.Mutex
	line    []arrival
	highest uint64
}

type arrival struct {
	link *link
	*wire.Envelope
}

func (in *inbox) add(l *link, e *wire.Envelope) {
	in.mu.Lock()
	defer in.mu.Unlock()
	// While the handler is stuck, resends must not pile up.
	if e.Meta.Seq <= in.highest {
		in.line = slices.DeleteFunc(in.line, func(a arrival) bool { return a.link != l })
		if slices.ContainsFunc(in.line, func(a arrival) bool { return a.Meta.Seq == e.Meta.Seq }) {
			return
		}
	}
	in.line, in.highest = append(in.line, arrival{l, e}), max(in.highest, e.Meta.Seq)
	signal(in.wake)
}

func (in *inbox) take() (a arrival, ok bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if len(in.line) == 0 {
		in.line = nil
		return a, false
	}
	a, in.line[0], in.line = in.line[0], arrival{}, in.line[1:]
	return a, true
}

// handleMessages outlives connections, so the handler never runs twice at once, and is not cut short by a reconnect.
func (c *Client) handleMessages(ctx context.Context) {
	for in := &c.inbox; ctx.Err() == nil; {
		a, ok := in.take()
		if ok && a.link.ctx.Err() == nil {
			in.seen.distrust(a.link.welcome.Generation, a.Envelope)
		}
		switch {
		case !ok:
			select {
			case <-in.wake:
			case <-ctx.Done():
			}
		case a.link.ctx.Err() != nil: // the next connection brings it again, unless it is out of date by then
		case in.seen.has(a.link.welcome.Generation, a.Meta):
			a.link.ack(a.Envelope, nil)
		default:
			err := c.cfg.OnMessage(ctx, messageOf(a.Envelope))
			in.seen.add(a.Meta, err == nil)
			a.link.ack(a.Envelope, err)
		}
	}
}

const (
	maxRuns = 4096
	maxKeys = 100_000
)

// seen remembers what has been handled, by position in the queue and not by version, so that a resync gets through.
type seen struct {
	generation string
	newest     int64 // the latest timestamp of any entry
	runs       []run // of handled positions, in order
	// keys has the newest position given to the handler for each key. When it is full it becomes older.
	keys, older map[string]uint64
}

type run struct{ from, to uint64 }

func (s *seen) find(seq uint64) int {
	i, _ := slices.BinarySearchFunc(s.runs, seq, func(r run, seq uint64) int { return cmp.Compare(r.to, seq) })
	return i
}

// distrust forgets everything if an entry that seems handled is newer than any that came. A repeat keeps its
// timestamp, so the store's disks must have been put back, with no replica running to give it a new generation.
func (s *seen) distrust(generation string, e *wire.Envelope) {
	if s.has(generation, wire.Meta{Seq: e.Meta.Seq}) && e.Header.Timestamp > s.newest {
		*s = seen{generation: generation}
	}
	s.newest = max(s.newest, e.Header.Timestamp)
}

// has reports whether an entry was handled already, or a later one for its key was.
func (s *seen) has(generation string, m wire.Meta) bool {
	if generation != s.generation {
		*s = seen{generation: generation}
	}
	if i := s.find(m.Seq); i < len(s.runs) && s.runs[i].from <= m.Seq {
		return true
	}
	return m.Key != "" && m.Seq < max(s.keys[m.Key], s.older[m.Key])
}

func (s *seen) add(m wire.Meta, handled bool) {
	if m.Key != "" {
		if s.keys == nil || len(s.keys) >= maxKeys {
			s.older, s.keys = s.keys, map[string]uint64{}
		}
		s.keys[m.Key] = m.Seq
	}
	if !handled {
		return
	}
	i := s.find(m.Seq)
	joinsLeft, joinsRight := i > 0 && s.runs[i-1].to+1 == m.Seq, i < len(s.runs) && s.runs[i].from == m.Seq+1
	switch {
	case joinsLeft && joinsRight:
		s.runs[i-1].to = s.runs[i].to
		s.runs = slices.Delete(s.runs, i, i+1)
	case joinsLeft:
		s.runs[i-1].to = m.Seq
	case joinsRight:
		s.runs[i].from = m.Seq
	default:
		s.runs = slices.Insert(s.runs, i, run{m.Seq, m.Seq})
		s.runs = s.runs[max(0, len(s.runs)-maxRuns):]
	}
}
