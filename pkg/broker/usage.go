package broker

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
)

// usage estimates a stream's size: what its leader last said, plus what this process has added since.
type usage struct {
	asking singleflight.Group

	mu    sync.Mutex
	bytes int64
	asked time.Time
}

// Limit is the stream's share of Install.MaxBytes: half for the shards together, 5/16 for bodies, 1/8 for events, and
// 1/16 for the API's objects, which every dispatcher holds in memory.
func (s *Stream) Limit() int64 {
	switch c := s.conn; s.Name {
	case c.Bodies.Name:
		return c.Install.MaxBytes / 16 * 5
	case c.Events.Name:
		return c.Install.MaxBytes / 8
	case APIStreamName:
		return c.Install.MaxBytes / 16
	default:
		return c.Install.MaxBytes / 2 / int64(len(c.Shards))
	}
}

// Reserve returns ErrStoreFull unless n more bytes fit within Limit. Other writers are seen up to a second late.
func (s *Stream) Reserve(ctx context.Context, n int) error {
	u, limit := &s.usage, s.Limit()
	u.mu.Lock()
	over, age := u.bytes+int64(n) > limit, time.Since(u.asked)
	u.mu.Unlock()
	if age > time.Second || over && age > 50*time.Millisecond {
		// Shared, so that while the store is away each caller waits for one RetryBudget, and not for everyone's in turn.
		select {
		case result := <-u.asking.DoChan("", func() (any, error) { return nil, s.measure() }):
			if result.Err != nil {
				return result.Err
			}
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", ErrUnavailable, context.Cause(ctx))
		}
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.bytes+int64(n) > limit {
		return fmt.Errorf("%w: %s holds %d of %d bytes", ErrStoreFull, s.Name, u.bytes, limit)
	}
	u.bytes += int64(n)
	return nil
}

func (s *Stream) measure() error {
	state, err := s.State(s.conn.ctx, "")
	if err != nil {
		return err
	}
	s.usage.mu.Lock()
	defer s.usage.mu.Unlock()
	s.usage.bytes, s.usage.asked = state.Bytes, time.Now()
	return nil
}
