package mailbox

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/farhub-io/farhub/pkg/internal/binenc"
)

// Outcome is what became of an entry. The numbers are stored.
type Outcome uint8

const (
	// Pending entries are waiting, or in flight.
	Pending Outcome = iota
	// Acked by the node.
	Acked
	// Sent once, to a stock edge that never acks its kind.
	Sent
	// Superseded by a newer version of its key.
	Superseded
	// Expired before it was acked.
	Expired
	// SetAside after too many failed tries. It is kept until an operator retries or drops it.
	SetAside
	// Dropped by an operator, or with its node.
	Dropped
	// Forgotten entries ended too long ago to say how, or belong to another store generation.
	Forgotten
	// OutcomeCount is the number of outcomes.
	OutcomeCount
)

func (o Outcome) String() string {
	return [...]string{"pending", "acked", "sent", "superseded", "expired", "set_aside", "dropped", "forgotten"}[o%OutcomeCount]
}

// MarshalText writes the outcome's name.
func (o Outcome) MarshalText() ([]byte, error) { return []byte(o.String()), nil }

// UnmarshalText reads the outcome's name.
func (o *Outcome) UnmarshalText(text []byte) error {
	for *o = 0; *o < OutcomeCount; *o++ {
		if o.String() == string(text) {
			return nil
		}
	}
	return fmt.Errorf("no outcome is called %q", text)
}

// maxRuns bounds the history. Acks take no room in it, so it reaches back 256 runs of other endings.
const maxRuns = 256

// history remembers the entries that ended in some other way than an ack.
type history struct {
	horizon uint64 // nothing is known up to here
	runs    []run  // in order
}

type run struct {
	from, to uint64
	outcome  Outcome
}

func (h *history) find(seq uint64) (int, bool) {
	i, _ := slices.BinarySearchFunc(h.runs, seq, func(r run, seq uint64) int { return cmp.Compare(r.to, seq) })
	return i, i < len(h.runs) && h.runs[i].from <= seq
}

// get is for an entry that has ended.
func (h *history) get(seq uint64) Outcome {
	if i, ok := h.find(seq); ok {
		return h.runs[i].outcome
	} else if seq <= h.horizon {
		return Forgotten
	}
	return Acked
}

func (h *history) set(seq uint64, outcome Outcome) {
	i, ok := h.find(seq)
	if ok {
		old := h.runs[i]
		h.runs = slices.Delete(h.runs, i, i+1)
		if seq < old.to {
			h.runs = slices.Insert(h.runs, i, run{seq + 1, old.to, old.outcome})
		}
		if old.from < seq {
			h.runs = slices.Insert(h.runs, i, run{old.from, seq - 1, old.outcome})
			i++
		}
	}
	if outcome == Acked && seq > h.horizon {
		return
	}
	h.runs = slices.Insert(h.runs, i, run{seq, seq, outcome})
	for _, j := range [...]int{i + 1, i} {
		if j > 0 && j < len(h.runs) && h.runs[j-1].to+1 == h.runs[j].from && h.runs[j-1].outcome == h.runs[j].outcome {
			h.runs[j-1].to = h.runs[j].to
			h.runs = slices.Delete(h.runs, j, j+1)
		}
	}
	if len(h.runs) > maxRuns {
		// Not the run just written: whoever waits for an old entry must still learn how it ended.
		oldest := 0
		if h.runs[0].from <= seq && seq <= h.runs[0].to {
			oldest = 1
		}
		h.horizon = max(h.horizon, h.runs[oldest].to)
		h.runs = slices.Delete(h.runs, oldest, oldest+1)
	}
}

func (h *history) encode(w *binenc.Writer) {
	w.Uint(h.horizon)
	var at uint64
	binenc.PutList(w, h.runs, func(r run, w *binenc.Writer) {
		w.Uint(r.from - at)
		w.Uint(r.to - r.from)
		w.Uint(uint64(r.outcome))
		at = r.to
	})
}

func decodeHistory(r *binenc.Reader) history {
	var at uint64
	return history{horizon: r.Uint(), runs: binenc.List(r, func(r *binenc.Reader) run {
		from := at + r.Uint()
		at = from + r.Uint()
		return run{from, at, Outcome(r.Uint()) % OutcomeCount}
	})}
}
