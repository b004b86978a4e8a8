package kinds

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	v1 "github.com/farhub-io/farhub/pkg/apis/v1"
	"github.com/farhub-io/farhub/pkg/apiserver/fleet"
	"github.com/farhub-io/farhub/pkg/apiserver/registry"
	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/wire"
)

const (
	queueViewEntries = 1000
	// A call must end before the library gives up on its request, at 34 seconds.
	defaultCallSeconds, maxCallSeconds = 10, 30
)

func (k *Kinds) addNodes(r *registry.Registry) {
	type node = *v1.EdgeNode
	k.Nodes = registry.Add(r, registry.Kind[node]{
		ShortNames: []string{"en"},
		Columns: []registry.Column[node]{
			{Name: "Phase", Cell: func(n node) string { return n.Status.Phase }},
			{Name: "Hub", Cell: func(n node) string { return n.Status.Hub }},
			{Name: "Backlog", Cell: func(n node) string { return count(n.Status.Backlog) }},
			{Name: "Oldest", Cell: func(n node) string { return since(n.Status.OldestPendingTime) }},
			{Name: "Stuck", Cell: func(n node) string { return count(n.Status.Stuck + n.Status.SetAside) }},
			{Name: "Transport", Wide: true, Cell: func(n node) string { return n.Status.Transport }},
			{Name: "Epoch", Wide: true, Cell: func(n node) string { return count(n.Status.Epoch) }},
			{Name: "Heard", Wide: true, Cell: func(n node) string { return since(n.Status.LastHeartbeatTime) }},
			{Name: "Certificate", Wide: true, Cell: func(n node) string { return until(n.Status.CertificateExpiryTime) }},
			{Name: "Last-Disconnect", Wide: true, Cell: func(n node) string { return n.Status.LastDisconnectReason }},
		},
		Fields: map[string]func(node) string{
			"status.phase":     func(n node) string { return n.Status.Phase },
			"status.hub":       func(n node) string { return n.Status.Hub },
			"status.transport": func(n node) string { return n.Status.Transport },
		},
		Validate: func(n, _ node) field.ErrorList { return checkNode(field.NewPath("metadata", "name"), n.Name) },
		Delete:   func(ctx context.Context, n node) error { return refusal(k.client.DeleteNode(ctx, n.Name)) },
		Freshen:  k.freshenNodes,
	})
	r.Resources["edgenodes/queue"] = registry.View(k.Queue)
	r.Resources["edgenodes/call"] = registry.Action(k.call)
	r.Resources["edgenodes/retry"] = registry.Action(k.retry)
	r.Resources["edgenodes/drop"] = registry.Action(k.drop)
	r.Resources["edgenodes/resync"] = registry.Action(k.resync)
}

// freshenNodes adds the backlog to a get only. An informer would keep what a
// list said of a passing backlog, since no event is coming to correct it.
func (k *Kinds) freshenNodes(ctx context.Context, objs []*v1.EdgeNode, listed bool) {
	var known []*dispatch.Node
	for _, obj := range objs {
		if n := k.tracker.Node(obj.Name); n != nil && listed {
			known = append(known, n)
		} else if !listed {
			if n, err := k.client.Node(ctx, obj.Name); err == nil && n.Exists() {
				known, obj.Status = append(known, &n), fleet.NodeStatus(&n)
			}
		}
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second/2) // a hub that hangs must not hold up a list
	defer cancel()
	heard := k.client.Heartbeats(ctx, known...)
	for _, obj := range objs {
		obj.Status.LastHeartbeatTime = fleet.Time(heard[obj.Name])
	}
}

// Queue returns the start of a node's queue.
func (k *Kinds) Queue(ctx context.Context, name string) (*v1.Queue, error) {
	q, err := k.client.Queue(ctx, name, queueViewEntries)
	if err != nil {
		return nil, refusal(err)
	}
	view := &v1.Queue{Summary: q.Why}
	for _, e := range q.Entries {
		view.Entries = append(view.Entries, v1.QueueEntry{
			Seq: int64(e.Seq), Kind: string(e.Kind), Resource: e.Resource, Operation: e.Operation, Version: e.Version,
			Bytes: int64(e.Size), AcceptedTime: fleet.Time(e.Accepted), Status: e.Status, Tries: int32(e.Tries), Reason: e.Why,
		})
	}
	return view, nil
}

func (k *Kinds) call(ctx context.Context, name string, call *v1.Call, dryRun bool) (runtime.Object, error) {
	spec := field.NewPath("spec")
	errs := append(checkPayload(spec, &call.Spec.Payload), checkRange(spec.Child("timeoutSeconds"), call.Spec.TimeoutSeconds, maxCallSeconds)...)
	if err := invalid("Call", name, errs); err != nil || dryRun {
		return call, err
	}
	request, err := envelope(&call.Spec.Payload)
	if err != nil {
		return nil, refusal(err)
	}
	ctx, cancel := context.WithTimeout(ctx, time.Duration(cmp.Or(call.Spec.TimeoutSeconds, defaultCallSeconds))*time.Second)
	defer cancel()
	reply, err := k.client.CallEnvelope(ctx, name, request)
	if err != nil {
		return nil, refusal(err)
	}
	call.Spec.Body, call.Status.Body = nil, &v1.JSON{Raw: wire.Content(reply.Body)}
	return call, nil
}

func (k *Kinds) retry(ctx context.Context, name string, action *v1.Action, dryRun bool) (runtime.Object, error) {
	if dryRun {
		return k.rehearse(ctx, name)
	}
	var seqs []uint64
	if action.Seq != 0 {
		seqs = append(seqs, uint64(action.Seq))
	}
	n, err := k.client.Retry(ctx, name, seqs...)
	return done(fmt.Sprintf("entries retried: %d", n), err)
}

func (k *Kinds) drop(ctx context.Context, name string, action *v1.Action, dryRun bool) (runtime.Object, error) {
	if action.Seq <= 0 {
		return nil, invalid("Action", name, field.ErrorList{field.Required(field.NewPath("seq"), "the entry to drop")})
	}
	if dryRun {
		return k.rehearse(ctx, name)
	}
	_, err := k.client.Drop(ctx, name, uint64(action.Seq))
	return done(fmt.Sprintf("entry %d dropped", action.Seq), err)
}

func (k *Kinds) resync(ctx context.Context, name string, _ *v1.Action, dryRun bool) (runtime.Object, error) {
	if dryRun {
		return k.rehearse(ctx, name)
	}
	return done("the node's sources will send everything again", k.client.Resync(ctx, name))
}

// rehearse is the dry run of an action on a node.
func (k *Kinds) rehearse(ctx context.Context, name string) (runtime.Object, error) {
	n, err := k.client.Node(ctx, name)
	if err == nil && !n.Exists() {
		err = fmt.Errorf("node %s: %w", name, dispatch.ErrNotFound)
	}
	return done("dry run", err)
}
