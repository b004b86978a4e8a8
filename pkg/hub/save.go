package hub

import (
	"slices"
	"time"

	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/delivery"
	"github.com/farhub-io/farhub/pkg/mailbox"
	"github.com/farhub-io/farhub/pkg/wire"
)

// unsaved is what a session has yet to write to its node's root. Writing any of it twice does no harm.
type unsaved struct {
	results []delivery.Result
	saving  [][]delivery.Result // results in writes that have not ended
	refusal string
	release wire.Reason
	queued  bool // with the flusher
}

// collect takes the window's results, and has them saved soon. The caller holds s.mu.
func (s *session) collect() {
	u := &s.unsaved
	for _, r := range s.window.Results {
		s.hub.metrics.observeResult(r)
		s.hub.flusher.results.Add(1)
	}
	u.results, s.window.Results = append(u.results, s.window.Results...), nil
	if !u.queued && u.release == "" && (len(u.results) > 0 || u.refusal != "") {
		u.queued = true
		s.hub.flusher.add(s)
	}
}

// endedUnsaved reports whether an entry has ended here, though the root does not say so yet.
func (s *session) endedUnsaved(seq uint64) bool {
	ends := func(r delivery.Result) bool { return r.Seq == seq && r.Verdict <= delivery.Expired }
	return slices.ContainsFunc(s.unsaved.results, ends) ||
		slices.ContainsFunc(s.unsaved.saving, func(results []delivery.Result) bool { return slices.ContainsFunc(results, ends) })
}

// refused puts a refusal in the node's status.
func (s *session) refused(reason string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unsaved.refusal = reason
	s.collect()
}

// save starts writing what is unsaved, and calls done, if it is not nil, at the end. A failed write is kept for the next.
func (s *session) save(done func(error)) {
	s.mu.Lock()
	s.collect()
	u, root := &s.unsaved, s.root
	results, refusal, release := u.results, u.refusal, u.release
	if u.results, u.refusal = nil, ""; len(results) > 0 {
		u.saving = append(u.saving, results)
	}
	s.mu.Unlock()
	if done == nil {
		done = func(error) {}
	}
	if len(results) == 0 && refusal == "" && release == "" {
		done(nil)
		return
	}

	s.hub.store.UpdateAsync(s.hub.ctx, s.node, root, func(tx *mailbox.Tx) error {
		for _, r := range results {
			if r.Verdict <= delivery.Expired {
				tx.End(r.Seq, [...]mailbox.Outcome{delivery.Acked: mailbox.Acked, delivery.Sent: mailbox.Sent, delivery.Expired: mailbox.Expired}[r.Verdict])
			} else {
				tx.Fail(mailbox.Trouble{Seq: r.Seq, Tries: r.Tries, Reason: r.Reason}, r.Verdict == delivery.SetAside)
			}
		}
		if refusal != "" {
			tx.Refuse(refusal)
		}
		if release != "" {
			tx.Release(s.epoch, release)
		}
		return nil
	}, func(root *mailbox.Root, err error) {
		if err == nil {
			s.observe(root)
		}
		s.mu.Lock()
		u.saving = slices.DeleteFunc(u.saving, func(other []delivery.Result) bool { return len(results) > 0 && &other[0] == &results[0] })
		if err != nil {
			u.results = append(results, u.results...)
			s.collect()
		}
		s.mu.Unlock()
		done(err)
	})
}

// saveNow waits for the write.
func (s *session) saveNow() error {
	done := make(chan error, 1)
	s.save(func(err error) { done <- err })
	return <-done
}

// leaveAfter frees a closed session's place at once, so that its node shows as offline to callers, and then keeps
// trying to record the close for as long as the hub runs.
func (h *Hub) leaveAfter(s *session) {
	done := make(chan error, 1)
	defer h.release()
	s.save(func(err error) { done <- err }) // queued ahead of any claim that the free place lets in
	h.leave(s.node, s)
	for err := <-done; err != nil && broker.Sleep(h.ctx, time.Second); {
		err = s.saveNow()
	}
	_ = s.up.events.Acquire(h.ctx, upstreamBytes) // so that a drain waits for the events that were read
}
