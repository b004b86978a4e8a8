package hub_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/farhub-io/farhub/pkg/bodies"
	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/edge"
	"github.com/farhub-io/farhub/pkg/events"
	"github.com/farhub-io/farhub/pkg/hub"
	"github.com/farhub-io/farhub/pkg/wire"
	"github.com/farhub-io/farhub/test/e2e/rig"
)

func TestCallsOvertakeABacklogAndFailDistinctly(t *testing.T) {
	onBoth(t, hub.Config{}, func(w *world) {
		if _, err := w.Call(w.ctx, "n", "x", nil); !errors.Is(err, dispatch.ErrOffline) {
			w.Errorf("offline: %v", err)
		}
		w.sendMany("n", 2000, 100)
		hanging := make(chan struct{}, 2)
		n := w.join(edge.Config{
			Node:      "n",
			OnMessage: func(ctx context.Context, _ *edge.Message) error { <-ctx.Done(); return ctx.Err() },
			OnCall: func(ctx context.Context, m *edge.Message) ([]byte, error) {
				switch m.Resource {
				case "hang":
					hanging <- struct{}{}
					<-ctx.Done()
				case "fail":
					return nil, errors.New("no such door")
				}
				return append(m.Body, '!'), nil
			},
		})
		if reply := got(w.Call(w.ctx, "n", "echo", []byte("hi")))(w); string(reply) != "hi!" {
			w.Errorf("reply %q", reply)
		}
		_, err := w.Call(w.ctx, "n", "fail", nil)
		if failure, ok := errors.AsType[*dispatch.EdgeError](err); !ok || failure.Reason != "no such door" {
			w.Errorf("edge error: %v", err)
		}
		if _, err := w.Call(w.within(time.Second), "n", "hang", nil); !errors.Is(err, dispatch.ErrTimeout) {
			w.Errorf("timeout: %v", err)
		}
		receive(w, hanging)
		go func() { <-hanging; n.stop() }()
		if _, err := w.Call(w.ctx, "n", "hang", nil); !errors.Is(err, dispatch.ErrHubLost) {
			w.Errorf("link lost: %v", err)
		}
	})
}

func echo(_ context.Context, m *edge.Message) ([]byte, error) { return m.Body, nil }

func TestANodeCanBeCalledAsSoonAsItIsAnnounced(t *testing.T) {
	onBoth(t, hub.Config{}, func(w *world) {
		notices := got(w.Conn().NC.SubscribeSync(broker.NoticeSubject))(w)
		w.must(w.Conn().NC.Flush())
		for i := range 20 {
			name := fmt.Sprint("n", i)
			w.start(edge.Config{Node: name, OnCall: echo})
			got(notices.NextMsgWithContext(w.ctx))(w)
			got(w.Call(w.ctx, name, "echo", nil))(w)
		}
	})
}

// Over QUIC, a frame over 64 KiB waits for its turn. These have a body just within that, and a header that is not.
func TestManyCallsOfAMiddlingSizeAreAllAnswered(t *testing.T) {
	onBoth(t, hub.Config{}, func(w *world) {
		w.join(edge.Config{Node: "n", OnCall: echo})
		var calls errgroup.Group
		calls.SetLimit(60)
		for range 180 {
			calls.Go(func() error { _, err := w.Call(w.ctx, "n", "echo", make([]byte, 64<<10)); return err })
		}
		w.must(calls.Wait())
	})
}

func TestLargeCallsAndRepliesArriveWholeAndAreNotStored(t *testing.T) {
	w := newWorld(t, hub.Config{})
	n, body := w.join(edge.Config{Node: "n", OnCall: echo}), make([]byte, wire.MaxBody)
	_, _ = rand.Read(body)
	ctx, stop := context.WithCancel(w.ctx)
	var handler sync.WaitGroup
	defer func() { stop(); handler.Wait() }()
	handler.Go(func() {
		_ = w.Handle(ctx, func(_ context.Context, r *dispatch.Request) (*wire.Envelope, error) { return r.Reply(r.Body), nil })
	})
	for _, size := range []int{bodies.InlineLimit, bodies.InlineLimit + 1, 1 << 20, wire.MaxBody} {
		if !bytes.Equal(got(w.Call(w.ctx, "n", "echo", body[:size]))(w), body[:size]) {
			t.Errorf("a call of %d bytes came back changed", size)
		}
	}
	rig.Eventually(w, "a request's reply", func() error {
		reply, err := n.Request(w.ctx, "echo", body[:3<<20])
		if err == nil && !bytes.Equal(reply, body[:3<<20]) {
			t.Error("a request came back changed")
		}
		return err
	})
	if state := got(w.Conn().Bodies.State(w.ctx, ""))(w); state.LastSeq != 0 {
		t.Errorf("%d chunks were stored", state.LastSeq)
	}
}

