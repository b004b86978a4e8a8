package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/farhub-io/farhub/pkg/reconcile"
	"github.com/farhub-io/farhub/pkg/wire"
)

// handOver returns o as the content of a reply, which the edge will store in
// the row that pushes go to. The ledger hears of it first. If the node has been
// sent something newer, the reply is made from the object as it is now.
func (b *Bridge) handOver(ctx context.Context, r *request, o *object) ([]byte, error) {
	const tries = 4
	for try := 1; ; try++ {
		written, err := b.core.reconciler.Replying(ctx, r.Node, reconcile.Reply{Key: o.resource, Tag: o.tag(), Version: o.version})
		if err == nil {
			r.AfterReply(written)
			return o.encode()
		}
		if !errors.Is(err, reconcile.ErrOvertaken) || try == tries {
			return nil, err
		}
		uid := o.uid
		if o, err = b.cluster.fetch(ctx, o.key); err != nil {
			return nil, err
		}
		if o.uid != uid { // Whether the node may see its successor has not been checked.
			return nil, notFound(o.key)
		}
	}
}

func notFound(k key) error {
	return apierrors.NewNotFound(schema.GroupResource{Resource: k.kind.resource().Resource}, k.name)
}

func status(err error) metav1.Status {
	if s, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return s.ErrStatus
	}
	return metav1.Status{Status: metav1.StatusFailure, Code: http.StatusInternalServerError, Reason: metav1.StatusReasonInternalError, Message: err.Error()}
}

func okContent() []byte { return wire.Quote("OK") }

// wrapped is the shape {"Object":…,"Err":…}. The edge reads an Err without a
// status as success and then crashes on the null Object, so it always has one.
func wrapped(r *request, body []byte, err error) *wire.Envelope {
	if err == nil {
		return r.Reply(slices.Concat([]byte(`{"Object":`), body, []byte(`,"Err":null}`)))
	}
	body, _ = json.Marshal(status(err)) // It has no field that can fail.
	return r.Reply(slices.Concat([]byte(`{"Object":null,"Err":{"ErrStatus":`), body, []byte(`}}`)))
}

// bare is the object alone. The edge would store any JSON in its place and take
// it for an empty object, so a failure is text that cannot be JSON.
func bare(r *request, body []byte, err error) *wire.Envelope {
	switch {
	case err == nil:
		return r.Reply(body)
	case errors.Is(err, errOptional): // Read as empty, and not stored.
		return wrapped(r, nil, err)
	}
	s := status(err)
	return r.Refusal(fmt.Sprintf("farhub: %s: %s", s.Reason, s.Message))
}

// unawaited is for what the edge sends without waiting. Success would only take a place in its small buffer.
func unawaited(r *request, body []byte, err error) *wire.Envelope {
	if err == nil {
		return nil
	}
	return bare(r, body, err)
}

func onNodeRow(r *request, body []byte, err error) *wire.Envelope {
	reply := bare(r, body, err)
	reply.Route.Resource = key{r.key.namespace, kindNode, r.key.name}.String()
	return reply
}

func fromHub(r *request, body []byte, err error) *wire.Envelope {
	reply := bare(r, body, err)
	reply.Route.Source = wire.SourceHub
	return reply
}

// unsupported refuses at once, so that a caller on the edge does not sit out its timeout.
func unsupported(r *request) *wire.Envelope {
	if r.Route.Source != "metaserver" {
		return r.Refusal(fmt.Sprintf("farhub: %q on %q %v", r.Route.Operation, r.Route.Resource, errUnsupported))
	}
	// MetaServer passes a reason on to its client only in this form.
	type application struct{ ID, Key, Verb, Nodename, Status, Reason string }
	var app application
	_ = json.Unmarshal(r.content, &app) // Whatever it asked, the answer is the same.
	app.Status, app.Reason = "Rejected", "MetaServer "+errUnsupported.Error()
	body, _ := json.Marshal(app)
	reply := r.Reply(body)
	reply.Route.Source, reply.Route.Operation, reply.Route.Resource = "dynamiccontroller", "applicationResponse", "ignore/Application/ignore"
	return reply
}
