package kube

import (
	"context"
	"encoding/json"
	"errors"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

func (r *request) checkOwnName() error {
	if r.key.name != r.Node {
		return deny("node %q may not use the %s of %q", r.Node, r.key.kind, r.key.name)
	}
	return nil
}

// nodeReply is handOver for the Node. Up to v1.22 an edge keeps its Node in
// another row, which it fills by asking and which no push touches.
func (b *Bridge) nodeReply(ctx context.Context, r *request, o *object) ([]byte, error) {
	if r.key.namespace != o.key.namespace {
		return o.encode()
	}
	return b.handOver(ctx, r, o)
}

func (b *Bridge) getNode(ctx context.Context, r *request) ([]byte, error) {
	if err := r.checkOwnName(); err != nil {
		return nil, err
	}
	if r.self == nil {
		return nil, notFound(r.key)
	}
	return b.nodeReply(ctx, r, r.self)
}

func (b *Bridge) registerNode(ctx context.Context, r *request) ([]byte, error) {
	o, err := b.createNode(ctx, r)
	if err == nil {
		return b.nodeReply(ctx, r, o)
	}
	if r.self != nil {
		// The kubelet goes on to read its local copy, and waits until there is one.
		err = errors.Join(err, b.core.reconciler.Repeat(ctx, r.Node, r.self.resource))
	}
	return nil, err
}

func (b *Bridge) ensureNode(ctx context.Context, r *request) ([]byte, error) {
	if _, err := b.createNode(ctx, r); err != nil && !apierrors.IsAlreadyExists(err) {
		return nil, err
	}
	return okContent(), nil
}

func (b *Bridge) createNode(ctx context.Context, r *request) (*object, error) {
	if err := r.checkOwnName(); err != nil {
		return nil, err
	}
	var node corev1.Node
	if err := decode(r.content, &node); err != nil {
		return nil, err
	}
	if node.Name != r.Node || node.Spec.ConfigSource != nil { //nolint:staticcheck // Older API servers still act on it.
		return nil, deny("node %q may register only under its own name, and with no configSource", r.Node)
	}
	for name, value := range node.Labels {
		if err := checkLabel(name, &value); err != nil {
			return nil, err
		}
	}
	metav1.SetMetaDataLabel(&node.ObjectMeta, edgeRole, "")
	created, err := b.cluster.CoreV1().Nodes().Create(ctx, &node, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	return newObject(kindNode, created)
}

func (b *Bridge) patchNode(ctx context.Context, r *request) ([]byte, error) {
	o, err := b.applyNodePatch(ctx, r, r.content)
	if err != nil {
		return nil, err
	}
	return b.nodeReply(ctx, r, o)
}

func (b *Bridge) applyNodePatch(ctx context.Context, r *request, patch []byte) (*object, error) {
	if err := r.checkOwnName(); err != nil {
		return nil, err
	}
	patch, err := confinePatch(kindNode, r.self.uid, patch)
	if err != nil {
		return nil, err
	}
	node, err := b.cluster.CoreV1().Nodes().PatchStatus(ctx, r.Node, patch)
	if err != nil {
		return nil, err
	}
	return newObject(kindNode, node)
}

// updateNode merges the labels and annotations of a whole Node.
func (b *Bridge) updateNode(ctx context.Context, r *request) ([]byte, error) {
	var node corev1.Node
	if err := decode(r.content, &node); err != nil {
		return nil, err
	}
	var change struct {
		Metadata struct {
			Labels      map[string]string `json:"labels,omitempty"`
			Annotations map[string]string `json:"annotations,omitempty"`
		} `json:"metadata"`
	}
	for name, value := range r.self.value.GetLabels() {
		if node.Labels[name] == value { // It may repeat labels that it could not set.
			delete(node.Labels, name)
		}
	}
	change.Metadata.Labels, change.Metadata.Annotations = node.Labels, node.Annotations
	patch, err := json.Marshal(change)
	if err == nil {
		_, err = b.applyNodePatch(ctx, r, patch)
	}
	return okContent(), err
}

func (b *Bridge) replaceNodeStatus(ctx context.Context, r *request) ([]byte, error) {
	if err := r.checkOwnName(); err != nil {
		return nil, err
	}
	var report struct{ Status corev1.NodeStatus }
	if err := decode(r.content, &report); err != nil {
		return nil, err
	}
	patch, err := statusReplacement(r.self.uid, report.Status)
	if err == nil {
		_, err = b.cluster.CoreV1().Nodes().Patch(ctx, r.Node, types.JSONPatchType, patch, metav1.PatchOptions{}, "status")
	}
	return okContent(), err
}

// statusReplacement is a JSON patch that sets the whole status of one incarnation.
func statusReplacement[S corev1.NodeStatus | corev1.PodStatus](uid types.UID, status S) ([]byte, error) {
	return json.Marshal([]map[string]any{
		{"op": "test", "path": "/metadata/uid", "value": uid},
		{"op": "replace", "path": "/status", "value": status},
	})
}
