// Package delivery decides, for one connection, which stored entry to write next and when to give up waiting for an
// ack. It does no I/O and reads no clock.
//
// The caller adds entries in queue order while Wants is true, writes what Next returns and then calls Written, passes
// on acks, calls Tick and Next at Deadline, and stores the Results.
//
// First sends follow the order of Add. An entry that is not acked in time leaves the window and rests, for longer each
// time, so it holds up nothing but later versions of its own key.
package delivery

import (
	"fmt"
	"slices"
	"time"
)

const (
	// flightBytes bounds the bodies that an edge has to hold. One entry may always be in flight.
	flightBytes = 8 << 20
	// slowLink is the rate, in bytes a second, at which the wait for an ack allows the bodies in flight to cross.
	slowLink = 32 << 10
	// maxResting and heldBytes bound the memory spent on a node that acks nothing. First sends then wait.
	maxResting = 1024
	heldBytes  = 4 << 20
	maxRest    = time.Minute
	// restOnConnect is short enough that a link which never stays up for long still gets to each entry.
	restOnConnect = 3 * time.Second
	// noAckHold paces the kinds that a stock edge never acks, so that they cannot overflow its buffer.
	noAckHold = 50 * time.Millisecond
	// carefulSends is how many entries go one at a time, to find which one makes an edge disconnect.
	carefulSends = 64
)

// Disconnected is the reason for a try that failed because the connection ended.
const Disconnected = "the connection ended before the ack"

// Config is fixed for a connection.
type Config struct {
	// Window is how many entries may be unacked.
	Window int
	// AckTimeout is how long to wait for an ack, from the write or from the ack of an earlier entry.
	AckTimeout time.Duration
	// MaxTries is how many failed tries set a message aside. State is never set aside.
	MaxTries int
}

// Entry is a stored state or message, carrying the caller's T.
type Entry[T any] struct {
	Seq uint64
	ID  string
	// Key is empty for a message.
	Key string
	// Size is the body's, and Held is how much of it is in memory.
	Size, Held int
	Expires    time.Time
	// NoAck entries end when they are written.
	NoAck bool
	// Tries and Reason are its failures so far, on any connection.
	Tries  int
	Reason string
	Value  T

	due   time.Time // in flight, when to stop waiting, or zero while it is being written; resting, when to resend
	ended bool      // it has left the store, and only keeps its key and its place in the window
}

// Verdict is what became of a try.
type Verdict int

// The verdicts. Only Failed leaves the entry in the Window.
const (
	Acked Verdict = iota
	Sent
	Expired
	Failed
	SetAside
)

// Result is for the caller to store.
type Result struct {
	Seq     uint64
	Verdict Verdict
	Tries   int
	Reason  string
}

// Window is the state of one connection's deliveries. It is not safe for concurrent use.
type Window[T any] struct {
	Config
	// Results grows until the caller takes it.
	Results []Result

	line    []*Entry[T] // not yet sent, in order
	flight  []*Entry[T] // in the order written
	resting []*Entry[T]
	held    int // bytes in all three
	flying  int // bytes in flight
	careful int
}

// Wants reports whether to Add more.
func (w *Window[T]) Wants() bool {
	return len(w.line) < w.Window && len(w.resting) < maxResting && w.held < heldBytes
}

// Busy reports whether any entry is waiting to be written, for the first time or again.
func (w *Window[T]) Busy() bool { return len(w.line)+len(w.resting) > 0 }

// Unacked is the number of entries in flight.
func (w *Window[T]) Unacked() int { return len(w.flight) }

// Has reports whether an entry has been added and has not ended.
func (w *Window[T]) Has(seq uint64) bool {
	is := func(e *Entry[T]) bool { return e.Seq == seq }
	return slices.ContainsFunc(w.line, is) || slices.ContainsFunc(w.flight, is) || slices.ContainsFunc(w.resting, is)
}

