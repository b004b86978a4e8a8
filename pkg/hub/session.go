package hub

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/farhub-io/farhub/pkg/delivery"
	"github.com/farhub-io/farhub/pkg/mailbox"
	"github.com/farhub-io/farhub/pkg/transport"
	"github.com/farhub-io/farhub/pkg/wire"
)

// session is one connection of one node. Idle, it has one goroutine, its reader, and no buffers; a writer runs only
// while there is something to send.
type session struct {
	// Fixed.
	hub       *Hub
	node      string
	transport string
	instance  string
	epoch     uint64
	stock     bool
	ctx       context.Context // ends when the session closes, with a *wire.CloseError
	cancel    context.CancelCauseFunc

	heard atomic.Int64 // Unix millisecond of the last frame
	up    upstream

	mu      sync.Mutex
	conn    transport.Conn // nil until start, and fixed from then
	root    *mailbox.Root
	loaded  uint64 // entries up to here have been given to window
	replay  uint64 // entries up to here are being loaded a second time
	pages   []cachedPage
	window  delivery.Window[*mailbox.Entry]
	timer   *time.Timer
	writing bool // the writer is running
	leaving bool // the hub is draining, so nothing more is sent
	calls   map[string]chan *wire.Envelope
	unsaved unsaved
}

func newSession(h *Hub, peer transport.Peer, epoch uint64) *session {
	s := &session{hub: h, node: peer.Node, transport: peer.Transport, epoch: epoch, stock: peer.Protocol == 0, root: &mailbox.Root{}}
	s.instance = peer.Instance
	s.ctx, s.cancel = context.WithCancelCause(context.Background())
	s.window.Config = delivery.Config{Window: wire.StockWindow, AckTimeout: h.cfg.AckTimeout, MaxTries: h.cfg.MaxTries}
	if !s.stock && peer.Window > 0 {
		s.window.Window = min(peer.Window, wire.MaxWindow)
	}
	s.up.init(h.cfg.UpstreamRate)
	s.heard.Store(time.Now().UnixMilli())
	return s
}

// start takes the established connection, or nil if there is not going to be one.
func (s *session) start(conn transport.Conn) {
	if conn == nil {
		s.close(&wire.CloseError{Reason: wire.ReasonLinkLost})
		s.hub.tasks.Go(s.finish)
		return
	}
	s.mu.Lock()
	s.conn = conn
	s.wake()
	closed := s.closed()
	s.mu.Unlock()
	// A fresh goroutine, because the handshake has grown this one's stack.
	s.hub.tasks.Go(func() {
		defer s.finish()
		if closed != nil {
			conn.Close(closed)
			return
		}
		s.hub.connected.Add(1)
		defer s.hub.connected.Add(-1)
		s.close(transport.AsClose(s.read(), wire.ReasonLinkLost))
	})
	if s.hub.draining.Err() != nil {
		s.close(&wire.CloseError{Reason: wire.ReasonDrain})
	}
}

// open reports whether the connection has started and not been closed.
func (s *session) open() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.conn != nil && s.ctx.Err() == nil
}

// closed returns why the session was closed, or nil.
func (s *session) closed() *wire.CloseError {
	if s.ctx.Err() == nil {
		return nil
	}
	return transport.AsClose(context.Cause(s.ctx), wire.ReasonLinkLost)
}

// close ends the session without waiting. The first reason given stands.
func (s *session) close(why *wire.CloseError) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closeLocked(why)
}

func (s *session) closeLocked(why *wire.CloseError) {
	if s.ctx.Err() != nil {
		return
	}
	if s.cancel(why); s.timer != nil {
		s.timer.Stop()
	}
	if conn := s.conn; conn != nil {
		s.hub.tasks.Go(func() { conn.Close(why) })
	}
}

// finish stores the last acks and the reason, and gives up the node's place.
func (s *session) finish() {
	why := s.closed()
	s.hub.metrics.closes.WithLabelValues(string(why.Reason)).Inc()
	level := slog.LevelDebug
	if why.Reason == wire.ReasonBadFrame || why.Reason == wire.ReasonConflict || why.Reason == wire.ReasonWriteTimeout {
		level = slog.LevelInfo
	}
	s.hub.log.Log(s.hub.ctx, level, "closed a connection", "node", s.node, "epoch", s.epoch, "reason", why.Reason)

	s.mu.Lock()
	// These closes are no fault of an entry's. An edge that fell silent has had its overdue acks counted already.
	moved := why.Reason == wire.ReasonReplaced && s.instance != "" && s.instance == s.root.Session.Instance
	if !moved && why.Reason != wire.ReasonDrain && why.Reason != wire.ReasonStore && why.Reason != wire.ReasonKeepalive {
		s.window.Disconnect(time.Now())
	}
	if why.Reason == wire.ReasonBadFrame {
		s.unsaved.refusal = "frame: " + why.Detail
	}
	s.unsaved.release = why.Reason
	s.mu.Unlock()
	s.hub.leaveAfter(s)
}

// observe takes a version of the node's root, from any source and in any order.
func (s *session) observe(root *mailbox.Root) {
	s.mu.Lock()
	defer s.mu.Unlock()
	old := s.root
	if root.Rev <= old.Rev || root.Session.Epoch < s.epoch {
		return
	}
	s.root = root
	switch now := root.Session; {
	case root.Identity.Barred != "":
		s.closeLocked(&wire.CloseError{Reason: root.Identity.Barred})
	case now.Epoch > s.epoch && now.Conflict(time.Now()):
		s.closeLocked(&wire.CloseError{Reason: wire.ReasonConflict, Detail: "another edge is using this name, from " + now.Address})
	case now.Epoch > s.epoch:
		s.closeLocked(&wire.CloseError{Reason: wire.ReasonReplaced, Detail: "a newer connection came from " + now.Address})
	}
	s.window.Keep(s.pending)
	if old.Rev != 0 && root.Retries != old.Retries {
		s.replay, s.loaded = max(s.replay, s.loaded), 0
		s.window.Hurry(func(seq uint64) bool { return root.Trouble(seq).Tries == 0 }, time.Now())
	}
	if root.Last > s.loaded || s.window.Busy() {
		s.wake()
	}
}

func (s *session) pending(seq uint64) bool { return s.root.Outcome(seq) == mailbox.Pending }
