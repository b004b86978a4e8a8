package dispatch

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/mailbox"
	"github.com/farhub-io/farhub/pkg/wire"
)

// Status says what has become of a message so far.
func (c *Client) Status(ctx context.Context, r Receipt) (Outcome, error) {
	root, err := c.store.Root(ctx, r.Node)
	if err != nil {
		return Pending, err
	}
	return c.outcome(root, r), nil
}

func (c *Client) outcome(root *mailbox.Root, r Receipt) Outcome {
	if r.Generation != c.conn.Install.Generation {
		return Forgotten
	}
	return root.Outcome(r.Seq)
}

// Wait returns a message's outcome once it is no longer Pending.
func (c *Client) Wait(ctx context.Context, r Receipt) (Outcome, error) {
	outcomes, err := c.WaitAll(ctx, []Receipt{r})
	return outcomes[0], err
}

// WaitAll waits until none of the messages is Pending. If ctx ends first, it returns the outcomes so far as well.
func (c *Client) WaitAll(ctx context.Context, receipts []Receipt) ([]Outcome, error) {
	outcomes, open := make([]Outcome, len(receipts)), map[string][]int{}
	for i, r := range receipts {
		if outcomes[i] = c.outcome(&mailbox.Root{}, r); outcomes[i] == Pending {
			open[r.Node] = append(open[r.Node], i)
		}
	}
	live := make(chan *nats.Msg, 64+2*len(receipts))
	for node := range open {
		if err := wire.CheckNode(node); err != nil {
			return outcomes, err
		}
		sub, err := c.conn.NC.ChanSubscribe(broker.LiveSubject(node, broker.LiveRoot), live)
		if err != nil {
			return outcomes, err
		}
		defer func() { _ = sub.Unsubscribe() }()
	}
	observe := func(root *mailbox.Root) {
		still := open[root.Node][:0]
		for _, i := range open[root.Node] {
			if outcomes[i] = c.outcome(root, receipts[i]); outcomes[i] == Pending {
				still = append(still, i)
			}
		}
		if open[root.Node] = still; len(still) == 0 {
			delete(open, root.Node)
		}
	}

	// The live subjects are quick but may lose a root; the poll is sure.
	var cursor mailbox.Cursor
	poll := time.NewTimer(0)
	defer poll.Stop()
	for len(open) > 0 {
		select {
		case msg := <-live:
			node, _ := broker.ParseLive(msg.Subject)
			if root, err := mailbox.DecodeRoot(node, 0, msg.Data); err == nil {
				observe(root)
			}
		case <-poll.C:
			roots, err := c.store.Changed(ctx, &cursor, func() []string { return slices.Collect(maps.Keys(open)) })
			for _, root := range roots {
				observe(root)
			}
			if err != nil && c.conn.Context().Err() != nil {
				return outcomes, err
			}
			poll.Reset(500 * time.Millisecond)
		case <-ctx.Done():
			return outcomes, context.Cause(ctx)
		}
	}
	return outcomes, nil
}
