package hub_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/edge"
	"github.com/farhub-io/farhub/pkg/hub"
	"github.com/farhub-io/farhub/pkg/presence"
	"github.com/farhub-io/farhub/pkg/transport"
	"github.com/farhub-io/farhub/pkg/wire"
)

func TestABacklogAndLiveSendsArriveInOrder(t *testing.T) {
	onBoth(t, hub.Config{}, func(w *world) {
		const name, key = "edge.with.dots", "a key. * > \r\n"
		old := w.send(name, dispatch.Message{Key: key, Version: 1})
		w.sendMany(name, 3000, 100)
		w.send(name, dispatch.Message{Key: key, Version: 2})
		n := w.join(edge.Config{Node: name})
		last := w.sendMany(name, 500, 100)
		for seq := uint64(2); seq <= last.Seq; seq++ {
			if m := receive(w, n.messages); m.Seq != seq || seq == 3002 && (m.Key != key || m.Version != 2) {
				w.Fatalf("got %+v, want entry %d", m, seq)
			}
		}
		w.expectOutcome(last, dispatch.Acked)
		w.expectOutcome(old, dispatch.Superseded)
		if _, err := w.Send(w.ctx, name, dispatch.Message{Key: key, Version: 1}); !errors.Is(err, dispatch.ErrStale) {
			w.Errorf("an older version after the ack: %v", err)
		}
		w.status(name, "the refusal shows", func(q *dispatch.Queue) bool { return q.Refused["stale_version"] == 1 && len(q.Entries) == 0 })
		w.counted("farhub_fleet_refused_total", "stale_version")
	})
}

func TestTheLargestBodyArrivesIntact(t *testing.T) {
	onBoth(t, hub.Config{}, func(w *world) {
		body := make([]byte, wire.MaxBody+1)
		_, _ = rand.Read(body)
		if _, err := w.Send(w.ctx, "n", dispatch.Message{Body: body}); !errors.Is(err, dispatch.ErrTooLarge) {
			w.Fatalf("one byte over: %v", err)
		}
		body = body[:wire.MaxBody]
		n := w.join(edge.Config{Node: "n", OnCall: func(_ context.Context, m *edge.Message) ([]byte, error) { return m.Body, nil }})
		w.expectOutcome(w.send("n", dispatch.Message{Body: body}), dispatch.Acked)
		if !bytes.Equal(receive(w, n.messages).Body, body) || !bytes.Equal(got(w.Call(w.ctx, "n", "echo", body))(w), body) {
			w.Error("the body was changed")
		}
	})
}

func TestAFailingMessageIsSetAsideAndCanBeRetried(t *testing.T) {
	onBoth(t, hub.Config{MaxTries: 2}, func(w *world) {
		var mended atomic.Bool
		w.join(edge.Config{Node: "n", OnMessage: func(_ context.Context, m *edge.Message) error {
			if m.Resource != "good" && !mended.Load() {
				return errors.New("disk full")
			}
			return nil
		}})
		bad, state := w.send("n", dispatch.Message{Resource: "bad"}), w.send("n", dispatch.Message{Key: "k"})
		w.expectOutcome(w.send("n", dispatch.Message{Resource: "good"}), dispatch.Acked)
		w.expectOutcome(bad, dispatch.SetAside)
		w.status("n", "both show why", func(q *dispatch.Queue) bool {
			return len(q.Entries) == 2 && q.Entries[0].Status == "set_aside" && q.Entries[1].Status == "stuck" && strings.Contains(q.Why, "disk full")
		})
		w.counted("farhub_failed_tries_total", "refused")
		mended.Store(true)
		if n := got(w.Retry(w.ctx, "n"))(w); n != 1 {
			w.Errorf("%d were retried", n)
		}
		w.expectOutcome(bad, dispatch.Acked)
		w.expectOutcome(state, dispatch.Acked)
	})
}

func TestAMessageExpiresWhileItsNodeIsAway(t *testing.T) {
	w := newWorld(t, hub.Config{})
	w.expectOutcome(w.send("away", dispatch.Message{TTL: time.Millisecond}), dispatch.Expired)
	w.counted("farhub_fleet_outcomes_total", "expired")
}

