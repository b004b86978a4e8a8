package dispatch

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/farhub-io/farhub/pkg/bodies"
	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/identity"
	"github.com/farhub-io/farhub/pkg/wire"
)

// maxHandlers bounds the requests in progress. A hub lets one node have only 128 of them.
const maxHandlers = 1024

// Request is a question from an edge.
type Request struct {
	// Node is the sender, from its certificate.
	Node string
	*wire.Envelope

	after func(context.Context)
}

// AfterReply has f run once the reply has been written to the node, or could not be. What f sends follows the reply.
func (r *Request) AfterReply(f func(context.Context)) { r.after = f }

// Handler answers a request, usually with Request.Reply. An error goes to the edge as a refusal. Nil and nil send
// nothing, which is for what a stock edge sends without waiting. The context ends when the hub stops waiting.
type Handler func(context.Context, *Request) (*wire.Envelope, error)

// Handle answers a share of the edges' requests, concurrently, until ctx ends.
func (c *Client) Handle(ctx context.Context, h Handler) error {
	return c.serve(ctx, broker.RequestSubject, h)
}

// HandleStock is Handle for stock KubeEdge nodes alone. While anyone calls it, their requests go nowhere else.
func (c *Client) HandleStock(ctx context.Context, h Handler) error {
	return c.serve(ctx, broker.StockRequestSubject, h)
}

// Gate has check decide which names may enrol, until ctx ends. See identity.ServeGate.
func (c *Client) Gate(ctx context.Context, check func(ctx context.Context, node string) error) error {
	return identity.ServeGate(ctx, c.conn, check)
}

func (c *Client) serve(ctx context.Context, subject string, h Handler) error {
	return c.conn.Serve(ctx, subject, maxHandlers, func(ctx context.Context, msg *nats.Msg) {
		if err := c.answer(ctx, msg, h); err != nil && ctx.Err() == nil {
			c.conn.Log.Warn("could not answer a request", "node", msg.Header.Get(broker.HeaderNode), "error", err)
		}
	})
}

func (c *Client) answer(ctx context.Context, msg *nats.Msg, h Handler) (err error) {
	req := &Request{Node: msg.Header.Get(broker.HeaderNode)}
	if err := wire.CheckNode(req.Node); err != nil {
		return err
	}
	if req.Envelope, err = bodies.Take(ctx, c.conn, msg); err != nil {
		return err
	}
	handling, cancel := context.WithTimeout(ctx, time.Duration(req.Meta.TimeoutMS)*time.Millisecond)
	defer cancel()
	reply, err := h(handling, req)
	if req.after != nil {
		defer req.after(ctx)
	}
	if err == nil && reply == nil {
		return msg.Respond(nil)
	} else if err == nil {
		err = reply.Check()
	}
	if err != nil {
		reply = req.Refusal(err.Error())
	}
	out := *reply
	out.Header.ParentID, out.Meta = req.Header.ID, wire.Meta{Kind: wire.KindReply}
	out.Stamp()
	packed, taken, err := bodies.Offer(handling, c.conn, msg.Reply, &out)
	if err != nil {
		return err
	} else if req.after == nil {
		defer taken()
		return c.conn.NC.PublishMsg(packed)
	}
	if _, err := c.conn.NC.RequestMsgWithContext(handling, packed); err != nil {
		return fmt.Errorf("the hub did not confirm the reply: %w", err)
	}
	return nil
}
