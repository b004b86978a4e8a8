package kube

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// errOptional marks an object that is missing and that no pod on the node requires.
var errOptional = errors.New("optional")

// getUsed answers a query for a ConfigMap, Secret or volume.
func (b *Bridge) getUsed(ctx context.Context, r *request) ([]byte, error) {
	g, k := b.core.graph, r.key.kind.key(r.key.namespace, r.key.name)
	o, _ := g.get(k)
	allowed := o != nil && g.shareOf(r.Node).reaches(o)
	var err error
	if allowed {
		o, err = b.contents.load(ctx, o)
	}
	if !allowed || apierrors.IsNotFound(err) {
		o, err = b.fetchUsed(ctx, r.Node, k)
	}
	if err != nil {
		return nil, err
	}
	return b.handOver(ctx, r, o)
}

// fetchUsed settles what the graph would refuse. The node may be asking for a
// pod that this replica has not heard of yet, and a wrong "optional" would
// start that pod without its data.
func (b *Bridge) fetchUsed(ctx context.Context, node string, k key) (*object, error) {
	if k.kind == kindAttachment {
		return b.own(ctx, b.core.graph, node, k, "")
	}
	pods, err := b.cluster.podsOn(ctx, node)
	if err != nil {
		return nil, err
	}
	share := b.core.graph.shareFrom(pods)
	required, needed := share.needs[k]
	if !needed {
		return nil, deny("no pod on node %q uses %s", node, k)
	}
	o, _ := b.core.graph.get(k)
	if o != nil {
		o, err = b.contents.load(ctx, o)
	} else {
		o, err = b.cluster.fetch(ctx, k)
	}
	switch {
	case apierrors.IsNotFound(err) && !required && (k.kind == kindConfigMap || k.kind == kindSecret):
		return nil, fmt.Errorf("%w: %w", errOptional, err)
	case err == nil && !share.reaches(o):
		return nil, deny("%s is not bound to a claim of a pod on node %q", k, node)
	}
	return o, err
}
