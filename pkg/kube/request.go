package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/reconcile"
	"github.com/farhub-io/farhub/pkg/wire"
)

const (
	opQuery = "query"
	opPatch = "patch"

	// requestTimeout leaves a kubelet time to try again within its lease.
	requestTimeout = 15 * time.Second
)

var errUnsupported = errors.New("has no counterpart in Farhub")

// A request is one question from an edge.
type request struct {
	*dispatch.Request
	key key
	// self is the sender's Node. It is nil only for routes that allow that.
	self *object
}

// content is the request's JSON, which an edge may have put inside a string.
func (r *request) content() []byte { return []byte(cmp.Or(r.Text(), "null")) }

func decode[T any](data []byte, into *T) error {
	if err := json.Unmarshal(data, into); err != nil {
		return apierrors.NewBadRequest("the request's content does not decode: " + err.Error())
	}
	return nil
}

// A route is how one type of request is served.
type route struct {
	serve func(context.Context, *request) ([]byte, error)
	// reply puts the result in the shape that the edge decodes for this request.
	reply func(*request, []byte, error) *wire.Envelope
	// unregistered lets a sender through that has no Node yet.
	unregistered bool
}

type routeKey struct {
	kind      kind
	operation string
}

func (b *Bridge) buildRoutes() map[routeKey]route {
	return map[routeKey]route{
		{kindNode, wire.OpInsert}:     {b.registerNode, wrapped, true},
		{kindNode, opQuery}:           {b.getNode, bare, true},
		{kindNode, wire.OpUpdate}:     {b.updateNode, bare, false},
		{"nodepatch", opPatch}:        {b.patchNode, wrapped, false},
		{"nodestatus", wire.OpInsert}: {b.ensureNode, onNodeRow, true},
		{"nodestatus", wire.OpUpdate}: {b.replaceNodeStatus, onNodeRow, false},

		{"lease", opQuery}:       {b.serveLease, wrapped, true}, // A kubelet asks while it registers.
		{"lease", wire.OpInsert}: {b.serveLease, wrapped, false},
		{"lease", wire.OpUpdate}: {b.serveLease, wrapped, false},

		{kindPod, wire.OpInsert}:     {b.createMirrorPod, wrapped, false},
		{kindPod, wire.OpDelete}:     {b.deletePod, bare, false},
		{"podpatch", opPatch}:        {b.patchPod, wrapped, false},
		{"podstatus", wire.OpUpdate}: {b.replacePodStatuses, bare, false},

		{kindConfigMap, opQuery}:         {b.getUsed, bare, false},
		{kindSecret, opQuery}:            {b.getUsed, bare, false},
		{kindClaim, opQuery}:             {b.getUsed, bare, false},
		{kindVolume, opQuery}:            {b.getUsed, bare, false},
		{kindAttachment, opQuery}:        {b.getUsed, bare, false},
		{"serviceaccounttoken", opQuery}: {b.createToken, bare, false},

		{"event", wire.OpInsert}: {b.recordEvent, unawaited, false},
		{"event", wire.OpUpdate}: {b.recordEvent, unawaited, false},
		{"event", opPatch}:       {b.recordEvent, unawaited, false},

		{"certificatesigningrequest", wire.OpInsert}: {b.createCSR, wrapped, false},
		{"certificatesigningrequest", opQuery}:       {b.getCSR, bare, false},
		{"ca.crt", opQuery}:                          {b.getClusterCA, fromHub, true},

		{"membership", "get"}:          {b.resendMembership, confirmed, true},
		{"devicetwin", wire.OpUpdate}:  {b.reportTwins, confirmed, false},
		{"devicestate", wire.OpUpdate}: {b.reportState, confirmed, false},
	}
}

// answer serves one request of the node that the hub authenticated.
func (b *Bridge) answer(ctx context.Context, e *dispatch.Request) (*wire.Envelope, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	r := &request{Request: e, key: parseKey(e.Route.Resource)}
	if e.Route.Source == sourceTwin {
		r.key = parseTwinResource(e.Route.Resource)
	}
	route, ok := b.routes[routeKey{r.key.kind, e.Route.Operation}]
	if !ok {
		b.requests.WithLabelValues("other", "unsupported").Inc()
		return unsupported(r), nil
	}
	var body []byte
	err := b.identify(ctx, r, route.unregistered)
	if err == nil {
		body, err = route.serve(ctx, r)
	}
	b.observe(r, err)
	return route.reply(r, body, err), nil
}

// identify finds the sender's Node, and refuses a sender that has the name of
// a node that is not an edge.
func (b *Bridge) identify(ctx context.Context, r *request, unregistered bool) error {
	k := kindNode.key("", r.Node)
	if r.self, _ = b.core.graph.get(k); r.self.isEdge() {
		return nil
	}
	var err error
	r.self, err = b.cluster.fetch(ctx, k)
	switch {
	case apierrors.IsNotFound(err) && unregistered:
		return nil
	case apierrors.IsNotFound(err):
		return deny("there is no Node %q; restart edgecore to register it", r.Node)
	case err == nil && !r.self.isEdge():
		return deny("Node %q is not an edge node", r.Node)
	}
	return err
}

func (b *Bridge) observe(r *request, err error) {
	result := "ok"
	switch {
	case err == nil:
	case errors.Is(err, errDenied):
		result = "denied"
		b.denials.Do(func() {
			b.log.Warn("request denied", "node", r.Node, "operation", r.Route.Operation, "resource", r.Route.Resource, "reason", status(err).Message)
		})
	case apierrors.IsNotFound(err), apierrors.IsAlreadyExists(err), apierrors.IsConflict(err):
		result = "declined" // A kubelet meets these in its ordinary work.
	default:
		result = "failed"
		b.failures.Do(func() {
			b.log.Warn("request failed", "node", r.Node, "operation", r.Route.Operation, "resource", r.Route.Resource, "error", err)
		})
	}
	b.requests.WithLabelValues(string(r.key.kind), result).Inc()
}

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
	_ = json.Unmarshal(r.content(), &app) // Whatever it asked, the answer is the same.
	app.Status, app.Reason = "Rejected", "MetaServer "+errUnsupported.Error()
	body, _ := json.Marshal(app)
	reply := r.Reply(body)
	reply.Route.Source, reply.Route.Operation, reply.Route.Resource = "dynamiccontroller", "applicationResponse", "ignore/Application/ignore"
	return reply
}