func TestAMessageOnWhichTheEdgeAlwaysDisconnectsBlocksNothing(t *testing.T) {
	w := newWorld(t, hub.Config{MaxTries: 3})
	creds := got(w.enrol("n", ""))(w)
	poison := w.send("n", dispatch.Message{Resource: "poison"})
	last := w.sendMany("n", 100, 10)
	for got(w.Status(w.ctx, poison))(w) == dispatch.Pending {
		conn := got(w.dial(0, creds, native("n")))(w)
		for e := got(conn.Read())(w); e.Route.Resource != "poison"; e = got(conn.Read())(w) {
			w.must(conn.Write(e.Reply(nil)))
		}
		conn.Close(&wire.CloseError{Reason: wire.ReasonClosed})
		w.status("n", "the close is stored", func(q *dispatch.Queue) bool { return !q.Node.Online })
	}
	w.expectOutcome(poison, dispatch.SetAside)
	w.join(edge.Config{Node: "other"})
	w.status("n", "the others are acked", func(q *dispatch.Queue) bool { return q.Ended["acked"] == last.Seq-1 })
}

func TestTheNewestConnectionWins(t *testing.T) {
	onBoth(t, hub.Config{}, func(w *world) {
		tracker := got(w.Track(w.ctx))(w)
		defer tracker.Close()
		watcher := tracker.Watch()
		defer watcher.Stop()
		expect := func(want string) {
			for {
				if e := got(watcher.Next(w.ctx))(w); e.Type == presence.Connected || e.Type == presence.Disconnected {
					if text := fmt.Sprint(e.Type, " ", e.Epoch, " ", e.Reason); text != want {
						w.Fatalf("event %q, want %q", text, want)
					}
					return
				}
			}
		}
		creds := got(w.enrol("n", ""))(w)
		old := got(w.dial(0, creds, native("n")))(w)
		expect("connected 1 ")
		receipt := w.send("n", dispatch.Message{})
		first := got(old.Read())(w)

		current := got(w.dial(1, creds, native("n")))(w)
		w.expectClose(old, wire.ReasonReplaced)
		expect("disconnected 1 replaced")
		expect("connected 2 ")
		again := got(current.Read())(w)
		if again.Header.ID != first.Header.ID {
			w.Errorf("the resend has ID %s, and had %s", again.Header.ID, first.Header.ID)
		}
		w.must(current.Write(again.Reply(nil)))
		w.expectOutcome(receipt, dispatch.Acked)
		w.must(w.hubs[0].Stop()) // so its close of the old socket is certainly stored
		if n := got(w.Node(w.ctx, "n"))(w); !n.Online || n.Session.Hub != w.hubs[1].ID {
			w.Errorf("status: %+v", n)
		}
		current.Close(&wire.CloseError{Reason: wire.ReasonClosed})
		expect("disconnected 2 closed_by_edge")
	})
}

func TestTwoEdgesUnderOneNameShowAsAConflict(t *testing.T) {
	w := newWorld(t, hub.Config{})
	dir := t.TempDir()
	w.join(edge.Config{Node: "twin", Dir: dir})
	w.join(edge.Config{Node: "twin", Dir: dir, Hubs: []string{w.addr(1)}})
	w.status("twin", "a conflict", func(q *dispatch.Queue) bool {
		return q.Node.Conflict && q.Node.Session.Reason == wire.ReasonConflict && strings.Contains(q.Why, "Two edges")
	})
}

func TestADrainHandsOverWithNoDuplicate(t *testing.T) {
	onBoth(t, hub.Config{}, func(w *world) {
		creds := got(w.enrol("n", ""))(w)
		last := w.sendMany("n", 2000, 10)
		conn := got(w.dial(0, creds, native("n")))(w)
		for seq, moved := uint64(1), false; seq <= last.Seq; seq++ {
			if seq == 100 {
				w.must(w.Drain(w.ctx, w.hubs[0].ID))
			}
			e, err := conn.Read()
			if err != nil && !moved {
				w.expectReason(err, wire.ReasonDrain)
				conn, moved = got(w.dial(1, creds, native("n")))(w), true
				e, err = conn.Read()
			}
			if w.must(err); e.Meta.Seq != seq {
				w.Fatalf("got entry %d, want %d", e.Meta.Seq, seq)
			}
			w.must(conn.Write(e.Reply(nil)))
		}
		w.expectOutcome(last, dispatch.Acked)
		if w.hubs[0].Ready() == nil || w.hubs[1].Ready() != nil {
			w.Error("only the hub that drained should not be ready")
		}
	})
}