// Add takes the queue's next entry. One that seems to make the edge disconnect, or has failed very often, lets the
// others go first. Any other keeps its place, since its tries may all have gone down a dead link.
func (w *Window[T]) Add(e *Entry[T], now time.Time) {
	if w.held += e.Held; e.Tries < 2 || e.Reason != Disconnected && e.Tries < w.MaxTries {
		w.line = append(w.line, e)
		return
	}
	if e.Reason == Disconnected {
		w.careful = carefulSends
	}
	e.due, w.resting = now.Add(min(rest(e.Tries), restOnConnect)), append(w.resting, e)
}

func rest(tries int) time.Duration { return min(time.Second<<min(tries-1, 10), maxRest) }

// Keep drops the entries for which pending is false: they were superseded, dropped or expired in the store.
func (w *Window[T]) Keep(pending func(seq uint64) bool) {
	gone := func(e *Entry[T]) bool {
		if pending(e.Seq) {
			return false
		}
		w.held -= e.Held
		return true
	}
	w.line, w.resting = slices.DeleteFunc(w.line, gone), slices.DeleteFunc(w.resting, gone)
	for _, e := range w.flight {
		e.ended = e.ended || !pending(e.Seq)
	}
}

// Hurry resends now, with their tries forgotten, the resting entries that forgiven picks.
func (w *Window[T]) Hurry(forgiven func(seq uint64) bool, now time.Time) {
	for _, e := range w.resting {
		if forgiven(e.Seq) {
			e.Tries, e.due = 0, now
		}
	}
}

// Next returns the entry to write now, or nil.
func (w *Window[T]) Next(now time.Time) *Entry[T] {
	for {
		if len(w.flight) >= w.Window || len(w.flight) > 0 && (w.flying >= flightBytes || w.careful > 0) {
			return nil
		}
		e := w.nextResend(now)
		if e == nil {
			if e = w.nextFirst(now); e == nil {
				return nil
			}
		}
		if !e.Expires.IsZero() && !now.Before(e.Expires) {
			w.end(e, Expired)
			continue
		}
		e.due, w.flight = time.Time{}, append(w.flight, e)
		w.flying, w.careful = w.flying+e.Size, max(0, w.careful-1)
		return e
	}
}

// nextResend leaves half the window to first sends.
func (w *Window[T]) nextResend(now time.Time) *Entry[T] {
	if len(w.resting) == 0 {
		return nil
	}
	resends := 0
	for _, e := range w.flight {
		resends += min(e.Tries, 1)
	}
	best := -1
	for i, e := range w.resting {
		if !e.due.After(now) && (best < 0 || e.due.Before(w.resting[best].due)) && w.blocker(e) == nil {
			best = i
		}
	}
	if best < 0 || resends > (w.Window-1)/2 {
		return nil
	}
	e := w.resting[best]
	w.resting = slices.Delete(w.resting, best, best+1)
	return e
}

func (w *Window[T]) nextFirst(now time.Time) *Entry[T] {
	for len(w.line) > 0 {
		e := w.line[0]
		blocker := w.blocker(e)
		if blocker != nil && (blocker.Tries == 0 || blocker.ended) && slices.Contains(w.flight, blocker) {
			return nil // it will soon be acked or given up on, and nothing may overtake e meanwhile
		}
		if w.line[0], w.line = nil, w.line[1:]; len(w.line) == 0 {
			w.line = nil
		}
		if blocker == nil {
			return e
		}
		e.due, w.resting = now, append(w.resting, e) // behind a stuck entry, so it stands aside
	}
	return nil
}

// blocker returns an entry that must end before e goes: one for its key, or one whose ack would look the same.
func (w *Window[T]) blocker(e *Entry[T]) *Entry[T] {
	clashes := func(other *Entry[T]) bool { return other.ID == e.ID || e.Key != "" && other.Key == e.Key }
	if i := slices.IndexFunc(w.flight, clashes); i >= 0 {
		return w.flight[i]
	}
	if i := slices.IndexFunc(w.resting, func(other *Entry[T]) bool { return other.Seq < e.Seq && clashes(other) }); i >= 0 {
		return w.resting[i]
	}
	return nil
}

