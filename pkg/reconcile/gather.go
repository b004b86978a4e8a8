package reconcile

import (
	"context"
	"sync"
	"time"

	"github.com/farhub-io/farhub/pkg/broker"
)

const (
	// busyGap is the mean time between changes below which they are gathered.
	busyGap = 10 * time.Millisecond
	// maxGather is the most that gathering adds to a change's delay.
	maxGather = 50 * time.Millisecond
)

// A gatherer passes a lone change on at once, and a steady stream of them in batches. Passes that start together share
// their reads, their writes to the socket and the wake-ups of every process on the way, which are most of their cost.
type gatherer struct {
	wake chan struct{} // holds one

	mu    sync.Mutex
	nodes []string
}

func (g *gatherer) add(node string) {
	g.mu.Lock()
	g.nodes = append(g.nodes, node)
	g.mu.Unlock()
	select {
	case g.wake <- struct{}{}:
	default:
	}
}

func (g *gatherer) run(ctx context.Context, pass func(node string)) {
	var pause time.Duration
	for last := time.Now(); pause == 0 || broker.Sleep(ctx, pause); {
		select {
		case <-g.wake:
		case <-ctx.Done():
			return
		}
		g.mu.Lock()
		nodes := g.nodes
		g.nodes = nil
		g.mu.Unlock()
		for _, node := range nodes {
			pass(node)
		}
		// The pause grows from little, so that one wide change is not held up by its own first node.
		if gap := time.Since(last); gap < time.Duration(len(nodes))*busyGap && gap < 2*maxGather {
			pause = min(2*pause+time.Millisecond, maxGather)
		} else {
			pause = 0
		}
		last = time.Now()
	}
}
