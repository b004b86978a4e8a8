package broker

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// RenewLease says that replica id of a role is alive for ttl, rounded up to whole seconds. NATS ends the lease, so no
// two clocks are compared. role and id must each be one subject token.
func (c *Conn) RenewLease(ctx context.Context, role, id string, value []byte, ttl time.Duration) error {
	ttl = (ttl + time.Second - 1).Truncate(time.Second)
	header := nats.Header{jetstream.MsgTTLHeader: {ttl.String()}}
	_, err := c.leases.Publish(ctx, &nats.Msg{Subject: c.leases.Prefix + role + "." + id, Data: value, Header: header})
	return err
}

// DropLease ends a lease at once.
func (c *Conn) DropLease(ctx context.Context, role, id string) error {
	_, err := c.leases.Purge(ctx, c.leases.Prefix+role+"."+id, 0)
	return err
}

// Leases returns the value of each live replica of a role, by ID.
func (c *Conn) Leases(ctx context.Context, role string) (map[string][]byte, error) {
	prefix := c.leases.Prefix + role + "."
	records, err := c.leases.List(ctx, prefix+"*")
	live := make(map[string][]byte, len(records))
	for _, r := range records {
		live[r.Subject[len(prefix):]] = r.Data
	}
	return live, err
}
