// +k8s:deepcopy-gen=package
// +k8s:openapi-gen=true
// +k8s:openapi-model-package=io.farhub.v1alpha1
// +groupName=farhub.io

// Package v1alpha1 holds the kinds of farhub.io/v1alpha1 that differ from v1:
// those that carry a payload, which here is KubeEdge's own envelope.
package v1alpha1
