package hub

import (
	"sync"
	"time"

	"github.com/farhub-io/farhub/pkg/broker"
)

// Acks are saved in rounds, because writes that reach NATS together share its syncs. The gap between rounds follows
// the load, so a quiet fleet sees outcomes at once, and a busy one spends little on them.
const (
	minFlushGap = 2 * time.Millisecond
	maxFlushGap = time.Second
	// flushGapPerRate is the gap for each session a second that has something to save.
	flushGapPerRate = 100 * time.Microsecond
)

// flusher is the sessions that have something to save.
type flusher struct {
	wake chan struct{}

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

func (h *Hub) flush() {
	for gap, last := minFlushGap, time.Now(); broker.Sleep(h.ctx, gap); {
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
		// It only doubles, so that one short burst does not delay its own outcomes.
		rate := float64(len(line)) / time.Since(last).Seconds()
		gap, last = max(minFlushGap, min(time.Duration(rate*float64(flushGapPerRate)), 2*gap, maxFlushGap)), time.Now()
	}
}
