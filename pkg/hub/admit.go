package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/identity"
	"github.com/farhub-io/farhub/pkg/mailbox"
	"github.com/farhub-io/farhub/pkg/transport"
	"github.com/farhub-io/farhub/pkg/wire"
)

// conflictPause slows two edges that fight over one name, even if they ignore being told to back off.
const conflictPause = 250 * time.Millisecond

// place is the hub's interest in one node. It exists from before a connection's claim until after its release, so no
// change to the root is missed in between, and it counts once against the node limit however many sockets the node has.
type place struct {
	sub     *nats.Subscription
	users   int
	session *session      // the newest, or nil
	early   *mailbox.Root // the newest root heard while a claim was in progress
}

func (h *Hub) admit(ctx context.Context, peer transport.Peer) (func(transport.Conn), error) {
	s, err := h.claim(ctx, peer)
	if err != nil {
		refusal := transport.AsClose(err, wire.ReasonStore)
		h.metrics.connections.WithLabelValues(peer.Transport, string(refusal.Reason)).Inc()
		h.log.Info("refused a connection", "node", peer.Node[:min(len(peer.Node), wire.MaxNodeName)], "from", peer.Addr, "reason", refusal.Error())
		return nil, refusal
	}
	h.metrics.connections.WithLabelValues(peer.Transport, "accepted").Inc()
	return s.start, nil
}

// claim makes the peer its node's newest connection, in the store and then here.
func (h *Hub) claim(ctx context.Context, peer transport.Peer) (*session, error) {
	if err := identity.Match(peer.Cert, peer.Node); err != nil {
		return nil, err
	} else if peer.Protocol != 0 && peer.Protocol != wire.Protocol {
		return nil, &wire.CloseError{Reason: wire.ReasonProtocol, Detail: fmt.Sprintf("this hub speaks protocol %d", wire.Protocol)}
	}
	// A header is a slice of the whole request, which an idle connection must not keep.
	peer.Node, peer.Instance = strings.Clone(peer.Node), strings.Clone(peer.Instance[:min(len(peer.Instance), 32)])
	if err := h.enter(peer.Node); err != nil {
		return nil, err
	}

	// The claim is not abandoned if the edge hangs up, since it may have happened and would then need its release.
	var epoch uint64
	var refusal error
	done := make(chan error, 1)
	var root *mailbox.Root
	h.store.UpdateAsync(ctx, peer.Node, nil, func(tx *mailbox.Tx) error {
		if refusal = identity.Accept(tx, peer.Cert); refusal != nil {
			tx.Refuse("connection from " + peer.Addr + ": " + refusal.Error())
			return nil
		}
		epoch = tx.Claim(mailbox.Session{Hub: h.ID, Transport: peer.Transport, Address: peer.Addr, Protocol: peer.Protocol, Instance: peer.Instance})
		return nil
	}, func(r *mailbox.Root, err error) { root = r; done <- err })
	if err := <-done; err != nil || refusal != nil {
		h.leave(peer.Node, nil)
		h.release()
		return nil, cmp.Or(err, refusal)
	}
	if root.Session.Conflict(time.Now()) {
		broker.Sleep(ctx, conflictPause)
	}

	s := newSession(h, peer, epoch)
	h.mu.Lock()
	p := h.places[peer.Node]
	old, early := p.session, p.early
	if old == nil || old.epoch < epoch {
		p.session = s
	}
	h.mu.Unlock()
	if old != nil {
		old.observe(root)
	}
	if s.observe(root); early != nil {
		s.observe(early)
	}
	return s, nil
}

// enter takes a place for the node, or shares the one that it has.
func (h *Hub) enter(node string) error {
	h.mu.Lock()
	p := h.places[node]
	var old *session
	var err error
	switch {
	case h.draining.Err() != nil:
		err = &wire.CloseError{Reason: wire.ReasonDrain}
	case p != nil:
		p.users++
		old = p.session
	case len(h.places) >= h.cfg.NodeLimit:
		err = &wire.CloseError{Reason: wire.ReasonNodeLimit, Detail: fmt.Sprintf("hub %s holds its limit of %d nodes", h.ID, h.cfg.NodeLimit)}
		defer h.store.UpdateAsync(h.ctx, node, nil, func(tx *mailbox.Tx) error { tx.Refuse(err.Error()); return nil }, func(*mailbox.Root, error) {})
	default:
		p = &place{users: 1}
		if p.sub, err = h.conn.NC.ChanSubscribe(broker.LiveSubject(node, ">"), h.live); err == nil {
			h.places[node] = p
		}
	}
	if err == nil {
		h.open++
	}
	h.mu.Unlock()
	if old != nil {
		old.save(nil) // ahead of the claim, so that the new connection is not sent what the old one acked
	}
	return err
}

// leave undoes enter. s is the session that used the place, if it got that far.
func (h *Hub) leave(node string, s *session) {
	h.mu.Lock()
	defer h.mu.Unlock()
	p := h.places[node]
	if p.session == s {
		p.session = nil
	}
	if p.users--; p.users == 0 {
		_ = p.sub.Unsubscribe() // it fails only if the connection is closed
		delete(h.places, node)
	}
}

// release ends what enter began, as far as a drain is concerned.
func (h *Hub) release() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.open--
}

// session returns the node's newest connection here, or nil.
func (h *Hub) session(node string) *session {
	h.mu.Lock()
	defer h.mu.Unlock()
	if p := h.places[node]; p != nil {
		return p.session
	}
	return nil
}

func (h *Hub) sessions() []*session {
	h.mu.Lock()
	defer h.mu.Unlock()
	all := make([]*session, 0, len(h.places))
	for _, p := range h.places {
		if p.session != nil {
			all = append(all, p.session)
		}
	}
	return all
}

func (h *Hub) reportEnrolment(r *http.Request, node string, renewal bool, err error) {
	kind, result := "join", "issued"
	if renewal {
		kind = "renewal"
	}
	switch {
	case errors.Is(err, identity.ErrDenied):
		result = "denied"
	case errors.Is(err, wire.ErrInvalid):
		result = "invalid"
	case err != nil:
		result = "unavailable"
	}
	h.metrics.enrolments.WithLabelValues(kind, result).Inc()
	if node = node[:min(len(node), wire.MaxNodeName)]; err != nil {
		h.log.Info("refused a certificate", "node", node, "from", r.RemoteAddr, "kind", kind, "reason", err)
	} else {
		h.log.Debug("issued a certificate", "node", node, "from", r.RemoteAddr, "kind", kind)
	}
}
