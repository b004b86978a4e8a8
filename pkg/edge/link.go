package edge

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/farhub-io/farhub/pkg/transport"
	"github.com/farhub-io/farhub/pkg/wire"
)

// ErrDisconnected means that there was no connection, or that it ended before the answer came.
var ErrDisconnected = errors.New("not connected")

// RefusedError is the cloud's refusal of an event or a request.
type RefusedError struct{ Reason string }

func (e *RefusedError) Error() string { return "refused: " + e.Reason }

// link is one connection.
type link struct {
	conn    transport.Conn
	welcome wire.Welcome
	ctx     context.Context
	cancel  context.CancelCauseFunc
	tasks   sync.WaitGroup
	wake    chan struct{}

	mu      sync.Mutex
	acks    []*wire.Envelope
	waiting map[string]chan *wire.Envelope
}

func newLink(ctx context.Context, conn transport.Conn, welcome wire.Welcome) *link {
	l := &link{conn: conn, welcome: welcome, wake: make(chan struct{}, 1), waiting: map[string]chan *wire.Envelope{}}
	l.ctx, l.cancel = context.WithCancelCause(ctx)
	return l
}

// run reads until the link ends, and returns why it did.
func (l *link) run(c *Client) error {
	defer l.tasks.Wait()
	l.tasks.Go(l.write)
	for {
		e, err := l.conn.Read()
		if err != nil {
			l.cancel(err)
			// The hub's reason is worth more than the error of a write that ran into its close.
			if cause := context.Cause(l.ctx); errors.Is(cause, errRenewed) || errors.Is(cause, context.Canceled) {
				return cause
			}
			return err
		}
		switch e.Meta.Kind {
		case wire.KindState, wire.KindMessage:
			c.inbox.add(l, e)
		case wire.KindCall:
			l.tasks.Go(func() { l.answer(e, c.cfg.OnCall) })
		case wire.KindReply:
			l.mu.Lock()
			select {
			case l.waiting[e.Header.ParentID] <- e:
			default:
			}
			l.mu.Unlock()
		}
	}
}

// write sends acks, as many at a time as have gathered, and keepalives. It closes the connection at the end.
func (l *link) write() {
	period := time.Duration(l.welcome.KeepaliveMS) * time.Millisecond / 3
	keepalives := time.NewTicker(period)
	defer keepalives.Stop()
	for err := error(nil); ; {
		select {
		case <-keepalives.C:
			err = l.conn.Write(&wire.Envelope{Route: wire.Route{Operation: wire.OpKeepalive}, Meta: wire.Meta{Kind: wire.KindKeepalive}})
		case <-l.wake:
			err = l.flush()
			keepalives.Reset(period) // an ack shows as much
		case <-l.ctx.Done():
			bye := &wire.CloseError{Reason: wire.ReasonClosed}
			defer time.AfterFunc(time.Second, func() { l.conn.Close(bye) }).Stop()
			_ = l.flush() // what is not acked comes again
			l.conn.Close(bye)
			return
		}
		if err != nil {
			sleep(l.ctx, 100*time.Millisecond) // for the reader to find the hub's reason
			l.cancel(err)
		}
	}
}

func (l *link) flush() error {
	l.mu.Lock()
	acks := l.acks
	l.acks = nil
	l.mu.Unlock()
	if len(acks) == 0 {
		return nil
	}
	return l.conn.Write(acks...)
}

// replyTo makes the answer to an envelope: body, or the refusal if err is set.
func replyTo(e *wire.Envelope, body []byte, err error) *wire.Envelope {
	reply := &wire.Envelope{Header: wire.Header{ParentID: e.Header.ID}, Meta: wire.Meta{Kind: wire.KindReply}, Body: body}
	if err == nil {
		err = reply.Check()
	}
	if err != nil {
		text := err.Error()
		reply.Route.Operation, reply.Body = wire.OpError, wire.Quote(text[:min(len(text), 4096)])
	}
	return reply
}

func (l *link) ack(e *wire.Envelope, err error) {
	l.mu.Lock()
	l.acks = append(l.acks, replyTo(e, nil, err))
	l.mu.Unlock()
	signal(l.wake)
}

func signal(wake chan struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

func (l *link) answer(e *wire.Envelope, handle func(context.Context, *Message) ([]byte, error)) {
	ctx, cancel := context.WithTimeout(l.ctx, time.Duration(e.Meta.TimeoutMS)*time.Millisecond)
	defer cancel()
	body, err := []byte(nil), errors.New("this node answers no calls")
	if handle != nil {
		body, err = handle(ctx, messageOf(e))
	}
	if ctx.Err() == nil { // otherwise the caller has its own error
		_ = l.conn.WriteUrgent(replyTo(e, body, err)) // the reader notices a broken link
	}
}

// ask sends an event or a request, and waits for the answer.
func (l *link) ask(ctx context.Context, e *wire.Envelope) ([]byte, error) {
	replies := make(chan *wire.Envelope, 1)
	l.mu.Lock()
	l.waiting[e.Header.ID] = replies
	l.mu.Unlock()
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.waiting, e.Header.ID)
	}()
	if err := l.conn.WriteUrgent(e); err != nil {
		l.cancel(err)
	}
	select {
	case reply := <-replies:
		if reply.Failed() {
			return nil, &RefusedError{reply.Text()}
		}
		return reply.Body, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-l.ctx.Done():
		return nil, fmt.Errorf("%w: %w", ErrDisconnected, context.Cause(l.ctx))
	}
}
