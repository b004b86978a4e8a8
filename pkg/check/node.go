package check

import (
	"bytes"
	"context"
	"crypto/tls"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/edge"
	"github.com/farhub-io/farhub/pkg/transport"
	"github.com/farhub-io/farhub/pkg/wire"
)

const (
	window      = 256
	redialAfter = 100 * time.Millisecond
)

// node is one of the check's edges. It acks everything at once, and filters nothing.
type node struct {
	run   *run
	name  string
	hello wire.Hello
	hubs  []string // in the order in which it tries them
	tls   *tls.Config
	leave chan struct{}

	mu      sync.Mutex
	history history
}

func newNode(r *run, name string, i int) *node {
	n := &node{run: r, name: name, leave: make(chan struct{})}
	n.hello, n.hubs = wire.Hello{Node: name, Protocol: wire.Protocol, Window: window, Instance: "check"}, r.Hubs
	sockets := slices.DeleteFunc(slices.Clone(r.Hubs), func(hub string) bool { return strings.HasPrefix(hub, transport.QUIC+"://") })
	if i%3 == 2 && len(sockets) > 0 {
		n.hello, n.hubs, i = wire.Hello{Node: name}, sockets, i/3
	}
	n.hubs = slices.Concat(n.hubs[i%len(n.hubs):], n.hubs[:i%len(n.hubs)])
	return n
}

func (n *node) record(change func(*history)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change(&n.history)
}

func (n *node) enrol(ctx context.Context, token string) error {
	client, err := edge.New(edge.Config{
		Node: n.name, Hubs: n.run.Hubs, Enrol: n.run.Enrol, Token: token, Log: n.run.Log,
		OnMessage: func(context.Context, *edge.Message) error { return nil }, // it never runs
	})
	if err == nil {
		n.tls, err = client.Enrol(ctx)
	}
	return err
}

// reconnect returns once the node has given up its connection.
func (n *node) reconnect(ctx context.Context) {
	select {
	case n.leave <- struct{}{}:
	case <-ctx.Done():
	}
}

func (n *node) stayConnected(ctx context.Context) {
	var readers sync.WaitGroup
	defer readers.Wait()
	for attempt := 0; ctx.Err() == nil; attempt++ {
		hub, dialled := n.hubs[attempt%len(n.hubs)], n.run.now()
		conn, welcome, err := transport.Dial(ctx, hub, n.tls, n.hello)
		if err == nil {
			l := link{dialled: dialled, opened: n.run.now(), first: attempt == 0}
			var id int
			n.record(func(h *history) { id, h.links = len(h.links), append(h.links, l) })
			ended := make(chan error, 1)
			readers.Go(func() { ended <- n.read(ctx, conn, id) })
			err = n.hold(conn, welcome, ended)
			n.record(func(h *history) { h.links[id].left = true })
		}
		if err != nil && ctx.Err() == nil {
			n.run.Log.Debug("not connected", "node", n.name, "hub", hub, "reason", err)
			broker.Sleep(ctx, redialAfter)
		}
	}
}

// hold keeps a connection alive until it ends, or returns nil when it is time to move.
func (n *node) hold(conn transport.Conn, welcome wire.Welcome, ended <-chan error) error {
	keepalives := time.NewTicker(time.Duration(welcome.KeepaliveMS) * time.Millisecond / 3)
	defer keepalives.Stop()
	var move <-chan time.Time
	n.record(func(h *history) {
		if n.run.MoveEvery > 0 && !h.loaded {
			move = time.After(n.run.MoveEvery)
		}
	})
	for {
		select {
		case <-keepalives.C:
			// The reader notices a broken link.
			_ = conn.Write(&wire.Envelope{Route: wire.Route{Operation: wire.OpKeepalive}, Meta: wire.Meta{Kind: wire.KindKeepalive}})
		case err := <-ended:
			return err
		case <-move:
			n.run.moves.Add(1)
			return nil
		case <-n.leave:
			return nil
		}
	}
}

// read goes on after the node has left the link, so that it is the hub that has to close it.
func (n *node) read(ctx context.Context, conn transport.Conn, id int) error {
	hangUp := func() { conn.Close(&wire.CloseError{Reason: wire.ReasonClosed}) }
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)()
	for {
		e, err := conn.Read()
		if err != nil {
			return err
		}
		reply := n.arrive(e, id)
		if reply == nil {
			continue
		} else if err := conn.Write(reply); err != nil {
			return err
		}
		n.record(func(h *history) { h.acks++ })
	}
}

// arrive records an envelope and returns its answer. What comes on a link that the node has left is lost on the way.
func (n *node) arrive(e *wire.Envelope, link int) *wire.Envelope {
	n.mu.Lock()
	defer n.mu.Unlock()
	h := &n.history
	if h.links[link].left {
		return nil
	}
	reply := e.Reply(wire.Quote("OK"))
	reply.Meta.Kind = wire.KindReply
	index, err := strconv.Atoi(strings.TrimPrefix(e.Header.ID, n.name+"."))
	if err != nil || index < 0 || index >= len(h.sends) || !matches(e, n, index) {
		h.strangers = append(h.strangers, e.Header.ID)
		return reply
	}
	h.arrivals = append(h.arrivals, arrival{index: index, link: link, seq: e.Meta.Seq, at: n.run.now()})
	if h.sends[index].kind == call {
		reply.Body = e.Body
	} else {
		n.run.arrived.Add(1)
	}
	return reply
}

func matches(e *wire.Envelope, n *node, index int) bool {
	want, err := n.message(index, n.history.sends[index]).Envelope()
	return err == nil && e.Header.ID == want.Header.ID && e.Header.ResourceVersion == want.Header.ResourceVersion &&
		e.Route == want.Route && bytes.Equal(e.Body, want.Body)
}
