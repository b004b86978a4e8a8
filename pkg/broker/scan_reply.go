package broker

import (
	"fmt"
	"strconv"
	"sync"

	"github.com/nats-io/nats.go"
)

// scanReply collects the messages that answer one request. It belongs to the subscription until done is sent on.
type scanReply struct {
	none    string // the description of a 404 that means no records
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
	case status == "404" && msg.Header.Get("Description") == r.none:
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

func (r *replies) expect(none string) (string, *scanReply) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.next++
	inbox, reply := r.prefix+strconv.FormatUint(r.next, 36), &scanReply{none: none, done: make(chan error, 1)}
	r.waiting[inbox] = reply
	return inbox, reply
}

func (r *replies) forget(inbox string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.waiting, inbox)
}
