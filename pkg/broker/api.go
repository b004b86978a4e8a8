package broker

import (
	"context"

	"github.com/nats-io/nats.go/jetstream"
)

// APIStreamName is the name of the stream that APIStream returns.
const APIStreamName = "FARHUB_API"

// APIStream returns the stream of the REST API's objects, creating it on first use. Unlike the others it keeps a
// subject's earlier values, until its owner purges them.
func (c *Conn) APIStream(ctx context.Context) (*Stream, error) {
	s := c.stream("API", "api")
	return s, c.EnsureStream(ctx, jetstream.StreamConfig{Name: s.Name, Subjects: []string{s.Prefix + ">"}})
}
