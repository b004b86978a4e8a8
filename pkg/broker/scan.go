package broker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"

	"github.com/nats-io/nats.go"
)

const (
	// ScanLimit is how many subjects the filters of one Scan may match.
	ScanLimit = 1024
	// scanBytes bounds one reply, so that the replies in flight stay under the 64 MiB at which NATS drops a client.
	scanBytes = 2 << 20
	// scanRecords bounds it too, because a replica applies no writes while it builds one.
	scanRecords = 128
)

// ErrTooMany means that a Scan matched over ScanLimit subjects.
var ErrTooMany = errors.New("too many subjects for one read")

// Scan reads, from any replica, the values that match filters and have a sequence above after. The replica had
// applied every write up to the sequence that Scan returns, which is 0 if no subject matched.
func (s *Stream) Scan(ctx context.Context, filters []string, after uint64) (records []Record, upTo uint64, err error) {
	for first := true; ; first = false {
		var page *scanReply
		err := s.conn.Retry(ctx, func(ctx context.Context) (err error) {
			page, err = s.scanOnce(ctx, filters, after)
			return err
		})
		if err != nil {
			return nil, 0, err
		}
		records = append(records, page.records...)
		if first || page.upTo < upTo {
			upTo = page.upTo
		}
		if !page.more || len(page.records) == 0 {
			return records, upTo, nil
		}
		after = records[len(records)-1].Seq
	}
}

// List reads every value that matches filter, however many there are.
func (s *Stream) List(ctx context.Context, filter string) ([]Record, error) {
	state, err := s.State(ctx, filter)
	if err != nil {
		return nil, err
	}
	var all []Record
	for subjects := range slices.Chunk(slices.Sorted(maps.Keys(state.Subjects)), ScanLimit) {
		err := s.conn.retry(ctx, RetryBudget, func(ctx context.Context) error {
			records, upTo, err := s.Scan(ctx, subjects, 0)
			if err == nil && upTo < state.LastSeq {
				// Either the replica is behind, or these have all just been removed.
				if _, err = s.Latest(ctx, subjects[0]); err == nil || upTo > 0 {
					return errAgain
				} else if errors.Is(err, ErrNotFound) {
					return nil
				}
			}
			all = append(all, records...)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}

func (s *Stream) scanOnce(ctx context.Context, filters []string, after uint64) (*scanReply, error) {
	request, err := json.Marshal(struct {
		Filters  []string `json:"multi_last"`
		Seq      uint64   `json:"seq"`
		MaxBytes int      `json:"max_bytes"`
		Batch    int      `json:"batch"`
	}{filters, after + 1, scanBytes, scanRecords})
	if err != nil {
		return nil, err
	}
	inbox, reply := s.conn.replies.expect()
	defer s.conn.replies.forget(inbox)
	if err := s.conn.NC.PublishRequest("$JS.API.DIRECT.GET."+s.Name, inbox, request); err != nil {
		return nil, err
	}
	select {
	case err := <-reply.done:
		return reply, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// scanReply collects the messages that answer one request. It belongs to the subscription until done is sent on.
type scanReply struct {
	records []Record
	upTo    uint64
	more    bool
	done    chan error
}

// add takes one message, and reports whether it was the last.
func (r *scanReply) add(msg *nats.Msg) (last bool, err error) {
	number := func(header string) uint64 {
		n, _ := strconv.ParseUint(msg.Header.Get(header), 10, 64)
		return n
	}
	status := msg.Header.Get("Status")
	if status == "" || status == "204" {
		// Each message names the one before it, which shows if one was dropped on the way.
		var previous uint64
		if n := len(r.records); n > 0 {
			previous = r.records[n-1].Seq
		}
		if number("Nats-Last-Sequence") != previous {
			return true, fmt.Errorf("%w: part of a read was lost", errAgain)
		}
	}
	switch {
	case status == "":
		r.records = append(r.records, Record{Subject: msg.Header.Get("Nats-Subject"), Seq: number("Nats-Sequence"), Data: msg.Data})
		return false, nil
	case status == "204":
		r.upTo, r.more = number("Nats-UpTo-Sequence"), number("Nats-Num-Pending") > 0
		return true, nil
	case status == "404" && msg.Header.Get("Description") == "No Results":
		return true, nil
	case status == "413":
		return true, ErrTooMany
	}
	return true, fmt.Errorf("%w: read answered %s %s", errAgain, status, msg.Header.Get("Description"))
}

// replies shares one subscription between all scans.
type replies struct {
	prefix  string
	mu      sync.Mutex
	next    uint64
	waiting map[string]*scanReply
}

func (r *replies) listen(nc *nats.Conn) error {
	r.prefix, r.waiting = nc.NewInbox()+".", map[string]*scanReply{}
	_, err := nc.Subscribe(r.prefix+"*", func(msg *nats.Msg) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if reply := r.waiting[msg.Subject]; reply != nil {
			if last, err := reply.add(msg); last {
				delete(r.waiting, msg.Subject)
				reply.done <- err
			}
		}
	})
	return err
}

func (r *replies) expect() (string, *scanReply) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.next++
	inbox, reply := r.prefix+strconv.FormatUint(r.next, 36), &scanReply{done: make(chan error, 1)}
	r.waiting[inbox] = reply
	return inbox, reply
}

func (r *replies) forget(inbox string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.waiting, inbox)
}
