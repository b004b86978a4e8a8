package check

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/farhub-io/farhub/pkg/dispatch"
)

const (
	// The sizes of bodies: within a node's record, stored apart, and in several chunks.
	smallBody, sharedBody, chunkedBody = 256, 20 << 10, 600 << 10

	maxBurst = 32
	// maxUnanswered bounds the sends that wait for a store that is away.
	maxUnanswered = 20_000
	callTimeout   = 5 * time.Second
)

// load sends in bursts until there has been enough, and waits for every send and call to return.
func (r *run) load(ctx context.Context) {
	random, pace := rand.New(rand.NewPCG(r.Seed, 0)), rate.NewLimiter(rate.Limit(r.Rate), 4*maxBurst)
	unanswered := semaphore.NewWeighted(maxUnanswered)
	var started sync.WaitGroup
	defer started.Wait()
	for !r.Enough(r.progress()) {
		n, sender, burst := r.nodes[random.IntN(len(r.nodes))], random.IntN(len(r.Senders)), 1+random.IntN(maxBurst)
		if pace.WaitN(ctx, burst) != nil || unanswered.Acquire(ctx, int64(burst)) != nil {
			return
		}
		for range burst {
			started.Add(1)
			r.send(ctx, n, sender, draw(random), func() { unanswered.Release(1); started.Done() })
		}
		if random.IntN(2) == 0 {
			started.Go(func() { r.call(ctx, n, sender) })
		}
	}
}

func draw(random *rand.Rand) send {
	s := send{kind: message, size: 32 + random.IntN(smallBody)}
	if random.IntN(3) == 0 {
		// Mostly a few hot keys, so that versions race, but enough in all for the ledger to need pages.
		s.kind, s.key, s.deleted = state, min(random.IntN(keys), random.IntN(keys))>>(3*random.IntN(2)), random.IntN(10) == 0
	}
	if roll := random.IntN(20_000); roll == 0 {
		s.size = chunkedBody
	} else if roll < 20 {
		s.size = sharedBody
	}
	return s
}

// begin records a send before it is made, since it may arrive before it returns.
func (r *run) begin(n *node, sender int, s send) (index int, m dispatch.Message) {
	s.sender, s.began = sender, r.now()
	n.record(func(h *history) { index, h.sends = len(h.sends), append(h.sends, s) })
	return index, n.message(index, s)
}

// message is what a send holds. A state's version is its index, so versions rise in the order of the calls.
func (n *node) message(index int, s send) dispatch.Message {
	m := dispatch.Message{ID: n.name + "." + strconv.Itoa(index), Resource: "check/message/m"}
	switch s.kind {
	case state:
		m.Key, m.Version, m.Delete = fmt.Sprint("check/state/", s.key), uint64(index)+1, s.deleted
		m.Resource = m.Key
	case call:
		m.Resource = "check/call/c"
	}
	// A JSON string, which a stock edge gets unchanged.
	random := rand.NewPCG(uint64(crc32.ChecksumIEEE([]byte(n.name))), uint64(index))
	m.Body = make([]byte, s.size)
	for i := range m.Body {
		m.Body[i] = 'a' + byte(random.Uint64()%26)
	}
	m.Body[0], m.Body[s.size-1] = '"', '"'
	return m
}

func (r *run) send(ctx context.Context, n *node, sender int, s send, done func()) {
	index, m := r.begin(n, sender, s)
	r.sent.Add(1)
	r.Senders[sender].SendAsync(ctx, n.name, m, func(receipt dispatch.Receipt, err error) {
		defer done()
		result := resultOf(err, dispatch.ErrStale, dispatch.ErrQueueFull, dispatch.ErrStoreFull)
		if result == accepted {
			r.accepted.Add(1)
		} else if !errors.Is(err, dispatch.ErrStale) {
			r.Log.Debug("a send failed", "id", m.ID, "error", err)
		}
		n.record(func(h *history) { h.sends[index].result, h.sends[index].seq = result, receipt.Seq })
	})
}

func (r *run) call(ctx context.Context, n *node, sender int) {
	index, m := r.begin(n, sender, send{kind: call, size: smallBody})
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	e, err := m.Envelope()
	if err == nil {
		e, err = r.Senders[sender].CallEnvelope(ctx, n.name, e)
	}
	result := resultOf(err, dispatch.ErrOffline, dispatch.ErrBusy)
	if result == accepted && string(e.Body) != string(m.Body) {
		result = misanswered
	}
	n.record(func(h *history) { h.sends[index].result = result })
}

// resultOf is given the errors which promise that nothing reaches the node.
func resultOf(err error, refusals ...error) result {
	if err == nil {
		return accepted
	}
	for _, refusal := range refusals {
		if errors.Is(err, refusal) {
			return refused
		}
	}
	return unsure
}