func TestRequestsAreAlwaysAnswered(t *testing.T) {
	onBoth(t, hub.Config{}, func(w *world) {
		n := w.join(edge.Config{Node: "n"})
		_, err := n.Request(w.ctx, "time", nil)
		if refused, ok := errors.AsType[*edge.RefusedError](err); !ok || !strings.Contains(refused.Reason, "no dispatcher") {
			w.Fatalf("with no handler: %v", err)
		}
		w.status("n", "the refusal shows", func(q *dispatch.Queue) bool { return strings.Contains(q.Node.Refusal.Reason, "no dispatcher") })

		ctx, stop := context.WithCancel(w.ctx)
		var wg sync.WaitGroup
		defer func() { stop(); wg.Wait() }()
		wg.Go(func() {
			_ = w.Handle(ctx, func(_ context.Context, r *dispatch.Request) (*wire.Envelope, error) {
				if r.Route.Resource == "secret" {
					return nil, errors.New("not yours")
				}
				return r.Reply(fmt.Append(nil, r.Node, " sent ", len(r.Body))), nil
			})
		})
		rig.Eventually(w, "the handler", func() error { _, err := n.Request(w.ctx, "time", nil); return err })
		if reply := got(n.Request(w.ctx, "upload", make([]byte, 2<<20)))(w); string(reply) != "n sent 2097152" {
			w.Errorf("reply %q", reply)
		}
		if _, err := n.Request(w.ctx, "secret", nil); err == nil || !strings.Contains(err.Error(), "not yours") {
			w.Errorf("a handler's error: %v", err)
		}
	})
}

// read returns the next events of a group.
func (w *world) read(group string, n int) (all []*dispatch.Event) {
	w.Helper()
	ctx, stop := context.WithCancel(w.ctx)
	defer stop()
	err := w.Events(ctx, group, func(_ context.Context, e *dispatch.Event) error {
		if all = append(all, e); len(all) == n {
			stop()
		}
		return nil
	})
	if len(all) != n {
		w.Fatalf("read %d of %d events: %v", len(all), n, err)
	}
	return all
}

func TestEachGroupReadsEachEventOnce(t *testing.T) {
	onBoth(t, hub.Config{}, func(w *world) {
		n, broken := w.join(edge.Config{Node: "a.b"}), errors.New("broken")
		sizes := []int{0, 10, 100_000, 2 << 20}
		for _, size := range sizes {
			w.must(n.Emit(w.ctx, "reading", make([]byte, size)))
		}
		if err := w.Events(w.ctx, "audit", func(context.Context, *dispatch.Event) error { return broken }); !errors.Is(err, broken) {
			w.Fatalf("a failing handler: %v", err)
		}
		listing := got(bodies.List(w.ctx, w.Conn()))(w)
		if w.must(events.Spare(w.ctx, w.Conn(), listing.IDs)); len(listing.IDs) != 0 {
			w.Error("an unread event's body would be collected")
		}
		for _, members := range [][]*dispatch.Event{append(w.read("billing", 1), w.read("billing", 3)...), w.read("audit", 4)} {
			seen := map[int]bool{}
			for _, e := range members {
				seen[len(e.Body)] = e.Node == "a.b"
			}
			for _, size := range sizes {
				if !seen[size] {
					w.Errorf("the event of %d bytes is missing from %v", size, seen)
				}
			}
		}
		rig.Eventually(w, "read events are removed", func() error {
			if state := got(w.Conn().Events.State(w.ctx, ""))(w); state.Msgs > 0 {
				return fmt.Errorf("%d are left", state.Msgs)
			}
			return nil
		})
	})
}

func TestEventsHaveAQuotaAndExpiryIsCounted(t *testing.T) {
	w := newWorld(t, hub.Config{})
	loud, quiet := w.join(edge.Config{Node: "loud"}), w.join(edge.Config{Node: "quiet"})
	stored, big := uint64(0), make([]byte, 129<<10)
	err := loud.Emit(w.ctx, "dump", big)
	for ; err == nil && stored < 1000; stored++ {
		err = loud.Emit(w.ctx, "dump", big)
	}
	if refused, ok := errors.AsType[*edge.RefusedError](err); !ok || !strings.Contains(refused.Reason, "quota") || stored != 128 {
		t.Fatalf("after %d: %v", stored, err)
	}
	w.must(quiet.Emit(w.ctx, "dump", big))
	w.counted("farhub_events_total", "quota")
	if expired := got(events.Trim(w.ctx, w.Conn(), time.Hour))(w); expired != 0 {
		t.Errorf("%d expired early", expired)
	}
	if expired := got(events.Trim(w.ctx, w.Conn(), 0))(w); expired != stored+1 {
		t.Errorf("%d expired, want %d", expired, stored+1)
	}
	w.must(loud.Emit(w.ctx, "dump", big))
}

func TestAFloodIsSlowedAndFalseAcksChangeNothing(t *testing.T) {
	onBoth(t, hub.Config{UpstreamRate: 20, AckTimeout: time.Hour}, func(w *world) {
		victim := w.raw(native("victim"))
		pending := w.send("victim", dispatch.Message{})
		theirs := got(victim.Read())(w)
		flood := w.raw(native("flood"))
		w.must(flood.Write(slices.Repeat([]*wire.Envelope{theirs.Reply(nil)}, 400)...))
		w.counted("farhub_throttled_seconds_total", "")
		w.join(edge.Config{Node: "bystander"})
		w.expectOutcome(w.send("bystander", dispatch.Message{}), dispatch.Acked)

		// Its own ack comes after the false ones, so they have all been read by then.
		own := w.send("flood", dispatch.Message{})
		ack := got(flood.Read())(w).Reply(nil)
		w.must(flood.Write(ack, ack))
		w.expectOutcome(own, dispatch.Acked)
		if outcome := got(w.Status(w.ctx, pending))(w); outcome != dispatch.Pending {
			w.Errorf("another node's ack made it %s", outcome)
		}
	})
}
