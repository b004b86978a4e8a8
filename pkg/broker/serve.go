package broker

import (
	"context"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"
)

// Serve takes a share of the messages on a subject, and runs handle for up to limit of them at once. It returns nil
// when ctx ends, after the handlers have.
func (c *Conn) Serve(ctx context.Context, subject string, limit int, handle func(context.Context, *nats.Msg)) error {
	inbox := make(chan *nats.Msg, 16384)
	sub, err := c.NC.ChanQueueSubscribe(subject, "farhub", inbox)
	if err != nil {
		return err
	}
	var g errgroup.Group
	g.SetLimit(limit)
	defer func() { _ = sub.Unsubscribe(); _ = g.Wait() }()
	for {
		select {
		case msg := <-inbox:
			g.Go(func() error { handle(ctx, msg); return nil })
		case <-ctx.Done():
			return nil
		case <-c.ctx.Done():
			return context.Cause(c.ctx)
		}
	}
}
