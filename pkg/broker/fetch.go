package broker

import (
	"context"
	"time"
)

const (
	// maxFetches keeps the answers in flight well under the 64 MiB at which NATS drops a client.
	maxFetches   = 32
	fetchTimeout = 10 * time.Second
)

// Fetch is a request to another process whose answer may be as large as NATS allows.
func (c *Conn) Fetch(ctx context.Context, subject string, request []byte) ([]byte, error) {
	if err := c.fetches.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer c.fetches.Release(1)
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	answer, err := c.NC.RequestWithContext(ctx, subject, request)
	if err != nil {
		return nil, err
	}
	return answer.Data, nil
}
