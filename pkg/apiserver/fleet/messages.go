package fleet

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/farhub-io/farhub/pkg/apis/v1"
	"github.com/farhub-io/farhub/pkg/apiserver/store"
	"github.com/farhub-io/farhub/pkg/mailbox"
	"github.com/farhub-io/farhub/pkg/presence"
)

const (
	// keepFinished bounds the finished Messages, which every dispatcher holds in
	// memory. Beyond it the oldest go before their time.
	keepFinished = 10_000
	// eagerFor is how long after a send its node is asked at every step, rather
	// than when the tracker next reports it changed.
	eagerFor = 2 * time.Second
	// abandonedAfter is when a Message that has no seq can no longer get one.
	abandonedAfter = 2 * time.Minute
)

// Finished reports whether a Message's status is final.
func Finished(m *v1.Message) bool {
	return meta.IsStatusConditionTrue(m.Status.Conditions, v1.MessageFinished)
}

// SetOutcome records what has become of a Message.
func SetOutcome(m *v1.Message, outcome mailbox.Outcome) {
	m.Status.Phase = phaseOf(outcome)
	set := func(name string, holds bool) {
		c := metav1.Condition{Type: name, Status: metav1.ConditionFalse, Reason: m.Status.Phase}
		if holds {
			c.Status = metav1.ConditionTrue
		}
		meta.SetStatusCondition(&m.Status.Conditions, c)
	}
	set(v1.MessageAcked, outcome == mailbox.Acked)
	set(v1.MessageFinished, outcome != mailbox.Pending && outcome != mailbox.SetAside)
}

func phaseOf(outcome mailbox.Outcome) string {
	return [mailbox.OutcomeCount]string{
		mailbox.Pending: "Pending", mailbox.Acked: "Acked", mailbox.Sent: "Sent", mailbox.Superseded: "Superseded",
		mailbox.Expired: "Expired", mailbox.SetAside: "SetAside", mailbox.Dropped: "Dropped", mailbox.Forgotten: "Unknown",
	}[outcome]
}

// Messages gives each Message its outcome.
func Messages(table store.Table[*v1.Message], mail *mailbox.Store, tracker *presence.Tracker) Job {
	return Job{Name: "messages", Every: 25 * time.Millisecond, Start: func() (Step, func()) {
		return (&outcomes{table: table, mail: mail, tracker: tracker}).step, nil
	}}
}

type outcomes struct {
	table   store.Table[*v1.Message]
	mail    *mailbox.Store
	tracker *presence.Tracker

	// What the last step saw.
	rev   uint64
	again time.Time
	nodes map[string]*presence.Node
	open  map[*v1.Message]bool
}

func (o *outcomes) step(ctx context.Context) error {
	now := time.Now()
	_, rev := o.table.Log.Bounds()
	if rev == o.rev && now.Before(o.again) {
		return nil
	}
	all, err := o.table.All(ctx)
	if err != nil {
		return err
	}
	o.rev, o.again = rev, now.Add(time.Second)
	nodes, open, ask := map[string]*presence.Node{}, map[*v1.Message]bool{}, map[string][]*v1.Message{}
	var finished []*v1.Message
	b := newBatch()
	for _, m := range all {
		node := m.Spec.Node
		switch age := now.Sub(m.CreationTimestamp.Time); {
		case Finished(m):
			finished = append(finished, m)
		case m.Status.Seq == 0 && age < abandonedAfter:
		case m.Status.StoreGeneration != o.mail.Conn().Install.Generation:
			o.record(ctx, b, m, mailbox.Forgotten)
		default:
			nodes[node], open[m] = o.tracker.Node(node), true
			eager := age < eagerFor && nodes[node] != nil && nodes[node].Online
			if eager {
				o.again = now
			}
			if eager || !o.open[m] || nodes[node] != o.nodes[node] {
				ask[node] = append(ask[node], m)
			}
		}
	}
	for node, messages := range ask {
		b.do(func() error { return o.settle(ctx, node, messages) })
	}
	if excess := len(finished) - keepFinished; excess > 0 {
		slices.SortFunc(finished, func(a, b *v1.Message) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
		for _, m := range finished[:excess] {
			b.do(func() error { return o.table.Remove(ctx, m) })
		}
	}
	if err := b.wait(nil); err != nil {
		o.open = nil
		return err
	}
	o.nodes, o.open = nodes, open
	return nil
}

func (o *outcomes) settle(ctx context.Context, node string, messages []*v1.Message) error {
	root, err := o.mail.Root(ctx, node)
	if err != nil {
		return err
	}
	b := newBatch()
	for _, m := range messages {
		o.record(ctx, b, m, root.Outcome(uint64(m.Status.Seq)))
	}
	return b.wait(nil)
}

func (o *outcomes) record(ctx context.Context, b *batch, m *v1.Message, outcome mailbox.Outcome) {
	if m.Status.Phase != phaseOf(outcome) {
		edit(ctx, b, o.table, m, func(m *v1.Message) {
			if !Finished(m) {
				SetOutcome(m, outcome)
			}
		})
	}
}
