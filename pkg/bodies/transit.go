package bodies

import (
	"context"
	"fmt"
	"strconv"

	"github.com/nats-io/nats.go"

	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/wire"
)

// Offer makes a message for one reader of an envelope of any size, and stores nothing. A large body stays here until
// the reader's Take has fetched it, or ctx ends; wait returns then.
func Offer(ctx context.Context, c *broker.Conn, subject string, e *wire.Envelope) (msg *nats.Msg, wait func(), err error) {
	msg, id := pack(subject, e)
	if id == "" {
		return msg, func() {}, nil
	}
	ctx, end := context.WithCancel(ctx)
	body, left := e.Body, (len(e.Body)+chunk-1)/chunk
	sub, err := c.NC.Subscribe(broker.TransitSubject(id), func(ask *nats.Msg) {
		if from, err := strconv.Atoi(string(ask.Data)); err == nil && from >= 0 && from < len(body) {
			_ = ask.Respond(body[from:min(from+chunk, len(body))]) // or the reader gives up
			if left--; left == 0 {
				end()
			}
		}
	})
	if err != nil {
		end()
		return nil, nil, err
	}
	context.AfterFunc(ctx, func() { _ = sub.Unsubscribe() })
	return msg, func() { <-ctx.Done() }, nil
}

// Take undoes Offer. It returns ErrMissing if the sender has gone.
func Take(ctx context.Context, c *broker.Conn, msg *nats.Msg) (*wire.Envelope, error) {
	e, err := wire.DecodeNative(msg.Data)
	if ref := RefOf(msg.Header); err == nil && ref.ID != "" {
		e.Body, err = assemble(ctx, ref, func(ctx context.Context, from int) ([]byte, error) {
			part, err := c.Fetch(ctx, broker.TransitSubject(ref.ID), []byte(strconv.Itoa(from)))
			if err != nil && ctx.Err() == nil {
				err = fmt.Errorf("%w: its sender does not answer", ErrMissing)
			}
			return part, err
		})
	}
	return e, err
}
