package broker

import (
	"cmp"
	"context"
	"errors"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"
)

// Serve takes a share of the messages on a subject, and runs handle for up to limit of them at once. It returns nil
// when ctx ends, after the handlers have.
func (c *Conn) Serve(ctx context.Context, subject string, limit int, handle func(context.Context, *nats.Msg)) error {
	// Unlike a channel, this bounds what waits by its bytes. The rest is dropped, and logged by the connection.
	sub, err := c.NC.QueueSubscribeSync(subject, "farhub")
	if err != nil {
		return err
	}
	var g errgroup.Group
	g.SetLimit(limit)
	defer func() { _ = sub.Unsubscribe(); _ = g.Wait() }()
	for {
		switch msg, err := sub.NextMsgWithContext(ctx); {
		case err == nil:
			g.Go(func() error { handle(ctx, msg); return nil })
		case ctx.Err() != nil:
			return nil
		case c.NC.IsClosed():
			return cmp.Or(context.Cause(c.ctx), err)
		case !errors.Is(err, nats.ErrSlowConsumer) && !errors.Is(err, nats.ErrNoResponders):
			return err
		}
	}
}