// Written starts the wait for the ack of an entry that Next returned.
func (w *Window[T]) Written(e *Entry[T], now time.Time) {
	switch {
	case !e.due.IsZero(): // it has been answered already
	case e.NoAck:
		w.Results = append(w.Results, Result{Seq: e.Seq, Verdict: Sent})
		e.ended, e.due = true, now.Add(noAckHold)
	default:
		e.due = now.Add(w.AckTimeout + time.Duration(w.flying)*time.Second/slowLink)
	}
}

// Ack ends the entry with an ID and returns it, or nil if there is none. A late ack counts.
func (w *Window[T]) Ack(id string, now time.Time) *Entry[T] {
	e := w.land(id, now)
	if e == nil {
		i := slices.IndexFunc(w.resting, func(e *Entry[T]) bool { return e.ID == id && e.Tries > 0 })
		if i < 0 {
			return nil
		}
		e = w.resting[i]
		w.resting = slices.Delete(w.resting, i, i+1)
	}
	w.end(e, Acked)
	return e
}

// Fail counts a failed try for the entry in flight with an ID, and reports whether there is one.
func (w *Window[T]) Fail(id, reason string, now time.Time) bool {
	e := w.land(id, now)
	if e != nil {
		w.fail(e, reason, now)
	}
	return e != nil
}

// land takes an answered entry out of flight. The edge is making progress, so those behind it get more time.
func (w *Window[T]) land(id string, now time.Time) *Entry[T] {
	i := slices.IndexFunc(w.flight, func(e *Entry[T]) bool { return e.ID == id })
	if i < 0 {
		return nil
	}
	e, later := w.flight[i], now.Add(w.AckTimeout)
	for _, behind := range w.flight[i+1:] {
		if !behind.NoAck && !behind.due.IsZero() && behind.due.Before(later) {
			behind.due = later
		}
	}
	if w.flight = slices.Delete(w.flight, i, i+1); len(w.flight) == 0 {
		w.flight = nil
	}
	e.due, w.flying = now, w.flying-e.Size
	return e
}

// Tick fails the entries whose acks are overdue.
func (w *Window[T]) Tick(now time.Time) {
	w.flight = slices.DeleteFunc(w.flight, func(e *Entry[T]) bool {
		if e.due.IsZero() || e.due.After(now) {
			return false
		}
		w.flying -= e.Size
		w.fail(e, fmt.Sprintf("no ack within %s", w.AckTimeout), now)
		return true
	})
}

// Deadline is when time alone gives Tick or Next something to do. It is zero for never.
func (w *Window[T]) Deadline(now time.Time) (first time.Time) {
	consider := func(t time.Time) {
		if !t.IsZero() && (first.IsZero() || t.Before(first)) {
			first = t
		}
	}
	for _, e := range w.flight {
		consider(e.due)
	}
	for _, e := range w.resting {
		if e.due.After(now) { // one that is due already waits for something in flight
			consider(e.due)
		}
	}
	return first
}

// Disconnect counts a failed try against the oldest unacked entry, which is the one that the edge was dealing with.
func (w *Window[T]) Disconnect(now time.Time) {
	if i := slices.IndexFunc(w.flight, func(e *Entry[T]) bool { return !e.ended && !e.NoAck }); i >= 0 {
		w.Fail(w.flight[i].ID, Disconnected, now)
	}
}

func (w *Window[T]) fail(e *Entry[T], reason string, now time.Time) {
	if e.ended {
		w.held -= e.Held
		return
	}
	if e.Tries, e.Reason = e.Tries+1, reason; e.Key == "" && e.Tries >= w.MaxTries {
		w.end(e, SetAside)
		return
	}
	w.Results = append(w.Results, Result{e.Seq, Failed, e.Tries, reason})
	e.due, w.resting = now.Add(rest(e.Tries)), append(w.resting, e)
}

func (w *Window[T]) end(e *Entry[T], verdict Verdict) {
	w.held -= e.Held
	w.Results = append(w.Results, Result{e.Seq, verdict, e.Tries, e.Reason})
}
