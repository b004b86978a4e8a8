package kube

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/wire"
)

const (
	opQuery = "query"
	opPatch = "patch"

	// maxContent is the API server's own limit.
	maxContent = 3 << 20
	// maxCommas bounds the members of lists, where three bytes can decode to a struct of hundreds.
	maxCommas = 20_000
)

var errUnsupported = errors.New("has no counterpart in Farhub")

// A request is one question from an edge.
type request struct {
	*dispatch.Request
	key key
	// content is the request's JSON, taken out of the string in which an edge may have put it.
	content []byte
	// self is the sender's Node. It is nil only for routes that allow that.
	self *object
}

// checkSize keeps one node from filling the memory of a replica that serves them all.
func checkSize(content []byte) error {
	if len(content) > maxContent || bytes.Count(content, []byte{','}) > maxCommas {
		return apierrors.NewBadRequest(fmt.Sprintf("the request's content is over %d bytes or %d commas", maxContent, maxCommas))
	}
	return nil
}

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

// answer serves one request of the node that the hub authenticated. ctx ends when the hub stops waiting.
func (b *Bridge) answer(ctx context.Context, e *dispatch.Request) (*wire.Envelope, error) {
	r := &request{Request: e, key: parseKey(e.Route.Resource), content: []byte(cmp.Or(e.Text(), "null"))}
	if e.Route.Source == sourceTwin {
		r.key = parseTwinResource(e.Route.Resource)
	}
	route, ok := b.routes[routeKey{r.key.kind, e.Route.Operation}]
	if !ok {
		b.requests.WithLabelValues("other", "unsupported").Inc()
		return unsupported(r), nil
	}
	var body []byte
	err := checkSize(r.content)
	if err == nil {
		err = b.identify(ctx, r, route.unregistered)
	}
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
		b.denials.warn("request denied", "node", r.Node, "operation", r.Route.Operation, "resource", r.Route.Resource, "reason", status(err).Message)
	case apierrors.IsNotFound(err), apierrors.IsAlreadyExists(err), apierrors.IsConflict(err):
		result = "declined" // A kubelet meets these in its ordinary work.
	default:
		result = "failed"
		b.failures.warn("request failed", "node", r.Node, "operation", r.Route.Operation, "resource", r.Route.Resource, "error", err)
	}
	b.requests.WithLabelValues(string(r.key.kind), result).Inc()
}
