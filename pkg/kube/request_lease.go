package kube

import (
	"context"
	"encoding/json"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/farhub-io/farhub/pkg/wire"
)

// serveLease never waits on the store, so a node stays Ready through a backlog.
func (b *Bridge) serveLease(ctx context.Context, r *request) ([]byte, error) {
	lease := &coordinationv1.Lease{}
	err := decode(r.content, lease)
	if err != nil {
		return nil, err
	}
	if r.key.name != r.Node || r.key.namespace != corev1.NamespaceNodeLease || r.Route.Operation != opQuery && lease.Name != r.Node {
		return nil, deny("node %q may use only the Lease %s/%s", r.Node, corev1.NamespaceNodeLease, r.Node)
	}
	leases := b.cluster.CoordinationV1().Leases(corev1.NamespaceNodeLease)
	switch r.Route.Operation {
	case wire.OpInsert:
		lease, err = leases.Create(ctx, lease, metav1.CreateOptions{})
	case wire.OpUpdate:
		lease, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
	default:
		lease, err = leases.Get(ctx, r.Node, metav1.GetOptions{})
	}
	if err != nil {
		return nil, err
	}
	lease.ManagedFields = nil
	return json.Marshal(lease)
}
