// Package watch fans events out to any number of watchers, with the contract
// of Kubernetes' watch.Broadcaster: a watcher sees exactly the events sent
// after it joined, in order; Stop is safe at any time; and Shutdown delivers
// what is queued. A [Policy] says what happens when a watcher falls behind.
//
// An event is written once, to a ring that all watchers share, and watchers
// copy runs of events out of it. A send therefore costs the same for one busy
// watcher as for a thousand, and the package starts no goroutine.
//
// The caller must Stop a watcher that it no longer reads.
package watch

import (
	"context"
	"errors"
	"sync"
)

// Policy says what Send does about a watcher whose queue is full.
type Policy int

const (
	// EndIfFull ends the watcher with ErrTooSlow, after the events already
	// queued for it. It never sees a gap and never holds up the sender.
	EndIfFull Policy = iota
	// WaitIfFull makes Send wait until the watcher reads or stops.
	WaitIfFull
	// DropIfFull skips new events for that watcher until it reads again.
	DropIfFull
)

// The reasons for which a watch ends.
var (
	ErrShutdown = errors.New("watch: the broadcaster has shut down")
	ErrStopped  = errors.New("watch: stopped")
	ErrTooSlow  = errors.New("watch: the watcher fell too far behind")
)

// Broadcaster sends events of type T to its watchers. It is safe for
// concurrent use.
type Broadcaster[T any] struct {
	policy Policy

	mu       sync.Mutex // also guards the shared half of every Watcher
	ring     []T        // event n is at n % len(ring)
	head     uint64     // the number of the next event
	safe     uint64     // no watcher can be full while head is below this
	watchers map[*Watcher[T]]struct{}
	asleep   []*Watcher[T] // to wake at the next event
	room     chan struct{} // non-nil while a sender waits; closed when a watcher moves
	shutdown bool
}

// New returns a Broadcaster that queues size events for each watcher, beyond
// the run that the watcher is reading. It panics if size is not positive.
func New[T any](size int, policy Policy) *Broadcaster[T] {
	if size < 1 {
		panic("watch: the queue size must be positive")
	}
	return &Broadcaster[T]{policy: policy, ring: make([]T, size), watchers: map[*Watcher[T]]struct{}{}}
}

// Watch returns a watcher that sees prefix, which may be of any length, and
// then every event sent from now on. To start from a snapshot with no gap or
// repeat, call Watch under the lock that covers changing the state and sending
// its event. After Shutdown the watcher ends once it has read the prefix.
func (b *Broadcaster[T]) Watch(prefix ...T) *Watcher[T] {
	w := &Watcher[T]{b: b, wake: make(chan struct{}, 1), run: append([]T(nil), prefix...)}
	b.mu.Lock()
	defer b.mu.Unlock()
	w.pos = b.head
	b.watchers[w] = struct{}{}
	return w
}

// Len returns the number of watchers that have not stopped or been ended.
func (b *Broadcaster[T]) Len() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.watchers)
}

// Send queues event for every watcher. Only under WaitIfFull can it block, and
// only then is ctx consulted. On an error no watcher gets the event.
func (b *Broadcaster[T]) Send(ctx context.Context, event T) error {
	b.mu.Lock()
	for !b.shutdown && b.head >= b.safe && !b.makeRoom() {
		if b.room == nil {
			b.room = make(chan struct{})
		}
		room := b.room
		b.mu.Unlock()
		select {
		case <-room:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		b.mu.Lock()
	}
	defer b.mu.Unlock()
	if b.shutdown {
		return ErrShutdown
	}
	b.ring[b.head%uint64(len(b.ring))] = event
	b.head++
	b.wakeWatchers()
	return nil
}

// Shutdown refuses further events, those of waiting senders included. Each
// watcher still reads what was queued for it, and then ErrShutdown.
func (b *Broadcaster[T]) Shutdown() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.shutdown = true
	b.wakeWatchers()
	b.wakeSenders()
}

// makeRoom applies the policy to the watchers that still need the slot about
// to be overwritten, and reports whether the slot is free.
func (b *Broadcaster[T]) makeRoom() bool {
	size := uint64(len(b.ring))
	slowest := b.head
	for w := range b.watchers {
		switch {
		case w.overflow != nil:
		case b.head-w.pos < size:
			slowest = min(slowest, w.pos)
		case b.policy == WaitIfFull:
			return false
		default:
			w.overflow = b.appendSince(nil, w.pos)
			w.pos = b.head
			if b.policy == EndIfFull {
				w.tooSlow = true
				delete(b.watchers, w)
			}
		}
	}
	b.safe = slowest + size
	return true
}

// appendSince appends the events from number pos on to dst.
func (b *Broadcaster[T]) appendSince(dst []T, pos uint64) []T {
	size := uint64(len(b.ring))
	start, n := pos%size, b.head-pos
	first := min(n, size-start)
	return append(append(dst, b.ring[start:start+first]...), b.ring[:n-first]...)
}

func (b *Broadcaster[T]) wakeWatchers() {
	for _, w := range b.asleep {
		w.listed = false
		w.signal()
	}
	clear(b.asleep)
	b.asleep = b.asleep[:0]
}

func (b *Broadcaster[T]) wakeSenders() {
	if b.room != nil {
		close(b.room)
		b.room = nil
	}
}
