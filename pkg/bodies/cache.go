package bodies

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/farhub-io/farhub/pkg/broker"
)

const (
	// linger keeps a body for the nodes of a fan-out that have not asked for it yet.
	linger = time.Second
	// bulky is above any Kubernetes object. Larger bodies spend minutes on slow links, so they may take only three
	// quarters of the budget, and wait in a line of their own.
	bulky = 2 << 20
)

// Cache holds each body that is in use once, within a budget of bytes. At the budget, Get waits.
type Cache struct {
	conn   *broker.Conn
	budget *semaphore.Weighted
	bulk   *semaphore.Weighted

	mu   sync.Mutex
	held map[Ref]*held
}

type held struct {
	users int
	gets  int // so far; a body that only ever had one is not part of a fan-out
	ready chan struct{}
	data  []byte
	err   error
}

// NewCache needs a budget of at least 4/3 of the largest body.
func NewCache(c *broker.Conn, budget int64) *Cache {
	return &Cache{conn: c, budget: semaphore.NewWeighted(budget), bulk: semaphore.NewWeighted(budget / 4 * 3), held: map[Ref]*held{}}
}

// Get returns a body, which is valid until release is called.
func (c *Cache) Get(ctx context.Context, ref Ref) (data []byte, release func(), err error) {
	c.mu.Lock()
	h := c.held[ref]
	first := h == nil
	if first {
		h = &held{ready: make(chan struct{})}
		c.held[ref] = h
	}
	h.users++
	h.gets++
	c.mu.Unlock()

	if first {
		if h.err = c.take(ctx, int64(ref.Size)); h.err == nil {
			if h.data, h.err = Load(ctx, c.conn, ref); h.err != nil {
				c.giveBack(int64(ref.Size))
			}
		}
		if h.err != nil {
			c.mu.Lock()
			delete(c.held, ref)
			c.mu.Unlock()
		}
		close(h.ready)
	}
	if <-h.ready; h.err != nil {
		return nil, nil, h.err
	}
	return h.data, func() { c.release(ref, h) }, nil
}

func (c *Cache) release(ref Ref, h *held) {
	drop := func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if h.users--; h.users == 0 {
			delete(c.held, ref)
			c.giveBack(int64(ref.Size))
		}
	}
	c.mu.Lock()
	shared := h.gets > 1
	c.mu.Unlock()
	if shared {
		time.AfterFunc(linger, drop)
	} else {
		drop()
	}
}

func (c *Cache) take(ctx context.Context, size int64) error {
	if size <= bulky {
		return c.budget.Acquire(ctx, size)
	}
	if err := c.bulk.Acquire(ctx, size); err != nil {
		return err
	}
	err := c.budget.Acquire(ctx, size)
	if err != nil {
		c.bulk.Release(size)
	}
	return err
}

func (c *Cache) giveBack(size int64) {
	if c.budget.Release(size); size > bulky {
		c.bulk.Release(size)
	}
}
