package hub

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/farhub-io/farhub/pkg/bodies"
	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/events"
	"github.com/farhub-io/farhub/pkg/wire"
)

const (
	// upstreamBytes bounds a node's requests in progress, and again its events. Each counts for at least
	// upstreamWeight, so there are at most 128.
	upstreamBytes  = 32 << 20
	upstreamWeight = 256 << 10
	// frameBytes is how much of a body counts as one more frame against the node's rate.
	frameBytes = 64 << 10
	// requestTimeout is well within a kubelet's lease, so that it can try again in time.
	requestTimeout = 15 * time.Second
)

// upstream is a session's share of the hub for what the edge starts.
type upstream struct {
	pace             *rate.Limiter
	requests, events *semaphore.Weighted

	mu      sync.Mutex
	line    []*wire.Envelope // events to store, in order
	storing bool
}

func (u *upstream) init(perSecond int) {
	u.pace = rate.NewLimiter(rate.Limit(perSecond), max(perSecond, 1+wire.MaxBody/frameBytes))
	u.requests, u.events = semaphore.NewWeighted(upstreamBytes), semaphore.NewWeighted(upstreamBytes)
}

func weight(e *wire.Envelope) int64 { return int64(max(len(e.Body), upstreamWeight)) }

// read is the reader. A node that floods is slowed by not being read, which costs the others nothing.
func (s *session) read() error {
	for {
		e, err := s.conn.Read()
		if err != nil {
			return err
		}
		s.heard.Store(time.Now().UnixMilli())
		switch e.Upward() {
		case wire.KindKeepalive:
		case wire.KindReply:
			if s.answerCall(e) || s.settle(e) {
				continue // the hub asked for it, so it is not the node's to pay for
			}
			s.hub.metrics.unmatched.Inc()
		case wire.KindEvent:
			err = s.queueEvent(e)
		case wire.KindRequest:
			err = s.startRequest(e)
		default:
			err = &wire.CloseError{Reason: wire.ReasonBadFrame, Detail: fmt.Sprintf("an edge cannot send kind %.40q", e.Meta.Kind)}
		}
		if err != nil {
			return err
		}
		if delay := s.up.pace.ReserveN(time.Now(), 1+len(e.Body)/frameBytes).Delay(); delay > 0 {
			s.hub.metrics.throttled.Add(delay.Seconds())
			broker.Sleep(s.ctx, delay)
		}
	}
}

// reply writes the answer to something that the edge started.
func (s *session) reply(e *wire.Envelope) error {
	e.Meta = wire.Meta{Kind: wire.KindReply}
	return s.writeUrgent(e)
}

func (s *session) queueEvent(e *wire.Envelope) error {
	u := &s.up
	if err := u.events.Acquire(s.ctx, weight(e)); err != nil {
		return err
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.line = append(u.line, e); !u.storing {
		u.storing = true
		s.hub.tasks.Go(s.storeEvents)
	}
	return nil
}

// storeEvents goes on after the session closes, because a stock edge never sends an event twice.
func (s *session) storeEvents() {
	for u := &s.up; ; {
		u.mu.Lock()
		line := u.line
		u.line, u.storing = nil, len(line) > 0
		if u.mu.Unlock(); len(line) == 0 {
			return
		}
		for _, e := range line {
			s.storeEvent(e)
			u.events.Release(weight(e))
		}
	}
}

func (s *session) storeEvent(e *wire.Envelope) {
	e.Meta = wire.Meta{Kind: wire.KindEvent}
	err := events.Store(s.hub.ctx, s.hub.conn, s.node, e)
	result, answer := "stored", e.Reply(nil)
	switch {
	case errors.Is(err, events.ErrQuota):
		result = "quota"
	case errors.Is(err, broker.ErrStoreFull):
		result = "store_full"
	case err != nil:
		result = "store_unavailable"
	}
	if s.hub.metrics.events.WithLabelValues(result).Inc(); err != nil {
		s.refused("event: " + err.Error())
		answer = e.Refusal(err.Error())
	}
	if !s.stock {
		_ = s.reply(answer) // a failure closes the session
	}
}

func (s *session) startRequest(e *wire.Envelope) error {
	if !s.up.requests.TryAcquire(weight(e)) {
		return s.refuseRequest(e, "busy", "this node has too many requests in progress")
	}
	s.hub.tasks.Go(func() {
		defer s.up.requests.Release(weight(e))
		start := time.Now()
		err := s.request(e)
		s.hub.metrics.requestTime.Observe(time.Since(start).Seconds())
		switch {
		case err == nil:
			s.hub.metrics.requests.WithLabelValues("answered").Inc()
		case errors.Is(err, nats.ErrNoResponders):
			_ = s.refuseRequest(e, "no_handler", "no dispatcher is handling requests")
		case errors.Is(err, context.DeadlineExceeded):
			_ = s.refuseRequest(e, "timeout", "no dispatcher answered in time")
		default:
			_ = s.refuseRequest(e, "failed", err.Error())
		}
	})
	return nil
}

func (s *session) refuseRequest(e *wire.Envelope, result, reason string) error {
	s.hub.metrics.requests.WithLabelValues(result).Inc()
	s.refused("request: " + reason)
	return s.reply(e.Refusal(reason))
}

// request has a dispatcher answer. It outlives the session, since a stock edge takes a reply on its next connection.
func (s *session) request(e *wire.Envelope) error {
	timeout, subject := requestTimeout, broker.RequestSubject
	if s.stock {
		subject = broker.StockRequestSubject
	} else if ms := e.Meta.TimeoutMS; ms > 0 {
		timeout = time.Duration(min(ms, 300_000)) * time.Millisecond
	}
	ctx, cancel := context.WithTimeout(s.hub.ctx, timeout)
	defer cancel()
	e.Meta = wire.Meta{Kind: wire.KindRequest, TimeoutMS: timeout.Milliseconds()}
	conn := s.hub.conn
	msg, _, err := bodies.Offer(ctx, conn, subject, e)
	if err != nil {
		return err
	}
	msg.Header.Set(broker.HeaderNode, s.node)
	answer, err := conn.NC.RequestMsgWithContext(ctx, msg)
	if s.stock && errors.Is(err, nats.ErrNoResponders) {
		msg.Subject = broker.RequestSubject
		answer, err = conn.NC.RequestMsgWithContext(ctx, msg)
	}
	if err != nil || len(answer.Data) == 0 {
		return err
	}
	reply, err := bodies.Take(ctx, conn, answer)
	if err != nil {
		return err
	}
	if now := s.hub.session(s.node); now != nil {
		_ = now.reply(reply)
	}
	if answer.Reply != "" {
		_ = answer.Respond(nil) // the dispatcher is waiting to follow the reply with something
	}
	return nil
}
