package mailbox

import (
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/farhub-io/farhub/pkg/broker"
)

// The bounds of how long a node is left to a process that keeps losing the race for it, unless it finishes sooner.
const (
	minYield  = 30 * time.Millisecond
	maxYield  = 2 * time.Second
	yieldPoll = 2 * time.Millisecond
)

// yieldAfter is how many races a commit loses before it asks.
const yieldAfter = 3

// yields is other processes' requests, by node and then by writer. A request's timer ends it.
type yields struct {
	mu    sync.Mutex
	nodes map[string]map[uint64]*time.Timer
}

// set replaces a writer's request, and leaves those of others alone. A need of 0 only removes it.
func (y *yields) set(node string, writer uint64, need time.Duration) {
	y.mu.Lock()
	defer y.mu.Unlock()
	if timer := y.nodes[node][writer]; timer != nil {
		timer.Stop()
		if delete(y.nodes[node], writer); len(y.nodes[node]) == 0 {
			delete(y.nodes, node)
		}
	}
	if need <= 0 {
		return
	} else if y.nodes == nil {
		y.nodes = map[string]map[uint64]*time.Timer{}
	}
	if y.nodes[node] == nil {
		y.nodes[node] = map[uint64]*time.Timer{}
	}
	y.nodes[node][writer] = time.AfterFunc(min(max(need, minYield), maxYield), func() { y.set(node, writer, 0) })
}

func (y *yields) asked(node string) bool {
	y.mu.Lock()
	defer y.mu.Unlock()
	return y.nodes[node] != nil
}

// askToYield keeps quick writers, such as the hubs of a node that flaps, from starving one whose attempts take long.
// A need of 0 gives the node back.
func (s *Store) askToYield(node string, need time.Duration) {
	_ = s.conn.NC.Publish(broker.YieldSubject, fmt.Appendf(nil, "%d %s %d", s.writer, node, need))
}

func (s *Store) onYield(msg *nats.Msg) {
	var writer uint64
	var node string
	var need time.Duration
	if _, err := fmt.Sscan(string(msg.Data), &writer, &node, &need); err == nil && writer != s.writer {
		s.lanes[s.conn.Place(node).Shard].yields.set(node, writer, need)
	}
}

// giveWay waits while another process has asked for a node, and reports whether one had.
func (s *Store) giveWay(l *lane, node string) (waited bool) {
	for start := time.Now(); ; waited = true {
		if !l.yields.asked(node) || time.Since(start) > maxYield || !broker.Sleep(s.ctx, yieldPoll) {
			return waited
		}
	}
}
