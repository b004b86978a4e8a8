// Package hub holds edges' connections. For each node that it holds, a Hub follows the node's root in the store,
// forwards what is pending, and writes the acks back.
//
// A Hub keeps nothing that matters. If it is killed, the acks of about its last second are lost, and those entries are
// sent again by whichever replica the node reaches next.
package hub

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/farhub-io/farhub/pkg/bodies"
	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/identity"
	"github.com/farhub-io/farhub/pkg/mailbox"
	"github.com/farhub-io/farhub/pkg/transport"
	"github.com/farhub-io/farhub/pkg/wire"
)

// bodyBudget bounds the large bodies that are being written to nodes.
const bodyBudget = 1 << 30

// Config tunes a Hub. Its zero value is safe.
type Config struct {
	// Name starts the hub's ID. The default is the host name.
	Name string
	// Advertise adds host names and addresses to the server certificate, beside this machine's own.
	Advertise []string
	// CA, if set, is the operator's own. It must be the store's, or the store must have none.
	CA *identity.CA
	// CertLife is how long a node's certificate lasts. The default is 365 days.
	CertLife time.Duration
	// NodeLimit is how many nodes the hub holds. The default is 50,000.
	NodeLimit int
	// HandshakeRate is how many connections a second are admitted. The default is 1,500 for each CPU.
	HandshakeRate int
	// UpstreamRate is how many frames a second, acks aside, are read from one node. The default is 2,000.
	UpstreamRate int
	// Keepalive is how long an edge may be silent. The default is 30 seconds.
	Keepalive time.Duration
	// WriteTimeout is how long a write may make no progress. The default is 30 seconds.
	WriteTimeout time.Duration
	// AckTimeout is how long to wait for an ack before counting a failed try. The default is 5 seconds.
	AckTimeout time.Duration
	// MaxTries is how many failed tries set a message aside. The default is 10.
	MaxTries int
	// DrainTime is the longest that closes are spread over. The default is 15 seconds.
	DrainTime time.Duration

	// Log and Metrics may be nil.
	Log     *slog.Logger
	Metrics prometheus.Registerer
}

func (c Config) withDefaults() (Config, error) {
	if min(c.NodeLimit, c.HandshakeRate, c.UpstreamRate, c.MaxTries) < 0 || min(c.CertLife, c.Keepalive, c.WriteTimeout, c.AckTimeout, c.DrainTime) < 0 {
		return c, errors.New("a hub's limits and timeouts cannot be negative")
	}
	host, _ := os.Hostname()
	c.Name = strings.Trim(regexp.MustCompile(`[^A-Za-z0-9]+`).ReplaceAllString(cmp.Or(c.Name, host), "-"), "-")
	c.Name = cmp.Or(c.Name[:min(len(c.Name), 57)], "hub")
	c.CertLife = cmp.Or(c.CertLife, 365*24*time.Hour)
	c.NodeLimit = cmp.Or(c.NodeLimit, 50_000)
	c.HandshakeRate = cmp.Or(c.HandshakeRate, 1500*runtime.GOMAXPROCS(0))
	c.UpstreamRate = cmp.Or(c.UpstreamRate, 2000)
	c.Keepalive = max(cmp.Or(c.Keepalive, 30*time.Second), 100*time.Millisecond)
	c.WriteTimeout = cmp.Or(c.WriteTimeout, 30*time.Second)
	c.AckTimeout = cmp.Or(c.AckTimeout, 5*time.Second)
	c.MaxTries = cmp.Or(c.MaxTries, 10)
	c.DrainTime = cmp.Or(c.DrainTime, 15*time.Second)
	c.Log = cmp.Or(c.Log, slog.New(slog.DiscardHandler))
	if c.Metrics == nil {
		c.Metrics = prometheus.NewRegistry()
	}
	return c, nil
}

// Listeners are the sockets that a Hub serves. Any may be nil.
type Listeners struct {
	WebSocket, Enrol, Unix net.Listener
	QUIC                   net.PacketConn
}

// Hub is one replica.
type Hub struct {
	// ID is new for each Hub.
	ID string

	cfg     Config
	log     *slog.Logger
	conn    *broker.Conn
	client  *dispatch.Client
	store   *mailbox.Store
	bodies  *bodies.Cache
	keys    *keyring
	metrics *metrics
	flusher flusher
	started time.Time
	live    chan *nats.Msg

	// ctx outlasts the drain, and tasks are what runs under it.
	ctx        context.Context
	cancel     context.CancelFunc
	tasks      sync.WaitGroup
	draining   context.Context
	startDrain context.CancelFunc
	connected  atomic.Int64

	mu     sync.Mutex // before any session's
	places map[string]*place
	calls  map[string]bool // in progress, by the caller's ID
	open   int             // connections from their admission until their close is stored
}

