// Package presence says which hubs are alive, and so which nodes are online.
//
// A node's root names the hub that holds it, and each hub renews a lease. A node is online while its session is open
// and that hub's lease lasts, so a hub that dies takes its nodes offline without anyone writing to them.
package presence

import (
	"context"
	"encoding/json"
	"time"

	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/mailbox"
	"github.com/farhub-io/farhub/pkg/wire"
)

const role = "hub"

// Hub is what a replica says of itself in its lease.
type Hub struct {
	// ID is new for each run of the process.
	ID        string    `json:"id"`
	Started   time.Time `json:"started"`
	Nodes     int       `json:"nodes"`
	NodeLimit int       `json:"nodeLimit"`
	Draining  bool      `json:"draining"`
	// Acked counts the acks since Started. LatencyBuckets counts them by the time from acceptance: bucket i holds
	// those over LatencyBound(i-1) and up to LatencyBound(i), and the last holds the rest.
	Acked          uint64   `json:"acked"`
	LatencyBuckets []uint64 `json:"latencyBuckets"`
}

// LatencyBucketCount is the length of Hub.LatencyBuckets.
const LatencyBucketCount = 20

// LatencyBound is the top of a latency bucket: 0.5 ms, doubling.
func LatencyBound(i int) time.Duration { return time.Millisecond / 2 << i }

// Renew says that the hub is alive for ttl.
func (h Hub) Renew(ctx context.Context, c *broker.Conn, ttl time.Duration) error {
	data, err := json.Marshal(h)
	if err != nil {
		return err
	}
	return c.RenewLease(ctx, role, h.ID, data, ttl)
}

// Leave ends the hub's lease at once.
func (h Hub) Leave(ctx context.Context, c *broker.Conn) error { return c.DropLease(ctx, role, h.ID) }

// Hubs is the live hubs, by ID.
type Hubs map[string]Hub

// LiveHubs reads the leases. Read them after the nodes that they are to judge, or a new hub's nodes will look offline.
func LiveHubs(ctx context.Context, c *broker.Conn) (Hubs, error) {
	leases, err := c.Leases(ctx, role)
	hubs := make(Hubs, len(leases))
	for id, data := range leases {
		var h Hub
		if json.Unmarshal(data, &h) == nil {
			hubs[id] = h
		}
	}
	return hubs, err
}

// Node is a node's status.
type Node struct {
	mailbox.Summary
	Online bool `json:"online"`
	// Conflict means that two live edges seem to be using the name.
	Conflict bool `json:"conflict"`
}

// Judge adds to a Summary whether the node is online.
func (hubs Hubs) Judge(s *mailbox.Summary) Node {
	n := Node{Summary: *s, Conflict: s.Session.Conflict(time.Now())}
	if _, alive := hubs[s.Session.Hub]; alive {
		n.Online = s.Session.Open
	} else if s.Session.Open {
		n.Session.Reason, n.Session.Ended = wire.ReasonHubLost, time.Time{}
	}
	return n
}

// What a hub is asked on its subject, as a Request.
const (
	AskDrain      = "drain"
	AskHeartbeats = "heartbeats"
)

// Request is a question to one hub.
type Request struct {
	Ask string `json:"ask"`
	// Nodes is who AskHeartbeats is about. The answer is, for each, the Unix millisecond of its last frame, or 0.
	Nodes []string `json:"nodes,omitempty"`
}
