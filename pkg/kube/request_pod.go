package kube

import (
	"bytes"
	"cmp"
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/farhub-io/farhub/pkg/reconcile"
)

// own returns an object that is bound to node. If uid is given, another
// incarnation counts as not found. The graph may lag behind what the node has
// been sent by another replica, so only the API server can say no.
func (b *Bridge) own(ctx context.Context, g *graph, node string, k key, uid types.UID) (*object, error) {
	o, _ := g.get(k)
	if o != nil && o.node == node && (uid == "" || uid == o.uid) {
		return o, nil
	}
	o, err := b.cluster.fetch(ctx, k)
	switch {
	case err != nil:
		return nil, err
	case uid != "" && uid != o.uid:
		return nil, notFound(k)
	case o.node != node:
		return nil, deny("%s is not bound to node %q", k, node)
	}
	return o, nil
}

func (b *Bridge) ownPod(ctx context.Context, r *request, namespace, name string, uid types.UID) (*object, error) {
	return b.own(ctx, b.core.graph, r.Node, kindPod.key(namespace, name), uid)
}

func (b *Bridge) podReply(ctx context.Context, r *request, pod *corev1.Pod) ([]byte, error) {
	o, err := newObject(kindPod, pod)
	if err != nil {
		return nil, err
	}
	return b.handOver(ctx, r, o)
}

func (b *Bridge) patchPod(ctx context.Context, r *request) ([]byte, error) {
	patch := r.content
	var target struct{ Metadata struct{ UID types.UID } }
	if err := decode(patch, &target); err != nil {
		return nil, err
	}
	o, err := b.ownPod(ctx, r, r.key.namespace, r.key.name, target.Metadata.UID)
	if err != nil {
		return nil, err
	}
	if patch, err = confinePatch(kindPod, o.uid, patch); err != nil {
		return nil, err
	}
	pod, err := b.cluster.CoreV1().Pods(o.key.namespace).Patch(ctx, o.key.name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
	if err != nil {
		return nil, err
	}
	return b.podReply(ctx, r, pod)
}

func (b *Bridge) createMirrorPod(ctx context.Context, r *request) ([]byte, error) {
	pod := &corev1.Pod{}
	if err := decode(r.content, pod); err != nil {
		return nil, err
	}
	if pod.Name != r.key.name {
		return nil, apierrors.NewBadRequest("the pod's name is not the one in the resource")
	}
	if err := checkMirror(pod, r.self); err != nil {
		return nil, err
	}
	pod, err := b.cluster.CoreV1().Pods(r.key.namespace).Create(ctx, pod, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	return b.podReply(ctx, r, pod)
}

func (b *Bridge) deletePod(ctx context.Context, r *request) ([]byte, error) {
	var options metav1.DeleteOptions
	var uid types.UID
	if bytes.HasPrefix(r.content, []byte{'{'}) {
		if err := decode(r.content, &options); err != nil {
			return nil, err
		}
		if p := options.Preconditions; p != nil && p.UID != nil {
			uid = *p.UID
		}
	} else { // Old edges send the UID alone, and mean at once.
		uid, options.GracePeriodSeconds = types.UID(r.content), new(int64(0))
	}
	o, err := b.ownPod(ctx, r, r.key.namespace, r.key.name, uid)
	if err == nil {
		err = b.removePod(ctx, o, options.GracePeriodSeconds)
	}
	if apierrors.IsNotFound(err) {
		err = nil
	}
	return okContent(), err
}

func (b *Bridge) removePod(ctx context.Context, o *object, grace *int64) error {
	err := b.cluster.CoreV1().Pods(o.key.namespace).Delete(ctx, o.key.name,
		metav1.DeleteOptions{GracePeriodSeconds: grace, Preconditions: metav1.NewUIDPreconditions(string(o.uid))})
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) { // That incarnation is gone.
		return nil
	}
	return err
}

type podReport struct {
	UID    types.UID
	Name   string
	Status corev1.PodStatus
}

// replacePodStatuses serves the form that edges used before they sent patches.
func (b *Bridge) replacePodStatuses(ctx context.Context, r *request) ([]byte, error) {
	reports := make([]podReport, 1)
	var err error
	if r.key.name == "" {
		err = decode(r.content, &reports)
	} else {
		err = decode(r.content, &reports[0])
	}
	if err != nil {
		return nil, err
	}
	for i := range reports { // One that fails does not keep the others back, and the first failure is the answer.
		err = cmp.Or(err, b.replacePodStatus(ctx, r, &reports[i]))
	}
	return okContent(), err
}

func (b *Bridge) replacePodStatus(ctx context.Context, r *request, report *podReport) error {
	o, err := b.ownPod(ctx, r, r.key.namespace, report.Name, report.UID)
	if apierrors.IsNotFound(err) { // The node holds a pod that is gone; have it sent the delete.
		gone := reconcile.Reply{Key: kindPod.key(r.key.namespace, report.Name).String(), Tag: string(report.UID)}
		if _, err = b.core.reconciler.Replying(ctx, r.Node, gone); errors.Is(err, reconcile.ErrOvertaken) {
			return b.core.reconciler.Repeat(ctx, r.Node, gone.Key)
		}
		return err
	}
	if err != nil {
		return err
	}
	old, status := &o.pod().Status, report.Status
	status.ResourceClaimStatuses = old.ResourceClaimStatuses
	status.ExtendedResourceClaimStatus = old.ExtendedResourceClaimStatus
	status.NodeAllocatableResourceClaimStatuses = old.NodeAllocatableResourceClaimStatuses
	patch, err := statusReplacement(o.uid, status)
	if err != nil {
		return err
	}
	pod, err := b.cluster.CoreV1().Pods(o.key.namespace).Patch(ctx, o.key.name, types.JSONPatchType, patch, metav1.PatchOptions{}, "status")
	if err != nil || pod.DeletionTimestamp == nil || !isFinished(pod) {
		return err
	}
	return b.removePod(ctx, o, new(int64(0)))
}
