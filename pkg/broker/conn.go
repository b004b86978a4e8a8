// Package broker connects to NATS and owns Farhub's subject names and its versioned stream layout.
//
// Every stream but the events holds one value per subject, and is used as a table with compare-and-set. Nothing here
// knows what the values mean. Calls ride out a leader election by retrying for up to RetryBudget.
package broker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/mod/semver"
	"golang.org/x/sync/semaphore"
)

// MinServer is the oldest nats-server that Farhub works with. 2.14.0 deletes a server's record of its streams when its
// disk fills, so a cluster whose disks fill together loses everything.
const MinServer = "2.14.1"

// Config says how to reach the store.
type Config struct {
	// URL is one or more NATS URLs, separated by commas.
	URL string
	// Options add credentials and TLS.
	Options []nats.Option
	// Create makes the layout if the store is empty. Only hubs set it.
	Create bool
	// Replicas is the number of copies in a new store. Zero means 3 on a cluster and 1 on a single server.
	Replicas int
	// Shards is the number of streams that a new store spreads its nodes over. Zero means 2, or 8 with one copy.
	Shards int
	// MaxBytes is the size at which a new store refuses sends. Zero means 16 GiB.
	MaxBytes int64
	// InstallID, if set, is the only install to accept. See ErrStoreLost.
	InstallID string
	// Log gets connection changes. Nil discards them.
	Log *slog.Logger
}

// Conn is an open store.
type Conn struct {
	NC      *nats.Conn
	JS      jetstream.JetStream
	Install Install
	Log     *slog.Logger

	Shards []*Stream // nodes' roots and pages
	Bodies *Stream   // large bodies, shared between nodes
	Events *Stream
	Meta   *Stream // the install record, the CA and tokens
	leases *Stream

	replies  replies
	fetches  *semaphore.Weighted
	lastSeen atomic.Int64 // nanoseconds from opened to when the store last answered the watchdog
	opened   time.Time
	ctx      context.Context
	cancel   context.CancelCauseFunc
	wg       sync.WaitGroup
}

// Open connects and checks the layout. Close the result.
func Open(ctx context.Context, cfg Config) (*Conn, error) {
	c, err := Dial(cfg)
	if err != nil {
		return nil, err
	}
	if err := c.openLayout(ctx, cfg); err != nil {
		c.Close()
		return nil, err
	}
	c.lastSeen.Store(int64(time.Since(c.opened)))
	c.wg.Go(c.watchdog)
	return c, nil
}

// Dial connects without looking at the store. Only a restore has a use for that.
func Dial(cfg Config) (*Conn, error) {
	c := &Conn{Log: cfg.Log, opened: time.Now(), fetches: semaphore.NewWeighted(maxFetches)}
	if c.Log == nil {
		c.Log = slog.New(slog.DiscardHandler)
	}
	opts := append([]nats.Option{
		nats.Name("farhub"),
		nats.MaxReconnects(-1),
		nats.IgnoreAuthErrorAbort(),
		nats.ReconnectWait(250 * time.Millisecond),
		nats.PingInterval(3 * time.Second),
		nats.MaxPingsOutstanding(3),
		nats.FlusherTimeout(10 * time.Second),
		// Otherwise a write that times out is dropped from a connection that lives on, subscriptions and all.
		nats.ReconnectOnFlusherError(),
		// Callers retry by themselves; a buffer would replay calls that they have given up on.
		nats.ReconnectBufSize(-1),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) {
			if err != nil {
				c.Log.Warn("lost NATS; reconnecting", "error", err)
			}
		}),
		nats.ReconnectHandler(func(nc *nats.Conn) { c.Log.Info("reconnected to NATS", "server", nc.ConnectedServerName()) }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { c.Log.Warn("NATS error", "error", err) }),
	}, cfg.Options...)
	nc, err := nats.Connect(cfg.URL, opts...)
	if err != nil {
		return nil, fmt.Errorf("%w: connect to NATS at %s: %w", ErrUnavailable, Redact(cfg.URL), redactURLError(err))
	}
	c.NC = nc
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	c.Meta = c.stream("META", "meta")
	if c.JS, err = jetstream.New(nc); err == nil {
		err = errors.Join(checkServer(nc), c.replies.listen(nc))
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func checkServer(nc *nats.Conn) error {
	if v := nc.ConnectedServerVersion(); semver.Compare("v"+v, "v"+MinServer) < 0 {
		return fmt.Errorf("nats-server %s is too old: Farhub needs %s or later", v, MinServer)
	}
	if nc.MaxPayload() < 1<<20 {
		return fmt.Errorf("NATS has max_payload %d: Farhub needs the default, 1MB, or more", nc.MaxPayload())
	}
	return nil
}

// Redact removes credentials from a list of URLs.
func Redact(urls string) string {
	list := strings.Split(urls, ",")
	for i, u := range list {
		list[i] = u[strings.LastIndexByte(u, '@')+1:]
	}
	return strings.Join(list, ",")
}

// redactURLError drops the URL that a parse error quotes, password and all.
func redactURLError(err error) error {
	if bad, ok := errors.AsType[*url.Error](err); ok {
		return bad.Err
	}
	return err
}

// Context ends when the Conn is closed or its store is found to have been replaced. The cause says which.
func (c *Conn) Context() context.Context { return c.ctx }

// Close disconnects, and fails the calls that are in progress.
func (c *Conn) Close() {
	c.cancel(nats.ErrConnectionClosed)
	c.NC.Close()
	c.wg.Wait()
}
