package kube

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// A use is a reference from one object to another that its node then needs.
// The set is that of Kubernetes' Node authorizer.
type use struct {
	key key
	// optional means that the user runs without it.
	optional bool
}

type useList struct {
	namespace string
	uses      []use
}

func (l *useList) add(k kind, name string, optional *bool) {
	if name != "" {
		l.uses = append(l.uses, use{k.key(l.namespace, name), ptr.Deref(optional, false)})
	}
}

func (l *useList) secret(ref *corev1.LocalObjectReference) {
	if ref != nil {
		l.add(kindSecret, ref.Name, nil)
	}
}

func podUses(pod *corev1.Pod) []use {
	l := useList{namespace: pod.Namespace}
	for _, ref := range pod.Spec.ImagePullSecrets {
		l.add(kindSecret, ref.Name, new(true)) // The kubelet tries the pull without it.
	}
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		l.environment(c.Env, c.EnvFrom)
	}
	for _, c := range pod.Spec.EphemeralContainers {
		l.environment(c.Env, c.EnvFrom)
	}
	for i := range pod.Spec.Volumes {
		l.volume(pod, &pod.Spec.Volumes[i])
	}
	return l.uses
}

func (l *useList) environment(env []corev1.EnvVar, from []corev1.EnvFromSource) {
	for _, e := range env {
		if e.ValueFrom == nil {
			continue
		}
		if ref := e.ValueFrom.ConfigMapKeyRef; ref != nil {
			l.add(kindConfigMap, ref.Name, ref.Optional)
		}
		if ref := e.ValueFrom.SecretKeyRef; ref != nil {
			l.add(kindSecret, ref.Name, ref.Optional)
		}
	}
	for _, e := range from {
		if ref := e.ConfigMapRef; ref != nil {
			l.add(kindConfigMap, ref.Name, ref.Optional)
		}
		if ref := e.SecretRef; ref != nil {
			l.add(kindSecret, ref.Name, ref.Optional)
		}
	}
}

func (l *useList) volume(pod *corev1.Pod, v *corev1.Volume) {
	switch {
	case v.ConfigMap != nil:
		l.add(kindConfigMap, v.ConfigMap.Name, v.ConfigMap.Optional)
	case v.Secret != nil:
		l.add(kindSecret, v.Secret.SecretName, v.Secret.Optional)
	case v.Projected != nil:
		for _, s := range v.Projected.Sources {
			if s.ConfigMap != nil {
				l.add(kindConfigMap, s.ConfigMap.Name, s.ConfigMap.Optional)
			}
			if s.Secret != nil {
				l.add(kindSecret, s.Secret.Name, s.Secret.Optional)
			}
		}
	case v.PersistentVolumeClaim != nil, v.Ephemeral != nil:
		l.add(kindClaim, claimName(pod, v), nil)
	case v.CSI != nil:
		l.secret(v.CSI.NodePublishSecretRef)
	case v.AzureFile != nil:
		l.add(kindSecret, v.AzureFile.SecretName, nil)
	case v.CephFS != nil:
		l.secret(v.CephFS.SecretRef)
	case v.Cinder != nil:
		l.secret(v.Cinder.SecretRef)
	case v.FlexVolume != nil:
		l.secret(v.FlexVolume.SecretRef)
	case v.ISCSI != nil:
		l.secret(v.ISCSI.SecretRef)
	case v.RBD != nil:
		l.secret(v.RBD.SecretRef)
	case v.ScaleIO != nil:
		l.secret(v.ScaleIO.SecretRef)
	case v.StorageOS != nil:
		l.secret(v.StorageOS.SecretRef)
	}
}

func claimName(pod *corev1.Pod, v *corev1.Volume) string {
	if v.PersistentVolumeClaim != nil {
		return v.PersistentVolumeClaim.ClaimName
	}
	return pod.Name + "-" + v.Name
}

// volumeUses lists the Secrets that a node needs to mount a claimed volume.
// Those of a CSI driver's controller are not among them.
func volumeUses(pv *corev1.PersistentVolume) []use {
	var refs []*corev1.SecretReference
	switch s := pv.Spec; {
	case s.CSI != nil:
		refs = append(refs, s.CSI.NodePublishSecretRef, s.CSI.NodeStageSecretRef, s.CSI.NodeExpandSecretRef)
	case s.AzureFile != nil:
		refs = append(refs, &corev1.SecretReference{Namespace: ptr.Deref(s.AzureFile.SecretNamespace, ""), Name: s.AzureFile.SecretName})
	case s.CephFS != nil:
		refs = append(refs, s.CephFS.SecretRef)
	case s.Cinder != nil:
		refs = append(refs, s.Cinder.SecretRef)
	case s.FlexVolume != nil:
		refs = append(refs, s.FlexVolume.SecretRef)
	case s.ISCSI != nil:
		refs = append(refs, s.ISCSI.SecretRef)
	case s.RBD != nil:
		refs = append(refs, s.RBD.SecretRef)
	case s.ScaleIO != nil:
		refs = append(refs, s.ScaleIO.SecretRef)
	case s.StorageOS != nil && s.StorageOS.SecretRef != nil:
		refs = append(refs, &corev1.SecretReference{Namespace: s.StorageOS.SecretRef.Namespace, Name: s.StorageOS.SecretRef.Name})
	}
	var uses []use
	for _, ref := range refs {
		if ref != nil && ref.Name != "" {
			uses = append(uses, use{key: kindSecret.key(cmp.Or(ref.Namespace, pv.Spec.ClaimRef.Namespace), ref.Name)})
		}
	}
	return uses
}
