// Package dispatch is the cloud side's Go client. It sends state and messages to nodes, calls them, reads their events,
// answers their requests and shows why a node has not got something.
//
// A Client talks only to NATS, so it works whether or not any hub or dispatcher is running, and any number may run.
package dispatch

import (
	"context"
	"log/slog"
	"sync"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/semaphore"

	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/events"
	"github.com/farhub-io/farhub/pkg/identity"
	"github.com/farhub-io/farhub/pkg/ledger"
	"github.com/farhub-io/farhub/pkg/mailbox"
	"github.com/farhub-io/farhub/pkg/wire"
)

// Errors of a send, for errors.Is. Nothing was stored, except perhaps with ErrUnavailable.
var (
	ErrInvalid     = wire.ErrInvalid
	ErrTooLarge    = wire.ErrTooLarge
	ErrStale       = ledger.ErrStale
	ErrQueueFull   = mailbox.ErrQueueFull
	ErrStoreFull   = broker.ErrStoreFull
	ErrUnavailable = broker.ErrUnavailable
)

// Config says how to connect.
type Config struct {
	// URL is one or more NATS URLs, separated by commas.
	URL string
	// Options add credentials and TLS.
	Options []nats.Option
	// Quota is what this client allows one node's queue to reach.
	Quota mailbox.Quota
	// Log gets connection changes. Nil discards them.
	Log *slog.Logger
}

// Client is safe for concurrent use.
type Client struct {
	conn     *broker.Conn
	ownsConn bool
	store    *mailbox.Store
	inFlight *semaphore.Weighted
	closed   sync.Once
}

// Connect opens the store that a hub has made.
func Connect(ctx context.Context, cfg Config) (*Client, error) {
	conn, err := broker.Open(ctx, broker.Config{URL: cfg.URL, Options: cfg.Options, Log: cfg.Log})
	if err != nil {
		return nil, err
	}
	c, err := New(conn, cfg.Quota)
	if err != nil {
		conn.Close()
		return nil, err
	}
	c.ownsConn = true
	return c, nil
}

// New uses a connection that the caller closes, after the Client.
func New(conn *broker.Conn, quota mailbox.Quota) (*Client, error) {
	store, err := mailbox.New(conn, quota)
	if err != nil {
		return nil, err
	}
	return &Client{conn: conn, store: store, inFlight: semaphore.NewWeighted(inFlightBytes)}, nil
}

// Close gives the sends in progress two seconds to finish.
func (c *Client) Close() {
	c.closed.Do(func() {
		if c.store.Close(); c.ownsConn {
			c.conn.Close()
		}
	})
}

// Store gives a source of state its transactions on the ledger.
func (c *Client) Store() *mailbox.Store { return c.store }

// Conn returns the connection to NATS.
func (c *Client) Conn() *broker.Conn { return c.conn }

// Event is something that an edge reported.
type Event = events.Event

// Events passes edges' events to handle, one at a time, until ctx ends or handle fails. Readers that name the same
// group share its events, and each group gets them all, at least once. An event on which handle fails stays unread.
func (c *Client) Events(ctx context.Context, group string, handle func(context.Context, *Event) error) error {
	return events.Read(ctx, c.conn, group, handle)
}

// TokenSpec says what a join token allows.
type TokenSpec = identity.TokenSpec

// CreateToken returns a new join token. It cannot be read again.
func (c *Client) CreateToken(ctx context.Context, spec TokenSpec) (string, error) {
	text, _, err := identity.CreateToken(ctx, c.conn, spec)
	return text, err
}

// Tokens lists the join tokens, oldest first.
func (c *Client) Tokens(ctx context.Context) ([]identity.Token, error) {
	return identity.Tokens(ctx, c.conn, "")
}

// RevokeToken ends a join token, given its ID or its text. Nodes that it enrolled are not affected.
func (c *Client) RevokeToken(ctx context.Context, id string) error {
	return identity.RevokeToken(ctx, c.conn, id)
}
