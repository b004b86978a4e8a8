package fleet

import (
	"context"
	"errors"
	"reflect"
	"time"

	v1 "github.com/farhub-io/farhub/pkg/apis/v1"
	"github.com/farhub-io/farhub/pkg/apiserver/store"
	"github.com/farhub-io/farhub/pkg/presence"
	"github.com/farhub-io/farhub/pkg/watch"
	"github.com/farhub-io/farhub/pkg/wire"
)

const (
	// backlogAfter is the age from which a backlog is news rather than traffic.
	backlogAfter = 5 * time.Second
	// queueEvery is the least time between writes that only the queue causes.
	queueEvery = 10 * time.Second
	// auditEvery is how often every node is compared, changed or not.
	auditEvery = time.Minute
)

// NodeStatus describes a node as it is now.
func NodeStatus(n *presence.Node) v1.EdgeNodeStatus {
	s := v1.EdgeNodeStatus{
		Phase: v1.NodeOffline, Conflict: n.Conflict, Hub: n.Session.Hub, Transport: n.Session.Transport,
		Epoch: int64(n.Session.Epoch), ConnectTime: Time(n.Session.Since), LastDisconnectReason: string(n.Session.Reason),
		CertificateExpiryTime: Time(n.Identity.NotAfter), Backlog: int32(n.Backlog.Pending), OldestPendingTime: Time(n.Backlog.Oldest),
		Stuck: int32(n.Stuck), StuckOn: n.StuckOn, SetAside: int32(n.Backlog.SetAside), LastRefusal: n.Refusal.Reason,
	}
	if n.Online {
		s.Phase = v1.NodeOnline
	} else if n.Identity.Barred == wire.ReasonRevoked {
		s.Phase = v1.NodeRevoked
	}
	return s
}

// connection is a status without what traffic changes.
func connection(s v1.EdgeNodeStatus) v1.EdgeNodeStatus {
	s.Backlog, s.OldestPendingTime, s.Stuck, s.StuckOn, s.SetAside, s.LastRefusal = 0, nil, 0, "", 0, ""
	return s
}

// Nodes gives each node an EdgeNode.
func Nodes(table store.Table[*v1.EdgeNode], tracker *presence.Tracker) Job {
	return Job{Name: "nodes", Every: 200 * time.Millisecond, Start: func() (Step, func()) {
		m := &nodeMirror{table: table, tracker: tracker, due: map[string]time.Time{}, events: tracker.Watch()}
		return m.step, func() { m.events.Stop() }
	}}
}

type nodeMirror struct {
	table   store.Table[*v1.EdgeNode]
	tracker *presence.Tracker
	events  *watch.Watcher[presence.Event]
	audited time.Time
	due     map[string]time.Time // when to look at a node next
}

func (m *nodeMirror) step(ctx context.Context) error {
	now := time.Now()
	err := m.collect(ctx, now)
	b := newBatch()
	for name, due := range m.due {
		if err != nil || due.After(now) {
			continue
		}
		var obj *v1.EdgeNode
		if obj, err = m.table.Peek(ctx, name); err == nil {
			m.update(ctx, b, name, obj, now)
		}
	}
	if err = b.wait(err); err != nil {
		m.audited = time.Time{}
	}
	return err
}

// collect notes the nodes that have changed.
func (m *nodeMirror) collect(ctx context.Context, now time.Time) error {
	if now.Sub(m.audited) > auditEvery {
		objects, err := m.table.All(ctx)
		if err != nil {
			return err
		}
		for _, obj := range objects {
			m.due[obj.Name] = now
		}
		m.events.Stop()
		m.events, m.audited = m.tracker.Watch(), now // it starts with every node
	}
	ended, end := context.WithCancel(ctx)
	end() // so that Next gives only what is queued
	for {
		event, err := m.events.Next(ended)
		if errors.Is(err, context.Canceled) {
			return nil
		} else if err != nil {
			return err
		}
		if event.Node != nil {
			m.due[event.Node.Name] = now
		}
	}
}

func (m *nodeMirror) update(ctx context.Context, b *batch, name string, obj *v1.EdgeNode, now time.Time) {
	delete(m.due, name)
	n := m.tracker.Node(name)
	if n == nil {
		// An object with no phase was made ahead of its node, to hold labels.
		if obj != nil && obj.Status.Phase != "" {
			b.do(func() error { return m.table.Remove(ctx, obj) })
		}
		return
	}
	status := NodeStatus(n)
	if age := now.Sub(n.Backlog.Oldest); age < backlogAfter && n.Stuck == 0 {
		status.Backlog, status.OldestPendingTime = 0, nil
		m.due[name] = now.Add(backlogAfter - age)
	}
	switch {
	case obj == nil:
		b.do(func() error { return m.table.Insert(ctx, &v1.EdgeNode{ObjectMeta: named(name), Status: status}) })
	case reflect.DeepEqual(status, obj.Status):
	case reflect.DeepEqual(connection(status), connection(obj.Status)) && m.table.Age(name) < queueEvery:
		m.due[name] = now.Add(queueEvery - m.table.Age(name))
	default:
		edit(ctx, b, m.table, obj, func(obj *v1.EdgeNode) { obj.Status = status })
	}
}
