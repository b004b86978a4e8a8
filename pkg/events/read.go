package events

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/farhub-io/farhub/pkg/bodies"
	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/wire"
)

// Event is something that an edge reported.
type Event struct {
	// Node is the sender, from its certificate.
	Node   string
	Stored time.Time
	*wire.Envelope
}

// Read passes events to handle, one at a time, until ctx ends or handle fails. Readers that name the same group share
// its events, and each group gets them all, at least once. An event on which handle fails stays unread. A new group
// starts at the oldest event still stored.
func Read(ctx context.Context, c *broker.Conn, group string, handle func(context.Context, *Event) error) error {
	if wire.CheckNode(group) != nil {
		return fmt.Errorf("%w group %q: use letters, digits, '-', '_' and '.'", wire.ErrInvalid, group)
	}
	var consumer jetstream.Consumer
	err := c.Retry(ctx, func(ctx context.Context) (err error) {
		consumer, err = c.JS.CreateOrUpdateConsumer(ctx, c.Events.Name, jetstream.ConsumerConfig{
			Durable: broker.Token(group), AckPolicy: jetstream.AckExplicitPolicy, MaxAckPending: 20_000, InactiveThreshold: Retention,
		})
		return err
	})
	if err != nil {
		return fmt.Errorf("join group %s: %w", group, err)
	}
	// A small buffer, so that a slow member leaves the rest to the others.
	messages, err := consumer.Messages(jetstream.PullMaxMessagesWithBytesLimit(128, 2<<20), jetstream.PullExpiry(5*time.Second))
	if err != nil {
		return fmt.Errorf("read group %s: %w", group, err)
	}
	defer handBack(c, messages)
	for {
		msg, err := messages.Next(jetstream.NextContext(ctx))
		switch {
		case err == nil:
			if err = context.Cause(ctx); err == nil {
				err = deliver(ctx, c, msg, handle)
			}
			if err != nil {
				_ = msg.Nak()
				return err
			}
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case c.Context().Err() != nil:
			return context.Cause(c.Context())
		case errors.Is(err, jetstream.ErrConsumerDeleted), errors.Is(err, jetstream.ErrMsgIteratorClosed):
			return fmt.Errorf("group %s: %w", group, err)
		}
	}
}

// handBack returns what was fetched and not handled, which would otherwise wait for its ack to time out.
func handBack(c *broker.Conn, messages jetstream.MessagesContext) {
	messages.Drain()
	for {
		msg, err := messages.Next(jetstream.NextMaxWait(time.Second))
		if err != nil {
			break
		}
		_ = msg.Nak()
	}
	messages.Stop()
	_ = c.NC.FlushTimeout(time.Second)
}

func deliver(ctx context.Context, c *broker.Conn, msg jetstream.Msg, handle func(context.Context, *Event) error) error {
	token, _, _ := strings.Cut(strings.TrimPrefix(msg.Subject(), c.Events.Prefix), ".")
	e, err := bodies.Unpack(ctx, c, msg.Headers(), msg.Data())
	if errors.Is(err, wire.ErrInvalid) || errors.Is(err, bodies.ErrMissing) {
		c.Log.Warn("skipped an unreadable event", "node", broker.FromToken(token), "error", err)
		_ = msg.Term()
		return nil
	} else if err != nil {
		return err
	}
	meta, err := msg.Metadata()
	if err != nil {
		return err
	}
	if err := handle(ctx, &Event{Node: broker.FromToken(token), Stored: meta.Timestamp, Envelope: e}); err != nil {
		return err
	}
	_ = msg.Ack() // if it is lost, the event comes again
	return nil
}
