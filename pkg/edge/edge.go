// Package edge is the Go client for a machine in the fleet. It enrols, stays connected to one of the hubs, renews its
// certificate, hands each state and message to a handler, and acks when the handler succeeds.
//
// Delivery is at least once. While it runs, a Client drops repeats and out-of-date state; after a restart the handler
// may see again what it handled just before, so it should be idempotent.
package edge

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"

	"github.com/farhub-io/farhub/pkg/transport"
	"github.com/farhub-io/farhub/pkg/wire"
)

// Config says who the node is and where its hubs are.
type Config struct {
	// Node is the node's name.
	Node string
	// Hubs are host:port or wss://host:port for WebSocket, and quic://host:port. Any of them serves any node.
	Hubs []string
	// Enrol is the hubs' enrolment addresses, as host:port. The default is port 10002 on each of Hubs.
	Enrol []string
	// Token is a join token. It is needed until the node has a certificate, and a new one enrols a revoked node again.
	Token string
	// Dir keeps the node's key and certificate. If it is empty they are lost with the process, and the name can be
	// enrolled again only with a token made for it.
	Dir string
	// Window is how many messages may be unacked, up to 1,024. The default is 256.
	Window int

	// OnMessage is given each state and message, one at a time and in order. If it fails, the message comes again
	// later, and the error's text shows in the node's queue.
	OnMessage func(context.Context, *Message) error
	// OnCall answers calls, concurrently. If it is nil, callers get an error.
	OnCall func(context.Context, *Message) ([]byte, error)
	// OnConnect and OnDisconnect may be nil. They must not block.
	OnConnect    func(hub string)
	OnDisconnect func(hub string, why error)
	// Log gets the reasons for failing to connect. The default is slog.Default().
	Log *slog.Logger
}

// Message is a state, a message or a call.
type Message struct {
	ID       string
	Resource string
	Body     []byte
	// Key is set for state, with its Version. Deleted means that the key is gone.
	Key     string
	Version uint64
	Deleted bool
	// Seq is the position in the node's queue, and 0 for a call.
	Seq uint64
}

func messageOf(e *wire.Envelope) *Message {
	version, _ := e.Version() // the sender has checked it
	return &Message{
		ID: e.Header.ID, Resource: e.Route.Resource, Body: e.Body, Seq: e.Meta.Seq,
		Key: e.Meta.Key, Version: version, Deleted: e.Meta.Key != "" && e.Route.Operation == wire.OpDelete,
	}
}

// Client is one node. It is safe for concurrent use.
type Client struct {
	cfg      Config
	instance string
	inbox    inbox
	creds    *credentials // belongs to Run

	mu      sync.Mutex
	link    *link         // nil while there is no connection
	changed chan struct{} // closed when link changes
}

// New checks the configuration. Nothing happens until Run.
func New(cfg Config) (*Client, error) {
	if err := wire.CheckNode(cfg.Node); err != nil {
		return nil, err
	} else if len(cfg.Hubs) == 0 || cfg.OnMessage == nil {
		return nil, errors.New("edge.Config needs Hubs and OnMessage")
	} else if cfg.Window < 0 || cfg.Window > wire.MaxWindow {
		return nil, fmt.Errorf("edge.Config.Window must be between 0 and %d", wire.MaxWindow)
	}
	var defaults []string
	for _, address := range cfg.Hubs {
		u, err := transport.ParseAddress(address)
		if err != nil {
			return nil, err
		}
		defaults = append(defaults, net.JoinHostPort(u.Hostname(), "10002"))
	}
	if len(cfg.Enrol) == 0 {
		cfg.Enrol = defaults
	}
	cfg.Window, cfg.Log = cmp.Or(cfg.Window, 256), cmp.Or(cfg.Log, slog.Default())
	return &Client{cfg: cfg, instance: rand.Text()[:12], inbox: inbox{wake: make(chan struct{}, 1)}, changed: make(chan struct{})}, nil
}

// Run is New and Client.Run, for a node that only listens.
func Run(ctx context.Context, cfg Config) error {
	c, err := New(cfg)
	if err != nil {
		return err
	}
	return c.Run(ctx)
}

func (c *Client) setLink(l *link) {
	c.mu.Lock()
	defer c.mu.Unlock()
	close(c.changed)
	c.link, c.changed = l, make(chan struct{})
}

// connection waits until there is one.
func (c *Client) connection(ctx context.Context) (*link, error) {
	for {
		c.mu.Lock()
		l, changed := c.link, c.changed
		c.mu.Unlock()
		if l != nil && l.ctx.Err() == nil {
			return l, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, fmt.Errorf("%w: %w", ErrDisconnected, context.Cause(ctx))
		}
	}
}
