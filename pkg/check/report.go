package check

import (
	"errors"
	"fmt"
	"strings"
)

const maxExamples = 5

// Report is what a check saw.
type Report struct {
	Seed    uint64  `json:"seed"`
	Seconds float64 `json:"seconds"`

	// Sent counts states and messages. Each was Accepted, Refused, or failed in a way that leaves its sender Unsure.
	Sent     int `json:"sent"`
	Accepted int `json:"accepted"`
	Refused  int `json:"refused"`
	Unsure   int `json:"unsure"`
	// Each that was accepted was Delivered, Superseded by a version that was delivered, or Lost.
	Delivered  int `json:"delivered"`
	Superseded int `json:"superseded"`
	// Resent counts the repeats that delivery at least once allows.
	Resent int `json:"resent"`
	// Overtaken counts what arrived out of order where an earlier try, on a broken link, can explain it.
	Overtaken int `json:"overtaken"`
	// SetAside counts the messages that the check had to retry, as an operator would.
	SetAside    int `json:"setAside"`
	Calls       int `json:"calls"`
	Answered    int `json:"answered"`
	Acks        int `json:"acks"`
	Connections int `json:"connections"`
	Moves       int `json:"moves"`

	// Lost was accepted, and neither it nor a newer version arrived.
	Lost Breaches `json:"lost"`
	// Unknown arrived, and was refused, altered, another node's or never sent.
	Unknown Breaches `json:"unknown"`
	// Duplicated is a repeat that no missing ack explains.
	Duplicated Breaches `json:"duplicated"`
	// Reordered was first sent out of the order of publishing.
	Reordered Breaches `json:"reordered"`
	// Stale is state older than what the node had got.
	Stale Breaches `json:"stale"`
	// Stuck counts nodes whose queues did not empty in time.
	Stuck Breaches `json:"stuck"`
}

// Breaches counts the times that a promise was broken in one way, and describes the first few.
type Breaches struct {
	Count    int      `json:"count"`
	Examples []string `json:"examples,omitempty"`
}

func (b *Breaches) add(format string, args ...any) {
	if b.Count++; len(b.Examples) < maxExamples {
		b.Examples = append(b.Examples, fmt.Sprintf(format, args...))
	}
}

// Verdict is one way to break a promise.
type Verdict struct {
	Name string
	Breaches
}

// Verdicts lists every way, broken or not.
func (r *Report) Verdicts() []Verdict {
	return []Verdict{
		{"lost", r.Lost}, {"unknown", r.Unknown}, {"duplicated", r.Duplicated},
		{"reordered", r.Reordered}, {"stale", r.Stale}, {"stuck", r.Stuck},
	}
}

// Err is nil if every promise was kept. A run in which nothing was delivered shows nothing, and fails too.
func (r *Report) Err() error {
	var broken []string
	for _, v := range r.Verdicts() {
		if v.Count > 0 {
			broken = append(broken, fmt.Sprintf("%d %s:\n  %s", v.Count, v.Name, strings.Join(v.Examples, "\n  ")))
		}
	}
	if len(broken) > 0 {
		return fmt.Errorf("promises were broken, with seed %d\n%s", r.Seed, strings.Join(broken, "\n"))
	} else if r.Delivered == 0 {
		return errors.New("no send was accepted, so nothing was checked")
	}
	return nil
}
