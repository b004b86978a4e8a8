package mailbox

import (
	"fmt"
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

// yield is another process's request for a node.
type yield struct{ writer uint64 }

// askToYield keeps quick writers, such as the hubs of a node that flaps, from starving one whose attempts take long.
// A need of 0 gives the node back.
func (s *Store) askToYield(node string, need time.Duration) {
	_ = s.conn.NC.Publish(broker.YieldSubject, fmt.Appendf(nil, "%d %s %d", s.writer, node, need))
}

func (s *Store) onYield(msg *nats.Msg) {
	var y yield
	var node string
	var need time.Duration
	if _, err := fmt.Sscan(string(msg.Data), &y.writer, &node, &need); err != nil || y.writer == s.writer {
		return
	}
	l := &s.lanes[s.conn.Place(node).Shard]
	if need > 0 {
		l.yields.Store(node, &y)
		time.AfterFunc(min(max(need, minYield), maxYield), func() { l.yields.CompareAndDelete(node, &y) })
	} else if old, ok := l.yields.Load(node); ok && *old.(*yield) == y {
		l.yields.CompareAndDelete(node, old)
	}
}

// giveWay waits while another process has asked for a node, and reports whether one had.
func (s *Store) giveWay(l *lane, node string) (waited bool) {
	for start := time.Now(); ; waited = true {
		if _, asked := l.yields.Load(node); !asked || time.Since(start) > maxYield || !broker.Sleep(s.ctx, yieldPoll) {
			return waited
		}
	}
}
