package kube

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/farhub-io/farhub/pkg/wire"
)

// recordEvent writes an Event about the node or one of its pods. The edge does
// not wait for the result, so it cannot create again one that has expired; and
// a patch comes with the whole Event. Hence all three operations are an upsert.
func (b *Bridge) recordEvent(ctx context.Context, r *request) ([]byte, error) {
	var content struct{ Event corev1.Event }
	event := &content.Event
	var err error
	if r.Route.Operation == opPatch {
		err = decode(r.content, &content)
	} else {
		err = decode(r.content, event)
	}
	if err != nil {
		return nil, err
	}
	if err := b.checkEvent(ctx, r, event); err != nil {
		return nil, err
	}
	events := b.cluster.CoreV1().Events(r.key.namespace)
	event.ObjectMeta = metav1.ObjectMeta{Namespace: r.key.namespace, Name: r.key.name, Annotations: event.Annotations}
	if r.Route.Operation != wire.OpInsert {
		old, err := events.Get(ctx, event.Name, metav1.GetOptions{})
		if err == nil && old.Source.Host != r.Node {
			return nil, deny("%s was not reported by node %q", r.key, r.Node)
		}
		if err == nil {
			event.ResourceVersion = old.ResourceVersion
			_, err = events.Update(ctx, event, metav1.UpdateOptions{})
		}
		if !apierrors.IsNotFound(err) {
			return okContent(), err
		}
	}
	_, err = events.Create(ctx, event, metav1.CreateOptions{})
	return okContent(), err
}

func (b *Bridge) checkEvent(ctx context.Context, r *request, event *corev1.Event) error {
	switch about := event.InvolvedObject; {
	case event.Source.Host != r.Node:
		return deny("node %q may not report an event as %q", r.Node, event.Source.Host)
	case about.Kind == "Node" && about.Name == r.Node:
		return nil
	case about.Kind == "Pod":
		// Not by UID: a static pod's differs from its mirror's.
		_, err := b.ownPod(ctx, r, about.Namespace, about.Name, "")
		return err
	}
	return deny("a node may report events only about itself and its pods")
}
