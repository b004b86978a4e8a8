package presence

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/mailbox"
	"github.com/farhub-io/farhub/pkg/watch"
	"github.com/farhub-io/farhub/pkg/wire"
)

// maxRefresh bounds how late a Tracker learns of anything that was not announced, or whose notice it missed.
const maxRefresh = 3 * time.Second

// EventType says what happened to a node.
type EventType string

const (
	// Present is sent for each node as a watch starts.
	Present EventType = "present"
	// Synced follows the last Present, and has no node.
	Synced       EventType = "synced"
	Connected    EventType = "connected"
	Disconnected EventType = "disconnected"
	// Resync means that the node may have lost what it held: it enrolled anew, or an operator said so.
	Resync EventType = "resync"
	// Deleted means that the node no longer exists.
	Deleted EventType = "deleted"
	// Changed covers everything else, such as the backlog. A node has at most about one a second.
	Changed EventType = "changed"
)

// Event is a change to a node. Connections that come and go very quickly may be left out; epochs never go back.
type Event struct {
	Type EventType `json:"type"`
	// Epoch is the connection that began or ended, and Reason is why it ended.
	Epoch  uint64      `json:"epoch,omitempty"`
	Reason wire.Reason `json:"reason,omitempty"`
	// Node is the status after the change. It is shared between watchers.
	Node *Node `json:"node,omitempty"`
}

// Tracker keeps the status of every node in memory, and reports changes.
type Tracker struct {
	conn    *broker.Conn
	census  *mailbox.Census
	notices chan *nats.Msg
	events  *watch.Broadcaster[Event]
	stop    func()

	mu    sync.RWMutex // held to send events, so that a new watcher's prefix has no gap
	hubs  Hubs
	nodes map[string]*Node
}

// Track reads every node, and follows them until Close.
func Track(ctx context.Context, store *mailbox.Store) (*Tracker, error) {
	t := &Tracker{
		conn: store.Conn(), census: store.Census(), notices: make(chan *nats.Msg, 16384),
		events: watch.New[Event](1<<18, watch.EndIfFull), nodes: map[string]*Node{},
	}
	sub, err := t.conn.NC.ChanSubscribe(broker.NoticeSubject, t.notices)
	if err != nil {
		return nil, err
	}
	if err := t.refresh(ctx); err != nil {
		_ = sub.Unsubscribe()
		return nil, err
	}
	ctx, cancel := context.WithCancel(t.conn.Context())
	var wg sync.WaitGroup
	wg.Go(func() { t.listen(ctx) })
	wg.Go(func() {
		defer t.events.Shutdown()
		for rest := broker.Pace(0); broker.Sleep(ctx, rest); {
			start := time.Now()
			if err := t.refresh(ctx); err != nil && ctx.Err() == nil {
				t.conn.Log.Warn("node status is out of date", "error", err)
			}
			rest = min(broker.Pace(time.Since(start)), maxRefresh)
		}
	})
	t.stop = func() { _ = sub.Unsubscribe(); cancel(); wg.Wait() }
	return t, nil
}

// Close ends the Tracker and its watches.
func (t *Tracker) Close() { t.stop() }

// Node returns one node's status, or nil. Do not change it.
func (t *Tracker) Node(name string) *Node {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if n := t.nodes[name]; n != nil && n.Exists() {
		return n
	}
	return nil
}

// Nodes returns every node, by name. Do not change them.
func (t *Tracker) Nodes() []*Node {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.list()
}

func (t *Tracker) list() []*Node {
	nodes := make([]*Node, 0, len(t.nodes))
	for _, n := range t.nodes {
		if n.Exists() {
			nodes = append(nodes, n)
		}
	}
	slices.SortFunc(nodes, func(a, b *Node) int { return strings.Compare(a.Name, b.Name) })
	return nodes
}

// Hubs returns the live hubs. Do not change them.
func (t *Tracker) Hubs() Hubs {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.hubs
}

// Watch starts with every node and then Synced. A watcher that falls far behind is ended with an error.
func (t *Tracker) Watch() *watch.Watcher[Event] {
	t.mu.RLock()
	defer t.mu.RUnlock()
	var prefix []Event
	for _, n := range t.list() {
		prefix = append(prefix, Event{Type: Present, Epoch: n.Session.Epoch, Node: n})
	}
	return t.events.Watch(append(prefix, Event{Type: Synced})...)
}

func (t *Tracker) listen(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case msg := <-t.notices:
			var s mailbox.Summary
			if json.Unmarshal(msg.Data, &s) != nil || wire.CheckNode(s.Name) != nil {
				continue
			}
			t.mu.Lock()
			// A hub that is too new to be listed is left to the next refresh.
			if _, known := t.hubs[s.Session.Hub]; known || !s.Session.Open {
				if old := t.nodes[s.Name]; old != nil {
					s.Totals = old.Totals
				}
				t.observe(ctx, &s)
			}
			t.mu.Unlock()
		}
	}
}

func (t *Tracker) refresh(ctx context.Context) error {
	changed, err := t.census.Refresh(ctx)
	hubs, hubsErr := LiveHubs(ctx, t.conn)
	t.mu.Lock()
	defer t.mu.Unlock()
	if hubsErr != nil {
		hubs, err = t.hubs, hubsErr
	}
	same := len(hubs) == len(t.hubs)
	for id := range hubs {
		_, had := t.hubs[id]
		same = same && had
	}
	if t.hubs = hubs; !same {
		changed = changed[:0]
		for _, s := range t.census.Nodes {
			changed = append(changed, s)
		}
	}
	for _, s := range changed {
		t.observe(ctx, s)
	}
	return err
}

// observe turns the difference between what was known of a node and s into events.
func (t *Tracker) observe(ctx context.Context, s *mailbox.Summary) {
	old := t.nodes[s.Name]
	if old == nil {
		old = &Node{}
	} else if s.Rev < old.Rev {
		return
	}
	n := new(t.hubs.Judge(s))
	t.nodes[s.Name] = n
	told := false
	tell := func(when bool, e Event) {
		if when {
			e.Node, told = n, true
			_ = t.events.Send(ctx, e) // it fails only at shutdown
		}
	}
	moved := n.Session.Epoch != old.Session.Epoch
	tell(old.Online && (moved || !n.Online), Event{Type: Disconnected, Epoch: old.Session.Epoch, Reason: n.Session.Reason})
	tell(n.Online && (moved || !old.Online), Event{Type: Connected, Epoch: n.Session.Epoch})
	tell(n.Fill != old.Fill, Event{Type: Resync})
	tell(old.Exists() && !n.Exists(), Event{Type: Deleted})
	tell(!told && n.Exists() && (n.Rev != old.Rev || n.Totals != old.Totals), Event{Type: Changed})
}