func TestTheNodeLimitIsExactOverBothTransports(t *testing.T) {
	w := newWorld(t, hub.Config{NodeLimit: 3})
	results := make(chan error)
	for i := range 8 {
		other := &world{T: t, ctx: w.ctx, hubs: w.hubs, over: []string{"websocket", "quic"}[i%2]}
		creds := got(w.enrol(fmt.Sprint("n", i), ""))(w)
		go func() {
			_, err := other.dial(0, creds, native(fmt.Sprint("n", i)))
			if err == nil { // a node that is held can always reconnect
				_, err = other.dial(0, creds, native(fmt.Sprint("n", i)))
			}
			results <- err
		}()
	}
	held := 0
	for range 8 {
		if err := <-results; err == nil {
			held++
		} else {
			w.expectReason(err, wire.ReasonNodeLimit)
		}
	}
	if held != 3 {
		t.Errorf("%d are held", held)
	}
	w.counted("farhub_connections_total", "node_limit")
}

func TestAStormIsPacedAndDropsNobody(t *testing.T) {
	const perSecond, burst, storm = 20, 8, 60
	onBoth(t, hub.Config{HandshakeRate: perSecond}, func(w *world) {
		w.join(edge.Config{Node: "held"})
		creds, results, start := got(w.enrol("storm", ""))(w), make(chan error, storm), time.Now()
		for range storm {
			go func() {
				_, err := w.dial(0, creds, native("storm"))
				results <- err
			}()
		}
		w.expectOutcome(w.send("held", dispatch.Message{}), dispatch.Acked)
		admitted := 0
		for range storm {
			if err := receive(w, results); err == nil {
				admitted++
			} else if w.over == transport.WebSocket {
				w.Errorf("TCP should wait its turn: %v", err)
			}
		}
		// A slow machine only raises this bound. The listener has taken one turn before anyone dials.
		if most := 1 + burst + int(time.Since(start).Seconds()*perSecond); admitted == 0 || admitted > most {
			w.Errorf("%d were admitted, want 1 to %d", admitted, most)
		}
		if n := got(w.Node(w.ctx, "held"))(w); n.Session.Epoch != 1 || !n.Session.Open {
			w.Errorf("the connected edge: %+v", n.Session)
		}
	})
}

func TestASilentEdgeIsClosedAndALiveOneIsNot(t *testing.T) {
	w := newWorld(t, hub.Config{Keepalive: 2 * time.Second})
	w.join(edge.Config{Node: "live"})
	for _, name := range []string{"silent", "silent-too"} {
		w.expectClose(w.raw(wire.Hello{Node: name}), wire.ReasonKeepalive) // it reads, so it gets the pings
		w.status(name, "the reason", func(q *dispatch.Queue) bool { return q.Node.Session.Reason == wire.ReasonKeepalive })
	}
	if n := got(w.Node(w.ctx, "live"))(w); n.Session.Epoch != 1 || !n.Session.Open {
		t.Errorf("the live edge: %+v", n.Session)
	}
}

func TestAnEdgeThatStopsReadingIsClosed(t *testing.T) {
	onBoth(t, hub.Config{WriteTimeout: time.Second, Keepalive: time.Hour}, func(w *world) {
		w.raw(native("deaf"))
		w.sendMany("deaf", 2, 1<<20) // a QUIC client takes one frame whether or not it is read
		w.send("deaf", dispatch.Message{Body: make([]byte, wire.MaxBody)})
		w.status("deaf", "the reason", func(q *dispatch.Queue) bool { return q.Node.Session.Reason == wire.ReasonWriteTimeout })
	})
}
