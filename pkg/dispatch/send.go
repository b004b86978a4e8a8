package dispatch

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/farhub-io/farhub/pkg/bodies"
	"github.com/farhub-io/farhub/pkg/mailbox"
	"github.com/farhub-io/farhub/pkg/wire"
)

const (
	// inFlightBytes bounds the sends that have been started and are not yet stored.
	inFlightBytes = 64 << 20
	sendOverhead  = 512
)

// Message is something to store for a node. With a Key it is state: a newer version replaces one that is still
// undelivered, and it is retried until acked. Without, each one is delivered, or after too many tries set aside.
type Message struct {
	// Resource tells the edge what this is about. For state it defaults to Key.
	Resource string
	// Body is up to 16 MiB of anything. Do not change it until the send has ended.
	Body []byte

	Key string
	// Version must be higher than the key's last. Zero takes the next one.
	Version uint64
	// Delete makes this the key's last version. Its Version may equal the one that it deletes.
	Delete bool

	// TTL is how long a message may wait. Zero is for ever, as it always is for state.
	TTL time.Duration

	// ID is generated if empty.
	ID string
	// Source, Group and Operation matter to a stock edge. They default to an update from KubeEdge's edge controller.
	Source, Group, Operation string
}

// Receipt identifies an accepted message.
type Receipt = mailbox.Receipt

// Outcome is what became of a message.
type Outcome = mailbox.Outcome

// The outcomes, which package mailbox describes.
const (
	Pending    = mailbox.Pending
	Acked      = mailbox.Acked
	Sent       = mailbox.Sent
	Superseded = mailbox.Superseded
	Expired    = mailbox.Expired
	SetAside   = mailbox.SetAside
	Dropped    = mailbox.Dropped
	Forgotten  = mailbox.Forgotten
)

// Envelope returns the message as it goes on the wire.
func (m Message) Envelope() (*wire.Envelope, error) {
	if m.Key == "" && (m.Delete || m.Version != 0) {
		return nil, fmt.Errorf("%w message: a version or a delete needs a key", ErrInvalid)
	}
	e := &wire.Envelope{
		Header: wire.Header{ID: m.ID},
		Route: wire.Route{
			Source: cmp.Or(m.Source, wire.SourceController), Group: cmp.Or(m.Group, wire.GroupResource),
			Operation: cmp.Or(m.Operation, wire.OpUpdate), Resource: cmp.Or(m.Resource, m.Key),
		},
		Meta: wire.Meta{Key: m.Key},
		Body: m.Body,
	}
	if m.Delete {
		e.Route.Operation = wire.OpDelete
	}
	if m.Version != 0 {
		e.Header.ResourceVersion = strconv.FormatUint(m.Version, 10)
	}
	e.Stamp()
	return e, e.Check()
}

// Send stores a message for a node, whether or not it is online or has ever joined. Once it returns nil, the message
// is on disk. If ctx ends first, it may be stored all the same.
func (c *Client) Send(ctx context.Context, node string, m Message) (Receipt, error) {
	type result struct {
		receipt Receipt
		err     error
	}
	results := make(chan result, 1)
	c.SendAsync(ctx, node, m, func(r Receipt, err error) { results <- result{r, err} })
	select {
	case r := <-results:
		return r.receipt, r.err
	case <-ctx.Done():
		return Receipt{}, context.Cause(ctx)
	}
}

// SendAsync starts a Send and calls done, which must not block, with its result. Messages to one node keep the order
// of the calls. It waits only while 64 MiB of sends are unfinished. This is the fast way to send many.
func (c *Client) SendAsync(ctx context.Context, node string, m Message, done func(Receipt, error)) {
	e, err := m.Envelope()
	if err != nil {
		done(Receipt{}, err)
		return
	}
	c.put(ctx, node, &mailbox.Item{Envelope: e, TTL: m.TTL}, len(e.Body), done)
}

// SendAll sends one message to many nodes, storing a large body once. The results are in the order of nodes.
func (c *Client) SendAll(ctx context.Context, nodes []string, m Message) ([]Receipt, []error) {
	receipts, errs := make([]Receipt, len(nodes)), make([]error, len(nodes))
	e, err := m.Envelope()
	body := bodies.New(m.Body)
	var wg sync.WaitGroup
	for i, node := range nodes {
		if errs[i] = err; err == nil {
			wg.Add(1)
			c.put(ctx, node, &mailbox.Item{Envelope: e, Body: body, TTL: m.TTL}, 0, func(r Receipt, err error) {
				receipts[i], errs[i] = r, err
				wg.Done()
			})
		}
	}
	wg.Wait()
	return receipts, errs
}

func (c *Client) put(ctx context.Context, node string, it *mailbox.Item, size int, done func(Receipt, error)) {
	weight := int64(size + sendOverhead)
	err := it.Check()
	if err == nil {
		err = c.inFlight.Acquire(ctx, weight)
	}
	if err != nil {
		done(Receipt{}, err)
		return
	}
	c.store.Send(ctx, node, it, func(r Receipt, err error) {
		c.inFlight.Release(weight)
		done(r, err)
	})
}
