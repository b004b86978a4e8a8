package mailbox

import (
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/farhub-io/farhub/pkg/broker"
)

// The bounds of how long a node is left to a process that keeps losing the race for it.
const (
	minYield = 30 * time.Millisecond
	maxYield = 2 * time.Second
)

// askToYield keeps quick writers, such as the hubs of a node that flaps, from starving one whose attempts take long.
func (s *Store) askToYield(node string, need time.Duration) {
	_ = s.conn.NC.Publish(broker.YieldSubject, fmt.Appendf(nil, "%d %s %d", s.writer, node, need))
}

func (s *Store) onYield(msg *nats.Msg) {
	var writer uint64
	var node string
	var need time.Duration
	if _, err := fmt.Sscan(string(msg.Data), &writer, &node, &need); err != nil || writer == s.writer {
		return
	}
	need = min(max(need, minYield), maxYield)
	l, until := &s.lanes[s.conn.Place(node).Shard], time.Now().Add(need)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.yields == nil {
		l.yields = map[string]time.Time{}
	} else if until.Before(l.yields[node]) {
		return
	}
	l.yields[node] = until
	time.AfterFunc(need, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.yields[node].Equal(until) {
			delete(l.yields, node)
		}
	})
}
