// +k8s:deepcopy-gen=package
// +k8s:openapi-gen=true
// +k8s:openapi-model-package=io.farhub.v1
// +groupName=farhub.io

// Package v1 holds the kinds of farhub.io/v1. None has a namespace. The comments
// on the types are what `kubectl explain` prints.
package v1
