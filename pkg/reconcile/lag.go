package reconcile

import (
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
)

// line is the first-in, first-out order of a work queue, with the time at which each node joined it.
type line struct {
	mu      sync.Mutex
	waiting []waiter
}

type waiter struct {
	node  string
	since time.Time
}

func (l *line) queue(limiter workqueue.TypedRateLimiter[string]) workqueue.TypedRateLimitingInterface[string] {
	queue := workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[string]{Queue: l})
	delaying := workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[string]{Queue: queue})
	return workqueue.NewTypedRateLimitingQueueWithConfig(limiter, workqueue.TypedRateLimitingQueueConfig[string]{DelayingQueue: delaying})
}

func (*line) Touch(string) {}

func (l *line) Push(node string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting = append(l.waiting, waiter{node, time.Now()})
}

func (l *line) Pop() (node string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	node, l.waiting = l.waiting[0].node, l.waiting[1:]
	return node
}

func (l *line) Len() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.waiting)
}

func (l *line) lag() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.waiting) == 0 {
		return 0
	}
	return time.Since(l.waiting[0].since)
}
