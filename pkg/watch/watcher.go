package watch

import (
	"context"
	"iter"
	"slices"
	"sync/atomic"
)

// Watcher reads a Broadcaster's events. One goroutine at a time may read;
// any may call Stop and Dropped.
type Watcher[T any] struct {
	b       *Broadcaster[T]
	wake    chan struct{}
	stopped atomic.Bool

	// The reader's own.
	run  []T
	next int

	// Guarded by b.mu.
	pos      uint64 // the next event to copy from the ring
	overflow []T    // the queue as it stood when it filled up
	dropped  uint64
	tooSlow  bool
	listed   bool // in b.asleep
}

// Next returns the next event, waiting for one if need be. It ends with
// ErrStopped, ErrShutdown or ErrTooSlow. If ctx ends while it waits, it
// returns the cause and the watcher remains usable.
func (w *Watcher[T]) Next(ctx context.Context) (T, error) {
	if w.next == len(w.run) || w.stopped.Load() {
		if err := w.fill(ctx); err != nil {
			var none T
			return none, err
		}
	}
	w.next++
	return w.run[w.next-1], nil
}

// All yields each event with a nil error, and last the error that ended the
// watch. It stops the watcher when the loop is left.
func (w *Watcher[T]) All(ctx context.Context) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		defer w.Stop()
		for {
			event, err := w.Next(ctx)
			if !yield(event, err) || err != nil {
				return
			}
		}
	}
}

// Stop ends the watch and discards its queue. It may be called more than once.
func (w *Watcher[T]) Stop() {
	if w.stopped.Swap(true) {
		return
	}
	b := w.b
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.watchers, w)
	if w.listed {
		b.asleep = slices.DeleteFunc(b.asleep, func(o *Watcher[T]) bool { return o == w })
	}
	w.overflow = nil
	w.signal()
	b.wakeSenders()
}

// Dropped returns how many events DropIfFull has skipped, counting each gap
// once the watcher has taken the events before it.
func (w *Watcher[T]) Dropped() uint64 {
	w.b.mu.Lock()
	defer w.b.mu.Unlock()
	return w.dropped
}

// fill waits for a new run of events.
func (w *Watcher[T]) fill(ctx context.Context) error {
	clear(w.run)
	w.run, w.next = w.run[:0], 0
	for {
		if err := w.take(); err != nil || len(w.run) > 0 {
			return err
		}
		select {
		case <-w.wake:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// take moves what is queued into w.run, or else asks to be woken.
func (w *Watcher[T]) take() error {
	b := w.b
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case w.stopped.Load():
		return ErrStopped
	case w.overflow != nil:
		w.run, w.overflow = w.overflow, nil
		if !w.tooSlow {
			w.dropped += b.head - w.pos
		}
	case w.tooSlow:
		return ErrTooSlow
	case w.pos < b.head:
		w.run = b.appendSince(w.run, w.pos)
		b.wakeSenders()
	case b.shutdown:
		return ErrShutdown
	case !w.listed:
		w.listed = true
		b.asleep = append(b.asleep, w)
	}
	w.pos = b.head
	return nil
}

func (w *Watcher[T]) signal() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}
