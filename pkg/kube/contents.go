package kube

import (
	"context"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/singleflight"
)

// contents holds the data of those ConfigMaps and Secrets that edges use. The
// graph knows only their versions, so the rest of the cluster's Secrets are never
// held by this process.
type contents struct {
	fetch   func(context.Context, key) (*object, error)
	flights singleflight.Group

	mu   sync.RWMutex
	held map[key]*object
}

// atHand returns o or a later version with its data, or nil if that takes a fetch.
func (c *contents) atHand(o *object) *object {
	if o.value != nil {
		return o
	}
	c.mu.RLock()
	defer c.mu.RUnlock()
	if full := c.held[o.key]; full != nil && full.version >= o.version {
		return full
	}
	return nil
}

// load is atHand with the fetch, which is made once however many ask.
func (c *contents) load(ctx context.Context, o *object) (*object, error) {
	for {
		if full := c.atHand(o); full != nil {
			return full, nil
		}
		// A fetch already under way may predate o; then the loop makes another.
		fetched := false
		_, err, _ := c.flights.Do(o.resource, func() (any, error) {
			fetched = true
			return nil, c.refresh(ctx, o)
		})
		if err != nil {
			return nil, err
		}
		if fetched {
			if full := c.atHand(&object{key: o.key}); full != nil {
				return full, nil
			}
		}
	}
}

func (c *contents) refresh(ctx context.Context, o *object) error {
	if c.atHand(o) != nil {
		return nil
	}
	full, err := c.fetch(ctx, o.key)
	if err != nil {
		return err
	}
	if full.body, err = full.toBody(); err != nil {
		return err
	}
	full.value = nil
	c.mu.Lock()
	defer c.mu.Unlock()
	c.held[o.key] = full
	return nil
}

// sweep forgets what no edge uses any more, and versions that have been replaced.
func (c *contents) sweep(g *graph) {
	c.mu.RLock()
	held := slices.Collect(maps.Values(c.held))
	c.mu.RUnlock()
	for _, full := range held {
		o, version := g.get(full.key)
		current := version < full.version || o != nil && o.version <= full.version
		if current && g.usedAtEdge(full.key) {
			continue
		}
		c.mu.Lock()
		if c.held[full.key] == full {
			delete(c.held, full.key)
		}
		c.mu.Unlock()
	}
}

func (c *contents) len() int {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return len(c.held)
}
