package hub

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/farhub-io/farhub/pkg/bodies"
	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/transport"
	"github.com/farhub-io/farhub/pkg/wire"
)

// maxCalls bounds one node's calls in progress. With its window, that stays within a stock edge's buffer.
const maxCalls = 64

// callFailure is why a call has no reply, as one of the broker.Failure values.
type callFailure struct{ kind, detail string }

func (h *Hub) failCall(msg *nats.Msg, f *callFailure) {
	_ = msg.RespondMsg(&nats.Msg{Header: nats.Header{broker.HeaderFailure: {f.kind}}, Data: []byte(f.detail)}) // or the caller times out
}

func (h *Hub) startCall(node string, msg *nats.Msg) {
	id := msg.Header.Get(broker.HeaderCall)
	if id == "" || msg.Reply == "" {
		h.metrics.foreign.Inc()
		return
	}
	h.mu.Lock()
	h.calls[id] = true
	h.mu.Unlock()
	h.tasks.Go(func() {
		result, failure := broker.FailureOffline, &callFailure{kind: broker.FailureOffline}
		if s := h.callee(node); s != nil {
			result, failure = s.call(msg)
		}
		if failure != nil {
			// While a node moves, two hubs hear its calls, so neither can promise that it did not get one.
			if result = failure.kind; result != broker.FailureOffline {
				h.failCall(msg, failure)
			}
		}
		h.metrics.calls.WithLabelValues(result).Inc()
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.calls, id)
	})
}

// callee returns the node's connection, or nil. It waits for one that is being set up, since the edge and the watchers
// hear that it is connected a moment before the hub can write to it.
func (h *Hub) callee(node string) (s *session) {
	poll(h.ctx, time.Second, func() bool {
		h.mu.Lock()
		defer h.mu.Unlock()
		p := h.places[node]
		if p != nil && p.session != nil && p.session.open() {
			s = p.session
		}
		return p == nil || s != nil
	})
	return s
}

// answerProbe tells a caller that its call is still in progress here. Otherwise another hub may have it.
func (h *Hub) answerProbe(msg *nats.Msg) {
	h.mu.Lock()
	known := h.calls[string(msg.Data)]
	h.mu.Unlock()
	if known {
		_ = msg.Respond(nil)
	}
}

// call writes a call, or a reply that is not to be queued, and answers msg unless it returns a failure.
func (s *session) call(msg *nats.Msg) (result string, _ *callFailure) {
	conn := s.hub.conn
	head, err := wire.DecodeNative(msg.Data) // a large body is read only if the call is within the limit
	if err != nil {
		return "", &callFailure{broker.FailureInvalid, err.Error()}
	}
	replies, failure := s.expect(head.Header.ID)
	if failure != nil {
		return "", failure
	}
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if delete(s.calls, head.Header.ID); len(s.calls) == 0 {
			s.calls = nil
		}
	}()
	e, err := bodies.Take(s.ctx, conn, msg)
	if err == nil {
		err = s.writeUrgent(e)
	}
	if err != nil {
		return "", &callFailure{broker.FailureLost, err.Error()}
	} else if e.Meta.Kind == wire.KindReply {
		_ = msg.Respond(nil)
		return "answered", nil
	}

	// A little past the caller's deadline, so that its last probe finds the call.
	ctx, cancel := context.WithTimeout(s.hub.ctx, time.Duration(e.Meta.TimeoutMS)*time.Millisecond+100*time.Millisecond)
	defer cancel()
	var reply *wire.Envelope
	select {
	case reply = <-replies:
	case <-ctx.Done():
		return "timeout", nil
	case <-s.ctx.Done():
		if len(replies) == 0 {
			return "", &callFailure{broker.FailureLost, "the node's connection ended: " + string(s.closed().Reason)}
		}
		reply = <-replies
	}
	packed, taken, err := bodies.Offer(ctx, conn, msg.Reply, reply)
	if err == nil {
		err = conn.NC.PublishMsg(packed)
	}
	if err != nil {
		return "", &callFailure{broker.FailureLost, err.Error()}
	}
	taken()
	return "answered", nil
}

func (s *session) expect(id string) (chan *wire.Envelope, *callFailure) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.ctx.Err() != nil:
		return nil, &callFailure{kind: broker.FailureOffline}
	case len(s.calls) >= maxCalls:
		return nil, &callFailure{broker.FailureBusy, fmt.Sprintf("it has %d calls in progress", maxCalls)}
	case s.calls[id] != nil:
		return nil, &callFailure{broker.FailureBusy, "a call with this ID is in progress"}
	case s.calls == nil:
		s.calls = map[string]chan *wire.Envelope{}
	}
	s.calls[id] = make(chan *wire.Envelope, 1)
	return s.calls[id], nil
}

// answerCall passes a reply to the call that is waiting for it, and reports whether there is one.
func (s *session) answerCall(reply *wire.Envelope) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case s.calls[reply.Header.ParentID] <- reply:
		return true
	default:
		return false
	}
}

// writeUrgent writes ahead of the backlog. A failure closes the session.
func (s *session) writeUrgent(e *wire.Envelope) error {
	s.mu.Lock()
	conn := s.conn
	s.mu.Unlock()
	if conn == nil {
		return &wire.CloseError{Reason: wire.ReasonLinkLost}
	}
	err := conn.WriteUrgent(e)
	if err != nil {
		s.close(transport.AsClose(err, wire.ReasonLinkLost))
	}
	return err
}
