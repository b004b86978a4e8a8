package hub

import (
	"errors"
	"slices"
	"time"

	"github.com/farhub-io/farhub/pkg/bodies"
	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/delivery"
	"github.com/farhub-io/farhub/pkg/mailbox"
	"github.com/farhub-io/farhub/pkg/transport"
	"github.com/farhub-io/farhub/pkg/wire"
)

const (
	// burstBytes bounds one write, and so how long a call waits behind it on a WebSocket.
	burstBytes     = 128 << 10
	maxCachedPages = 8

	refusedByEdge = "the edge refused it: "
)

type entry = delivery.Entry[*mailbox.Entry]

// cachedPage is a page that came on the live subject, just ahead of the root that refers to it.
type cachedPage struct {
	id, rev uint64
	data    []byte
}

func (s *session) cachePage(id, rev uint64, data []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.pages) < maxCachedPages {
		s.pages = append(s.pages, cachedPage{id, rev, data})
	}
}

// wake starts the writer unless it is running. The caller holds s.mu.
func (s *session) wake() {
	if !s.writing && s.conn != nil && s.ctx.Err() == nil {
		s.writing = true
		s.hub.tasks.Go(s.forward)
	}
}

// forward is the writer. It holds s.mu except during I/O, and ends only when it has seen nothing to do.
func (s *session) forward() {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for ; s.ctx.Err() == nil && !s.leaving; now = time.Now() {
		s.window.Tick(now)
		if burst := s.nextBurst(now); len(burst) > 0 {
			s.write(burst)
		} else if s.loaded < s.root.Last && s.window.Wants() {
			s.load()
		} else {
			break
		}
		s.collect()
	}
	s.writing = false
	s.collect()
	if s.loaded == s.root.Last {
		if s.pages = slices.DeleteFunc(s.pages, func(p cachedPage) bool { return p.rev < s.root.Rev }); len(s.pages) == 0 {
			s.pages = nil
		}
	}
	if deadline := s.window.Deadline(now); deadline.IsZero() || s.ctx.Err() != nil || s.leaving {
		return
	} else if s.timer != nil {
		s.timer.Reset(deadline.Sub(now))
	} else {
		s.timer = time.AfterFunc(deadline.Sub(now), func() { s.mu.Lock(); defer s.mu.Unlock(); s.wake() })
	}
}

func (s *session) nextBurst(now time.Time) (burst []*entry) {
	for size := 0; size < burstBytes; {
		e := s.window.Next(now)
		if e == nil {
			break
		}
		burst, size = append(burst, e), size+e.Size+256
		if e.Value.Shared.ID != "" {
			break // one at a time, so that no session waits for the cache's budget while holding some of it
		}
	}
	return burst
}

// load gives the window the next page of the queue, or its tail.
func (s *session) load() {
	root, after := s.root, s.loaded
	page, err := s.page(root.NextPage(after))
	var entries []*mailbox.Entry
	if err == nil {
		entries, err = root.Entries(after, page)
	}
	if err != nil {
		s.recover(root, err)
		return
	} else if s.loaded != after {
		return // an operator's retry has moved the start
	} else if len(entries) == 0 {
		s.loaded = root.Last
	}
	now := time.Now()
	for _, e := range entries {
		env := &e.Envelope
		seq := env.Meta.Seq
		if s.loaded = seq; !s.pending(seq) || seq <= s.replay && (s.window.Has(seq) || s.endedUnsaved(seq)) {
			continue
		}
		trouble := s.root.Trouble(seq)
		s.window.Add(&entry{
			Seq: seq, ID: env.Header.ID, Key: env.Meta.Key, Size: e.Size(), Held: len(env.Body) + 256, Expires: e.Expires,
			NoAck: s.stock && !env.Route.StockAcks(), Tries: trouble.Tries, Reason: trouble.Reason, Value: e,
		}, now)
	}
}

// page returns nil for ID 0. It may release s.mu meanwhile.
func (s *session) page(id uint64) ([]byte, error) {
	if id == 0 {
		return nil, nil
	}
	if i := slices.IndexFunc(s.pages, func(p cachedPage) bool { return p.id == id }); i >= 0 {
		data := s.pages[i].data
		s.pages = slices.Delete(s.pages, i, i+1)
		return data, nil
	}
	s.mu.Unlock()
	defer s.mu.Lock()
	return s.hub.store.Page(s.ctx, s.node, id)
}

// recover follows a failed read of root's queue: usually the root has moved on, or else the store is away.
func (s *session) recover(root *mailbox.Root, cause error) {
	s.mu.Unlock()
	defer s.mu.Lock()
	if newer, err := s.hub.store.Root(s.ctx, s.node); err == nil && newer.Rev > root.Rev {
		s.observe(newer)
	} else if s.ctx.Err() == nil {
		s.hub.log.Warn("cannot read a node's queue", "node", s.node, "error", cause)
		broker.Sleep(s.ctx, time.Second)
	}
}

func (s *session) write(burst []*entry) {
	resends := 0
	for _, e := range burst {
		resends += min(e.Tries, 1)
	}
	s.mu.Unlock()
	envelopes := make([]*wire.Envelope, len(burst))
	for i, e := range burst {
		envelopes[i] = &e.Value.Envelope
	}
	last := len(burst) - 1
	var missing bool
	if ref := burst[last].Value.Shared; ref.ID != "" {
		if body, release := s.body(ref); release == nil {
			envelopes, missing = envelopes[:last], true
		} else {
			defer release()
			whole := *envelopes[last]
			whole.Body, envelopes[last] = body, &whole
		}
	}
	err := s.conn.Write(envelopes...)
	s.mu.Lock()

	if err != nil {
		s.closeLocked(transport.AsClose(err, wire.ReasonLinkLost))
		return
	}
	now := time.Now()
	for _, e := range burst[:len(envelopes)] {
		s.window.Written(e, now)
	}
	if missing && s.ctx.Err() == nil {
		s.window.Fail(burst[last].ID, bodies.ErrMissing.Error(), now)
	}
	s.hub.metrics.firstSends.Add(float64(len(burst) - resends))
	s.hub.metrics.resends.Add(float64(resends))
}

// body waits out a store that is away, since that is no failed try. release is nil if there is no body to be had.
func (s *session) body(ref bodies.Ref) (body []byte, release func()) {
	for {
		body, release, err := s.hub.bodies.Get(s.ctx, ref)
		if err == nil || errors.Is(err, bodies.ErrMissing) || !broker.Sleep(s.ctx, 100*time.Millisecond) {
			return body, release
		}
	}
}

// settle passes an ack or a refusal to the window, and reports whether it was waiting for one.
func (s *session) settle(reply *wire.Envelope) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	if reply.Failed() {
		text := reply.Text()
		if !s.window.Fail(reply.Header.ParentID, refusedByEdge+text[:min(len(text), 256)], now) {
			return false
		}
	} else if e := s.window.Ack(reply.Header.ParentID, now); e != nil {
		s.hub.metrics.observeAck(now.Sub(e.Value.Accepted))
	} else {
		return false
	}
	if s.collect(); s.window.Busy() || s.loaded < s.root.Last {
		s.wake()
	}
	return true
}
