package hub

import (
	"context"
	"encoding/json"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/presence"
	"github.com/farhub-io/farhub/pkg/transport"
	"github.com/farhub-io/farhub/pkg/wire"
)

const (
	// cutOffAfter outlasts a restart of NATS. After it, the hub is probably the one that is cut off, and its nodes are
	// better off with another.
	cutOffAfter = 40 * time.Second
	// drainGap spaces the closes of a drain, so that the other hubs get 1,000 connections a second.
	drainGap = time.Millisecond
	// drainWait is how long a connection is kept for the acks and replies that it owes.
	drainWait = time.Second
	// drainLimit is how long a drain waits for the store to record the closes.
	drainLimit = 5 * time.Second
)

func (h *Hub) lease() presence.Hub {
	lease := presence.Hub{ID: h.ID, Started: h.started, Nodes: int(h.connected.Load()), NodeLimit: h.cfg.NodeLimit, Draining: h.draining.Err() != nil}
	for i := range h.metrics.ackBuckets {
		n := h.metrics.ackBuckets[i].Load()
		lease.Acked, lease.LatencyBuckets = lease.Acked+n, append(lease.LatencyBuckets, n)
	}
	return lease
}

// leaseTTL shows a killed hub's nodes as offline within the keepalive limit, and by default outlasts an election.
func (h *Hub) leaseTTL() time.Duration { return max(h.cfg.Keepalive/2, time.Second) }

func (h *Hub) renewLease(ctx context.Context) error {
	return h.lease().Renew(ctx, h.conn, h.leaseTTL())
}

// keepAlive renews the lease and the keys, and lets the nodes go if the hub is cut off from the store.
func (h *Hub) keepAlive() {
	for broker.Sleep(h.ctx, min(h.leaseTTL()/4, time.Second)) {
		ctx, cancel := context.WithTimeout(h.ctx, 3*time.Second)
		err := h.renewLease(ctx)
		if err == nil {
			err = h.keys.refresh(ctx, h.conn)
		}
		if cancel(); err != nil && h.ctx.Err() == nil {
			h.log.Warn("could not renew the hub's lease", "error", err)
		}
		if h.conn.Silence() > cutOffAfter {
			for _, s := range h.sessions() {
				s.close(&wire.CloseError{Reason: wire.ReasonStore, Detail: "this hub cannot reach NATS"})
			}
		}
	}
}

// ping goes round the connections three times in each keepalive period, a few at a time.
func (h *Hub) ping() {
	const steps = 20
	for {
		sessions := h.sessions()
		for step := range steps {
			if !broker.Sleep(h.ctx, h.cfg.Keepalive/3/steps) {
				return
			}
			for _, s := range sessions[step*len(sessions)/steps : (step+1)*len(sessions)/steps] {
				s.ping()
			}
		}
	}
}

func (s *session) ping() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if conn := s.conn; conn != nil && s.ctx.Err() == nil && s.transport == transport.WebSocket {
		s.hub.tasks.Go(func() { // its socket may be full
			if err := conn.Ping(); err != nil {
				s.close(transport.AsClose(err, wire.ReasonLinkLost))
			}
		})
	}
}

// answer serves the hub's own subject.
func (h *Hub) answer(_ context.Context, msg *nats.Msg) {
	var req presence.Request
	_ = json.Unmarshal(msg.Data, &req) // what is not a request asks nothing
	switch req.Ask {
	case presence.AskDrain:
		h.startDrain()
		_ = msg.Respond(nil)
	case presence.AskHeartbeats:
		heard := make([]int64, len(req.Nodes))
		for i, node := range req.Nodes {
			if s := h.session(node); s != nil {
				heard[i] = s.heard.Load()
			}
		}
		if data, err := json.Marshal(heard); err == nil {
			_ = msg.Respond(data)
		}
	default:
		h.metrics.foreign.Inc()
	}
}

// drain hands the nodes over. Each is served as usual until its turn.
func (h *Hub) drain() {
	sessions := h.sessions()
	h.log.Info("draining", "nodes", len(sessions))
	spread := min(time.Duration(len(sessions))*drainGap, h.cfg.DrainTime)
	var wg sync.WaitGroup
	start := time.Now()
	for i, s := range sessions {
		broker.Sleep(h.ctx, time.Until(start.Add(spread*time.Duration(i)/time.Duration(len(sessions)))))
		wg.Go(s.handOver)
	}
	wg.Wait()
	poll(h.ctx, drainLimit, func() bool {
		h.mu.Lock()
		defer h.mu.Unlock()
		return h.open == 0
	})
}

// handOver closes the session once what it has sent is acked and saved, so that the next hub repeats nothing.
func (s *session) handOver() {
	poll(s.ctx, drainWait, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.leaving = true
		s.window.Tick(time.Now())
		return s.window.Unacked() == 0 && len(s.calls) == 0
	})
	saved := make(chan struct{})
	s.save(func(error) { close(saved) })
	select {
	case <-saved:
	case <-time.After(drainWait):
	}
	s.close(&wire.CloseError{Reason: wire.ReasonDrain})
}

func poll(ctx context.Context, limit time.Duration, done func() bool) {
	for start := time.Now(); !done() && time.Since(start) < limit && broker.Sleep(ctx, 5*time.Millisecond); {
	}
}
