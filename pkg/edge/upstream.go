package edge

import (
	"context"
	"errors"
	"time"

	"github.com/farhub-io/farhub/pkg/wire"
)

func upward(kind wire.Kind, resource string, body []byte) (*wire.Envelope, error) {
	e := &wire.Envelope{Route: wire.Route{Resource: resource}, Meta: wire.Meta{Kind: kind}, Body: body}
	e.Stamp()
	return e, e.Check()
}

// Emit reports an event, and returns nil once it is stored. It waits for a connection, and sends the event again if
// that ends first, until ctx ends. A node that is over its quota gets a *RefusedError.
func (c *Client) Emit(ctx context.Context, resource string, body []byte) error {
	e, err := upward(wire.KindEvent, resource, body)
	for err == nil {
		var l *link
		if l, err = c.connection(ctx); err != nil {
			break
		} else if _, err = l.ask(ctx, e); !errors.Is(err, ErrDisconnected) {
			break
		}
		err = nil
	}
	return err
}

// Request asks a dispatcher something, and returns its answer or a *RefusedError. It waits for a connection, but is
// sent only once. Without a deadline, the hub gives the dispatcher 15 seconds.
func (c *Client) Request(ctx context.Context, resource string, body []byte) ([]byte, error) {
	e, err := upward(wire.KindRequest, resource, body)
	if err != nil {
		return nil, err
	}
	l, err := c.connection(ctx)
	if err != nil {
		return nil, err
	}
	if deadline, ok := ctx.Deadline(); ok {
		e.Meta.TimeoutMS = max(1, time.Until(deadline).Milliseconds())
	}
	return l.ask(ctx, e)
}
