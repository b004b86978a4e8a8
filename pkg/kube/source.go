package kube

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/farhub-io/farhub/pkg/bodies"
	"github.com/farhub-io/farhub/pkg/ledger"
	"github.com/farhub-io/farhub/pkg/reconcile"
	"github.com/farhub-io/farhub/pkg/wire"
)

// The bridge's keys have two owners in the ledger, since devices can be served
// only while their CRDs are installed.
const (
	ownerCore    = "kubernetes"
	ownerDevices = "kubernetes-devices"
)

const holdUpgrade = "edge.kubeedge.io/hold-upgrade"

// A source offers a graph to a reconciler. Versions are resourceVersions, and
// those of different kinds are never compared.
type source struct {
	graph      *graph
	reconciler *reconcile.Reconciler
	contents   *contents
	// core is the graph that has the Nodes.
	core *graph
}

// Nodes implements reconcile.Source.
func (s *source) Nodes() []string {
	var edges []string
	for _, node := range s.graph.nodes() {
		if s.isEdge(node) {
			edges = append(edges, node)
		}
	}
	return edges
}

func (s *source) isEdge(node string) bool {
	self, _ := s.core.get(kindNode.key("", node))
	return self.isEdge()
}

// Desired implements reconcile.Source.
//
// Without an edge Node of that name nothing new is sent, and nothing that
// exists is taken away: removing a label must not stop a site's workloads.
func (s *source) Desired(node string, held map[string]ledger.Record) reconcile.State {
	share, edge := s.graph.shareOf(node), s.isEdge(node)
	items := make([]reconcile.Item, 0, len(share.objects)+1)
	if s.graph != s.core {
		items = appendMembership(items, share, held)
	} else if self := kindNode.key("", node); !share.needs[self] {
		// The delete of its own Node would end the node's queue, deletes and all.
		items = append(items, reconcile.Item{Key: self.String(), Hold: true})
	}
	for _, o := range share.objects {
		items = append(items, s.item(o))
	}
	for i := range items {
		items[i].Hold = items[i].Hold || !edge
	}
	return reconcile.State{Items: items, Delete: func(r ledger.Record) reconcile.Item { return share.removal(node, r) }}
}

func routeOf(k kind) wire.Route {
	if k.info().gvk.Group == deviceGroup {
		return wire.Route{Source: sourceDevices, Group: wire.GroupResource}
	}
	return wire.Route{Source: wire.SourceController, Group: wire.GroupResource}
}

func (s *source) item(o *object) reconcile.Item {
	item := reconcile.Item{Key: o.resource, Route: routeOf(o.key.kind), Derived: !o.key.kind.info().bound}
	if full := s.contents.atHand(o); full != nil {
		o, item.Body = full, full.toBody
	} else {
		item.Load = func(ctx context.Context) error {
			_, err := s.contents.load(ctx, o)
			return err
		}
	}
	item.Tag, item.Version = o.tag(), o.version

	switch o.key.kind {
	case kindNode:
		item.InPlace, item.Route.Operation = true, wire.OpUpdate
	case kindPod:
		// The edge holds such a pod back only if it arrives as an update.
		if pod := o.pod(); pod.Annotations[holdUpgrade] == "true" && pod.Status.Phase == corev1.PodPending {
			item.Route.Operation = wire.OpUpdate
		}
	case kindDevice:
		if len(o.uses) > 0 { // Its mapper must know the model first.
			item.After = o.uses[0].key.String()
		}
	default:
	}
	return item
}

// removal is the delete of something that is not in the share, at the version
// up to which that is known. A replica that lags thus makes a delete that is
// older than the record, and which the ledger refuses.
func (s share) removal(node string, r ledger.Record) reconcile.Item {
	k := parseKey(r.Key)
	item := reconcile.Item{
		Key: r.Key, Tag: r.Tag, Version: s.version[k.kind], Route: routeOf(k.kind), Derived: !k.kind.info().bound,
		Body: func() (*bodies.Body, error) { return remains(node, k, r.Tag) },
	}
	if _, used := s.needs[k]; item.Derived && !used {
		// The object may be unchanged, and a later pod may need this very version.
		item.Version = r.Version
	}
	return item
}
