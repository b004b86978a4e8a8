package delivery

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// script drives a Window with a clock of its own.
type script struct {
	Window[struct{}]
	now  time.Time
	last uint64
}

func newScript(window int) *script {
	return &script{Window: Window[struct{}]{Config: Config{Window: window, AckTimeout: 5 * time.Second, MaxTries: 3}}, now: time.Unix(1, 0)}
}

func (s *script) add(keys ...string) {
	for _, key := range keys {
		s.last++
		s.Add(&Entry[struct{}]{Seq: s.last, ID: id(s.last), Key: key, Held: 1}, s.now)
	}
}

func id(seq uint64) string { return strconv.FormatUint(seq, 10) }

// after lets time pass, and returns what is then written.
func (s *script) after(d time.Duration) (written []uint64) {
	s.now = s.now.Add(d)
	s.Tick(s.now)
	for e := s.Next(s.now); e != nil; e = s.Next(s.now) {
		s.Written(e, s.now)
		written = append(written, e.Seq)
	}
	return written
}

func (s *script) expect(t *testing.T, d time.Duration, want ...uint64) {
	t.Helper()
	if got := s.after(d); !slices.Equal(got, want) {
		t.Fatalf("wrote %v, want %v", got, want)
	}
}

func TestAStuckEntryHoldsUpOnlyItsKey(t *testing.T) {
	s := newScript(2)
	s.add("a", "b", "c", "a", "d")
	s.expect(t, 0, 1, 2)
	s.Ack("2", s.now)
	s.expect(t, 0, 3)
	s.Ack("3", s.now)
	s.expect(t, 0) // 5 must not overtake 4 while 1 may yet be acked
	s.expect(t, 6*time.Second, 5)
	s.Ack("5", s.now)
	s.expect(t, time.Second, 1)
	s.Ack("1", s.now)
	s.expect(t, 0, 4)
}

func TestMessagesAreSetAsideAndStateIsNot(t *testing.T) {
	s := newScript(16)
	s.add("", "key")
	writes := map[uint64]int{}
	for range 600 {
		for _, seq := range s.after(time.Second) {
			writes[seq]++
		}
	}
	aside := slices.DeleteFunc(s.Results, func(r Result) bool { return r.Verdict != SetAside })
	if writes[1] != 3 || writes[2] < 8 || len(aside) != 1 || aside[0].Seq != 1 {
		t.Errorf("writes %v, set aside %v", writes, aside)
	}
}

func TestASlowEdgeThatMakesProgressIsSentNothingTwice(t *testing.T) {
	s := newScript(4)
	s.add("", "", "", "")
	s.expect(t, 0, 1, 2, 3, 4)
	for seq := range uint64(4) {
		s.expect(t, 4*time.Second)
		s.Ack(id(seq+1), s.now)
	}
	if slices.ContainsFunc(s.Results, func(r Result) bool { return r.Verdict != Acked }) {
		t.Errorf("results: %v", s.Results)
	}
}

func TestKindsThatAreNeverAckedArePacedAndExpiredOnesSkipped(t *testing.T) {
	s := newScript(1)
	s.Add(&Entry[struct{}]{Seq: 1, ID: "1", NoAck: true}, s.now)
	s.Add(&Entry[struct{}]{Seq: 2, ID: "2", Expires: s.now.Add(time.Millisecond)}, s.now)
	s.Add(&Entry[struct{}]{Seq: 3, ID: "3", NoAck: true}, s.now)
	s.expect(t, 0, 1)
	s.expect(t, noAckHold, 3)
	s.expect(t, time.Hour)
	if want := []Result{{Seq: 1, Verdict: Sent}, {Seq: 2, Verdict: Expired}, {Seq: 3, Verdict: Sent}}; !slices.Equal(s.Results, want) {
		t.Errorf("results: %v", s.Results)
	}
}

// Whatever the edge does: the window and the order hold, no key goes back, and once it acks, everything ends.
func TestInvariants(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newScript(rapid.IntRange(1, 6).Draw(t, "window"))
		keys, newest, superseded := map[uint64]string{}, map[string]uint64{}, map[uint64]bool{}
		written, highest := map[uint64]bool{}, map[string]uint64{}
		var lastFirst uint64
		run := func(d time.Duration) {
			for _, seq := range s.after(d) {
				key := keys[seq]
				if superseded[seq] || key != "" && seq < highest[key] || !written[seq] && seq < lastFirst {
					t.Fatalf("wrote %d, key %q, after %d", seq, key, lastFirst)
				}
				written[seq], highest[key], lastFirst = true, seq, max(lastFirst, seq)
			}
			flying := map[string]bool{}
			for _, e := range s.flight {
				if e.Key != "" && flying[e.Key] || len(s.flight) > s.Window.Window {
					t.Fatalf("in flight: %v", s.flight)
				}
				flying[e.Key] = true
			}
		}
		someID := func(t *rapid.T) string { return id(rapid.Uint64Range(0, s.last).Draw(t, "seq")) }
		t.Repeat(map[string]func(*rapid.T){
			"add": func(t *rapid.T) {
				key := rapid.SampledFrom([]string{"", "", "a", "b"}).Draw(t, "key")
				superseded[newest[key]] = key != ""
				s.Keep(func(seq uint64) bool { return !superseded[seq] })
				s.add(key)
				keys[s.last], newest[key] = key, s.last
			},
			"ack":    func(t *rapid.T) { s.Ack(someID(t), s.now) },
			"refuse": func(t *rapid.T) { s.Fail(someID(t), "no", s.now) },
			"wait":   func(t *rapid.T) { run(time.Duration(rapid.IntRange(0, 7).Draw(t, "seconds")) * time.Second) },
		})
		for run(0); len(s.flight) > 0 || s.Busy(); {
			if len(s.flight) > 0 {
				s.Ack(s.flight[0].ID, s.now)
				run(0)
			} else if deadline := s.Deadline(s.now); deadline.IsZero() {
				t.Fatal("entries wait with no deadline")
			} else {
				run(deadline.Sub(s.now))
			}
		}
		for seq := range keys {
			ended := slices.ContainsFunc(s.Results, func(r Result) bool { return r.Seq == seq && r.Verdict != Failed })
			if !ended && !superseded[seq] || s.held != 0 {
				t.Fatalf("entry %d never ended; %d bytes are held", seq, s.held)
			}
		}
	})
}
