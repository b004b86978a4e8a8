package dispatch

import (
	"context"
	"fmt"
	"time"

	"github.com/farhub-io/farhub/pkg/mailbox"
	"github.com/farhub-io/farhub/pkg/wire"
)

// Action is what Publish did with an envelope.
type Action string

// The actions.
const (
	Queued      Action = "queued"
	Skipped     Action = "skipped" // it is for cloud modules only
	NodeDeleted Action = "node_deleted"
	Called      Action = "called"
	Replied     Action = "replied"
)

// Published is the result of Publish.
type Published struct {
	Action Action
	// Receipt has only the node unless Action is Queued.
	Receipt Receipt
	// Reply is the answer to a call.
	Reply *wire.Envelope
}

// Publish routes one of KubeEdge's cloud-side envelopes, addressed as node/<node>/..., as CloudHub would. Like
// SendAsync it reports to done and keeps each node's order, but it waits for a call or a reply to finish. ttl applies
// if the envelope is a message.
func (c *Client) Publish(ctx context.Context, in *wire.Envelope, ttl time.Duration, done func(Published, error)) {
	e := *in
	e.Meta = wire.Meta{}
	e.Stamp()
	node, resource, err := wire.Address(e.Route.Resource)
	if err != nil {
		done(Published{}, err)
		return
	}
	e.Route.Resource = resource
	result := Published{Receipt: Receipt{Node: node}}
	finish := func(action Action, err error) { result.Action = action; done(result, err) }

	switch kind := e.Downward(); {
	case e.Route.CloudOnly():
		finish(Skipped, nil)
	case kind == wire.KindReply:
		_, err := c.exchange(ctx, node, &e, wire.KindReply)
		finish(Replied, err)
	case kind == wire.KindCall:
		result.Reply, err = c.CallEnvelope(ctx, node, &e)
		finish(Called, err)
	case e.Route.DeletesNode(node):
		c.store.UpdateAsync(ctx, node, nil, (*mailbox.Tx).Delete, func(_ *mailbox.Root, err error) { finish(NodeDeleted, err) })
	case kind == wire.KindState && resource == "":
		finish(Queued, fmt.Errorf("%w resource %q: state needs something after the node's name, as its key", ErrInvalid, in.Route.Resource))
	default:
		if kind == wire.KindState {
			e.Meta.Key, ttl = resource, 0
		}
		c.put(ctx, node, &mailbox.Item{Envelope: &e, TTL: ttl}, len(e.Body), func(r Receipt, err error) {
			if err == nil {
				result.Receipt = r
			}
			finish(Queued, err)
		})
	}
}
