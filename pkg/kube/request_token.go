package kube

import (
	"context"
	"encoding/json"
	"slices"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func (b *Bridge) createToken(ctx context.Context, r *request) ([]byte, error) {
	var asked authenticationv1.TokenRequest
	if err := decode(r.content, &asked); err != nil {
		return nil, err
	}
	ref := asked.Spec.BoundObjectRef
	if ref == nil || ref.APIVersion != "v1" || ref.Kind != "Pod" || ref.Name == "" || ref.UID == "" {
		return nil, deny("a node's token must be bound to a pod, by name and UID")
	}
	o, err := b.ownPod(ctx, r, r.key.namespace, ref.Name, ref.UID)
	if err != nil {
		return nil, err
	}
	if pod := o.pod(); pod.Spec.ServiceAccountName != r.key.name || isMirror(pod) {
		return nil, deny("%s does not run as service account %q", o.key, r.key.name)
	}
	if err := b.checkAudiences(ctx, o, asked.Spec.Audiences); err != nil {
		return nil, err
	}
	token, err := b.cluster.CoreV1().ServiceAccounts(r.key.namespace).CreateToken(ctx, r.key.name,
		&authenticationv1.TokenRequest{Spec: asked.Spec}, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	// The edge files a token under the reply's spec and looks for it under the
	// request's. With the default audience filled in, it would find none offline.
	token.Spec.Audiences = asked.Spec.Audiences
	token.ManagedFields = nil
	token.SetGroupVersionKind(authenticationv1.SchemeGroupVersion.WithKind("TokenRequest"))
	return json.Marshal(token)
}

// checkAudiences allows the audiences that the pod or its CSI drivers ask for.
func (b *Bridge) checkAudiences(ctx context.Context, o *object, audiences []string) error {
	if len(audiences) > 1 {
		return deny("a node may ask for at most one audience")
	}
	var audience string
	if len(audiences) == 1 {
		audience = audiences[0]
	}
	var drivers []string
	for _, v := range o.pod().Spec.Volumes {
		if v.Projected != nil && slices.ContainsFunc(v.Projected.Sources, func(s corev1.VolumeProjection) bool {
			return s.ServiceAccountToken != nil && s.ServiceAccountToken.Audience == audience
		}) {
			return nil
		}
		if v.CSI != nil {
			drivers = append(drivers, v.CSI.Driver)
		}
	}
	for _, used := range b.core.graph.shareFrom([]*object{o}).objects {
		if pv, ok := used.value.(*corev1.PersistentVolume); ok && pv.Spec.CSI != nil {
			drivers = append(drivers, pv.Spec.CSI.Driver)
		}
	}
	for _, name := range drivers {
		driver, err := b.cluster.StorageV1().CSIDrivers().Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			continue
		}
		if err != nil {
			return err
		}
		for _, wanted := range driver.Spec.TokenRequests {
			if wanted.Audience == audience {
				return nil
			}
		}
	}
	return deny("%s asks for no token with audience %q", o.key, audience)
}