// New prepares a Hub, making the CA if it is the first. Call Run once, and close conn afterwards.
func New(ctx context.Context, conn *broker.Conn, cfg Config) (_ *Hub, err error) {
	if cfg, err = cfg.withDefaults(); err != nil {
		return nil, err
	}
	h := &Hub{
		ID: cfg.Name + "-" + strings.ToLower(rand.Text()[:5]), cfg: cfg, log: cfg.Log, conn: conn, started: time.Now(),
		bodies: bodies.NewCache(conn, bodyBudget), live: make(chan *nats.Msg, 16384), places: map[string]*place{}, calls: map[string]bool{},
	}
	h.flusher.wake = make(chan struct{}, 1)
	if h.keys, err = newKeyring(ctx, conn, cfg); err != nil {
		return nil, err
	}
	if h.client, err = dispatch.New(conn, mailbox.Quota{}); err != nil {
		return nil, err
	}
	h.store, h.metrics = h.client.Store(), newMetrics(h)
	h.ctx, h.cancel = context.WithCancel(conn.Context())
	h.draining, h.startDrain = context.WithCancel(h.ctx)
	if err := h.renewLease(ctx); err != nil {
		h.cancel()
		h.client.Close()
		return nil, err
	}
	return h, nil
}

// Ready reports why the hub should not be given new connections, or nil.
func (h *Hub) Ready() error {
	if err := h.conn.Ready(); err != nil {
		return err
	} else if h.draining.Err() != nil {
		return errors.New("draining")
	}
	return nil
}

// Run serves until ctx ends, and then drains. It closes the listeners.
func (h *Hub) Run(ctx context.Context, l Listeners) error {
	pace := rate.NewLimiter(rate.Limit(h.cfg.HandshakeRate), max(h.cfg.HandshakeRate/4, 8))
	server := &transport.Server{
		TLS: h.keys.edgeTLS(), Handshakes: pace, WriteTimeout: h.cfg.WriteTimeout, Admit: h.admit,
		OverPace: h.metrics.connections.WithLabelValues(transport.QUIC, "handshake_rate").Inc,
		Welcome:  wire.Welcome{Generation: h.conn.Install.Generation, KeepaliveMS: h.cfg.Keepalive.Milliseconds()},
	}
	doors, failed := errgroup.WithContext(h.ctx)
	if l.WebSocket != nil {
		doors.Go(func() error { return server.ServeWebSocket(h.draining, l.WebSocket, h.log) })
	}
	if l.QUIC != nil {
		quic := transport.NewQUICListener(l.QUIC, h.keys.resetKey)
		defer quic.Close()
		doors.Go(func() error { return server.ServeQUIC(h.draining, quic) })
	}
	if l.Enrol != nil {
		enroller := &identity.Enroller{Store: h.store, CA: h.keys.ca, Life: h.cfg.CertLife, Report: h.reportEnrolment}
		doors.Go(func() error {
			return transport.ServeHTTPS(h.ctx, l.Enrol, h.keys.enrolTLS(), pace, enroller.Handler(), h.log)
		})
	}
	if l.Unix != nil {
		doors.Go(func() error { return h.serveUnix(l.Unix) })
	}
	doors.Go(func() error { return h.conn.Serve(h.ctx, broker.HubSubject(h.ID), 4, h.answer) })
	for _, loop := range []func(){h.route, h.sweep, h.flush, h.ping, h.keepAlive, h.keepHouse} {
		h.tasks.Go(loop)
	}

	var drained sync.WaitGroup
	drained.Go(func() { <-h.draining.Done(); h.drain() })
	select {
	case <-ctx.Done():
	case <-failed.Done():
	}
	h.startDrain()
	drained.Wait()

	lost := context.Cause(h.conn.Context())
	h.cancel()
	err := doors.Wait()
	h.tasks.Wait()
	h.client.Close()
	leaving, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	if leaveErr := h.lease().Leave(leaving, h.conn); leaveErr != nil && lost == nil {
		h.log.Warn("the hub's lease is left to expire", "error", leaveErr)
	}
	if lost != nil {
		return fmt.Errorf("hub %s: %w", h.ID, lost)
	}
	return err
}
