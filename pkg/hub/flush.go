package hub

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/farhub-io/farhub/pkg/broker"
)

// Acks are saved in rounds, because writes that reach NATS together share its syncs. A round waits while acks keep
// coming, so a quiet fleet sees outcomes at once, a fan-out does not compete with its own acks, and a busy fleet spends
// little on them.
const (
	minFlushGap = 2 * time.Millisecond
	maxFlushGap = time.Second
	maxLull     = 60 * time.Millisecond
	// flushGapUnit, times the square root of the sessions that wait, bounds a gap. That keeps the rounds of a steady
	// load small enough not to delay its sends.
	flushGapUnit = 10 * time.Millisecond
	// maxStretch caps how far a gap grows beyond that, with the results that share each session's write. Without the
	// stretch, the same load would cost more writes the more hubs it is spread over.
	maxStretch = 8
)

// flusher is the sessions that have something to save.
type flusher struct {
	wake    chan struct{}
	results atomic.Uint64 // so far, of all sessions

	mu   sync.Mutex // after any session's
	line []*session
}

func (f *flusher) add(s *session) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.line = append(f.line, s)
	select {
	case f.wake <- struct{}{}:
	default:
	}
}

func (f *flusher) take() (line []*session) {
	f.mu.Lock()
	defer f.mu.Unlock()
	line, f.line = f.line, nil
	return line
}

// gather is the gap after a round of so many sessions. The more there were, the longer a lull must be to end it.
func (f *flusher) gather(ctx context.Context, saved int) {
	lull := min(time.Duration(max(saved, 1))*minFlushGap, maxLull)
	for start, first := time.Now(), f.results.Load(); ; {
		before := f.results.Load()
		if !broker.Sleep(ctx, max(lull, time.Since(start)/4)) || f.results.Load() == before {
			return
		}
		f.mu.Lock()
		waiting := float64(max(len(f.line), 1))
		f.mu.Unlock()
		stretch := min(max(float64(f.results.Load()-first)/waiting, 1), maxStretch)
		if time.Since(start) >= min(time.Duration(math.Sqrt(waiting)*stretch*float64(flushGapUnit)), maxFlushGap) {
			return
		}
	}
}

func (h *Hub) flush() {
	for h.ctx.Err() == nil {
		select {
		case <-h.flusher.wake:
		case <-h.ctx.Done():
		}
		line := h.flusher.take()
		for _, s := range line {
			// One turn at a time: what is acked during the write waits for a later round.
			s.save(func(error) {
				s.mu.Lock()
				defer s.mu.Unlock()
				s.unsaved.queued = false
				s.collect()
			})
		}
		h.flusher.gather(h.ctx, len(line))
	}
}
