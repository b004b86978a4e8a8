package bench

import (
	"context"
	"crypto/tls"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Peer is the plain way to use NATS for the job: each edge is a NATS client on a WebSocket, over mutual TLS, with a
// JetStream consumer of its own. The consumers push, which costs less than pulling, and are spread over many streams.
type Peer struct {
	nodes   int
	streams int
	urls    []string
	tls     []*tls.Config // by node, each with its own session to resume
	nc      *nats.Conn
	js      jetstream.JetStream
	futures chan future
	waiter  sync.WaitGroup
	edges   []*nats.Conn
}

type future struct {
	jetstream.PubAckFuture
	done func(error)
}

// NewPeer makes the streams and consumers. If durable, both have three copies on disk, as Farhub's store does.
// Otherwise both are one copy in memory, which is the fastest that NATS offers.
func NewPeer(ctx context.Context, c *Cluster, nodes int, durable bool) (_ *Peer, err error) {
	p := &Peer{nodes: nodes, streams: 48, urls: c.WebSockets, futures: make(chan future, 8192), edges: make([]*nats.Conn, nodes)}
	for i := range nodes {
		p.tls = append(p.tls, c.ClientTLS.Clone())
		p.tls[i].ClientSessionCache = tls.NewLRUClientSessionCache(1)
	}
	stream := jetstream.StreamConfig{Storage: jetstream.MemoryStorage, Replicas: 1, Retention: jetstream.WorkQueuePolicy, MaxConsumers: nodes}
	if durable {
		p.streams, stream.Storage, stream.Replicas = 8, jetstream.FileStorage, 3
	}
	if p.nc, err = nats.Connect(c.URL); err != nil {
		return nil, err
	}
	p.waiter.Go(p.wait)
	if p.js, err = jetstream.New(p.nc, jetstream.WithPublishAsyncMaxPending(2*cap(p.futures)), jetstream.WithPublishAsyncTimeout(time.Minute)); err != nil {
		return p, err
	}
	err = Each(ctx, p.streams, 4, func(ctx context.Context, i int) error {
		cfg := stream
		cfg.Name, cfg.Subjects = fmt.Sprint("PEER_", i), []string{fmt.Sprintf("peer.%d.*", i)}
		return patiently(ctx, func(ctx context.Context) error { _, err := p.js.CreateStream(ctx, cfg); return err })
	})
	if err != nil {
		return p, err
	}
	return p, Each(ctx, nodes, 32, func(ctx context.Context, i int) error {
		return patiently(ctx, func(ctx context.Context) error {
			_, err := p.js.CreateOrUpdatePushConsumer(ctx, fmt.Sprint("PEER_", i%p.streams), jetstream.ConsumerConfig{
				Durable: fmt.Sprint("node", i), FilterSubject: p.subject(i), DeliverSubject: fmt.Sprint("edge.", i),
				AckPolicy: jetstream.AckExplicitPolicy, AckWait: 5 * time.Minute, MaxAckPending: 256, MemoryStorage: !durable,
			})
			return err
		})
	})
}

// patiently allows for a cluster that is still electing its leaders.
func patiently(ctx context.Context, try func(context.Context) error) (err error) {
	for start := time.Now(); time.Since(start) < 2*time.Minute && ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
		attempt, cancel := context.WithTimeout(ctx, 10*time.Second)
		err = try(attempt)
		if cancel(); err == nil {
			break
		}
	}
	return err
}

func (p *Peer) subject(node int) string { return fmt.Sprintf("peer.%d.%d", node%p.streams, node) }

func (p *Peer) Connect(ctx context.Context, receive func([]byte)) error {
	return Each(ctx, p.nodes, dialsAtOnce, func(_ context.Context, i int) (err error) {
		// Always the same server, since no other takes its session ticket.
		if p.edges[i], err = nats.Connect(p.urls[i%len(p.urls)], nats.Secure(p.tls[i]), nats.Timeout(time.Minute)); err != nil {
			return err
		}
		_, err = p.edges[i].Subscribe(fmt.Sprint("edge.", i), func(msg *nats.Msg) {
			receive(msg.Data)
			_ = msg.Ack()
		})
		return err
	})
}

func (p *Peer) Disconnect() {
	for _, nc := range p.edges {
		if nc != nil {
			nc.Close()
		}
	}
}

func (p *Peer) Send(_ context.Context, node int, body []byte, done func(error)) {
	ack, err := p.js.PublishAsync(p.subject(node), body)
	if err != nil {
		done(err)
		return
	}
	p.futures <- future{ack, done}
}

func (p *Peer) wait() {
	for f := range p.futures {
		select {
		case <-f.Ok():
			f.done(nil)
		case err := <-f.Err():
			f.done(err)
		}
	}
}

// Settle waits for the work queues to empty, which an ack does.
func (p *Peer) Settle(ctx context.Context) error {
	return Each(ctx, p.streams, 8, func(ctx context.Context, i int) error {
		return patiently(ctx, func(ctx context.Context) error {
			stream, err := p.js.Stream(ctx, fmt.Sprint("PEER_", i))
			if err == nil && stream.CachedInfo().State.Msgs > 0 {
				err = fmt.Errorf("%d messages are not acked", stream.CachedInfo().State.Msgs)
			}
			return err
		})
	})
}

// Close disconnects everything.
func (p *Peer) Close() {
	p.Disconnect()
	close(p.futures)
	p.waiter.Wait()
	p.nc.Close()
}
