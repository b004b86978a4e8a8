package mailbox

import (
	"slices"
	"strings"
	"time"
)

// maxTroubles bounds the record of failed tries. The oldest go first.
const maxTroubles = 64

// End removes an entry, if it has not ended already. An ack for one that was superseded or expired in flight
// corrects the record, since the node did get it.
func (tx *Tx) End(seq uint64, outcome Outcome) {
	was := tx.Outcome(seq)
	if seq > tx.Last {
		return
	}
	if was == Pending || was == SetAside {
		tx.remove(seq, was)
	} else if outcome != Acked || was != Superseded && was != Expired {
		return
	}
	tx.history.set(seq, outcome)
	tx.Totals.Ended[outcome]++
	tx.dirty = true
}

func (tx *Tx) remove(seq uint64, was Outcome) {
	if b := tx.backlog; b != nil {
		if b.Bytes -= tx.refund(seq); was == SetAside {
			b.SetAside--
		} else {
			b.Pending--
		}
	}
	tx.forgive(seq)
	page, tail := tx.locate(seq)
	if tail >= 0 {
		tx.tail = slices.Delete(tx.tail, tail, tail+1)
		return
	}
	p := &tx.pages[page]
	if p.live &^= p.bit(seq); p.live == 0 {
		tx.freePage(queuePrefix(tx.place), p.id)
		tx.pages = slices.Delete(tx.pages, page, page+1)
	}
}

func (tx *Tx) forgive(seq uint64) {
	tx.troubles = slices.DeleteFunc(tx.troubles, func(t Trouble) bool { return t.Seq == seq })
}

// Fail records a pending entry's failed tries, and sets it aside if told to.
func (tx *Tx) Fail(t Trouble, aside bool) {
	if t.Seq > tx.Last || tx.Outcome(t.Seq) != Pending {
		return
	}
	tx.forgive(t.Seq)
	t.Reason = clip(t.Reason)
	if tx.troubles = append(tx.troubles, t); len(tx.troubles) > maxTroubles {
		tx.troubles = tx.troubles[1:]
	}
	if aside && tx.setAside(t.Seq, true) {
		tx.Totals.Ended[SetAside]++
		tx.backlog = nil
	}
	tx.dirty = true
}

// Retry gives entries a fresh start, whether they are set aside or waiting between tries. With no seqs it takes all
// that are set aside. It returns how many there were.
func (tx *Tx) Retry(seqs ...uint64) (n int) {
	if len(seqs) == 0 {
		seqs = slices.DeleteFunc(tx.seqs(), func(seq uint64) bool { return tx.Outcome(seq) != SetAside })
	}
	for _, seq := range seqs {
		if tx.setAside(seq, false) || seq <= tx.Last && tx.Outcome(seq) == Pending {
			tx.forgive(seq)
			n++
		}
	}
	if n > 0 {
		tx.Retries++
		tx.backlog, tx.dirty = nil, true
	}
	return n
}

// Expire ends the entries whose time has come.
func (tx *Tx) Expire() error {
	var due []uint64
	sift := func(slots []slot) (next time.Time) {
		for _, s := range slots {
			if !s.expires.IsZero() && !s.expires.After(tx.Now) {
				due = append(due, s.seq)
			} else {
				next = earliest(next, s.expires)
			}
		}
		return next
	}
	for i, p := range tx.pages {
		if p.expires.IsZero() || p.expires.After(tx.Now) {
			continue
		}
		page, err := tx.loadPage(queuePrefix(tx.place), p.id)
		if err != nil {
			return err
		}
		slots, err := p.slots(page)
		if err != nil {
			return err
		}
		tx.pages[i].expires, tx.dirty = sift(slots), true
	}
	sift(tx.tail)
	for _, seq := range due {
		tx.End(seq, Expired)
	}
	return nil
}

// clip bounds text that an edge or a caller chose, since the root is written often.
func clip(text string) string {
	const limit = 200
	if len(text) > limit {
		text = text[:limit] + "..."
	}
	return strings.ToValidUTF8(text, "")
}

// Refuse records why something of the node's was refused, for its status.
func (tx *Tx) Refuse(reason string) {
	tx.Refusal, tx.dirty = Refusal{Reason: clip(reason), At: tx.Now}, true
}
