package hub

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/mailbox"
)

// sweepPeriod bounds how late a node hears of a change whose live copy was lost, which NATS allows at any time.
const sweepPeriod = 4 * time.Second

// route passes on what arrives on the live subjects. It never waits for a node.
func (h *Hub) route() {
	for {
		select {
		case <-h.ctx.Done():
			return
		case msg := <-h.live:
			h.routeOne(msg)
		}
	}
}

func (h *Hub) routeOne(msg *nats.Msg) {
	node, what := broker.ParseLive(msg.Subject)
	what, token, _ := strings.Cut(what, ".")
	rev, _ := strconv.ParseUint(msg.Header.Get("Nats-Sequence"), 10, 64)
	switch {
	case what == broker.LiveCall:
		h.startCall(node, msg)
	case what == broker.LiveProbe:
		h.answerProbe(msg)
	case what == broker.LivePage && rev != 0:
		if s := h.session(node); s != nil {
			s.cachePage(mailbox.ParsePageID(token), rev, msg.Data)
		}
	case what == broker.LiveRoot && rev != 0:
		if root, err := mailbox.DecodeRoot(node, rev, msg.Data); err == nil {
			h.observe(root)
			return
		}
		fallthrough
	default:
		h.metrics.foreign.Inc()
	}
}

func (h *Hub) observe(root *mailbox.Root) {
	h.mu.Lock()
	var s *session
	if p := h.places[root.Node]; p != nil {
		s = p.session
		if claiming := s == nil || p.users > 1; !claiming {
			p.early = nil
		} else if p.early == nil || p.early.Rev < root.Rev {
			p.early = root
		}
	}
	h.mu.Unlock()
	if s != nil {
		s.observe(root)
	}
}

// sweep reads the held nodes' roots that have changed. While nothing changes it costs one request for each shard.
func (h *Hub) sweep() {
	var cursor mailbox.Cursor
	held := func() []string {
		h.mu.Lock()
		defer h.mu.Unlock()
		return slices.Collect(maps.Keys(h.places))
	}
	for broker.Sleep(h.ctx, sweepPeriod) {
		ctx, cancel := context.WithTimeout(h.ctx, 5*sweepPeriod)
		roots, err := h.store.Changed(ctx, &cursor, held)
		cancel()
		for _, root := range roots {
			h.observe(root)
		}
		if err != nil && h.ctx.Err() == nil {
			h.log.Warn("could not check for missed changes", "error", err)
		}
	}
}
