package kube

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// A kind is a type of object, as an edge spells it in a resource.
type kind string

const (
	kindNode       kind = "node"
	kindPod        kind = "pod"
	kindConfigMap  kind = "configmap"
	kindSecret     kind = "secret"
	kindClaim      kind = "persistentvolumeclaim"
	kindVolume     kind = "persistentvolume"
	kindAttachment kind = "volumeattachment"
	kindDevice     kind = "device"
	kindModel      kind = "devicemodel"
)

// kindInfo relates a kind to the Kubernetes API.
type kindInfo struct {
	gvk schema.GroupVersionKind
	// scope stands in for the namespace of a cluster-scoped kind.
	scope string
	// bound kinds name their node. The others reach a node by being used there.
	bound bool
}

// info returns the zero value for a kind that is not sent to nodes.
func (k kind) info() kindInfo {
	core, devices := corev1.SchemeGroupVersion, schema.GroupVersion{Group: deviceGroup, Version: deviceVersion}
	switch k {
	case kindNode:
		return kindInfo{gvk: core.WithKind("Node"), scope: "null", bound: true}
	case kindPod:
		return kindInfo{gvk: core.WithKind("Pod"), bound: true}
	case kindConfigMap:
		return kindInfo{gvk: core.WithKind("ConfigMap")}
	case kindSecret:
		return kindInfo{gvk: core.WithKind("Secret")}
	case kindClaim:
		return kindInfo{gvk: core.WithKind("PersistentVolumeClaim")}
	case kindVolume:
		return kindInfo{gvk: core.WithKind("PersistentVolume"), scope: "null"}
	case kindAttachment:
		return kindInfo{gvk: storagev1.SchemeGroupVersion.WithKind("VolumeAttachment"), scope: "default", bound: true}
	case kindDevice:
		return kindInfo{gvk: devices.WithKind("Device"), bound: true}
	case kindModel:
		return kindInfo{gvk: devices.WithKind("DeviceModel")}
	}
	return kindInfo{}
}

func (k kind) resource() schema.GroupVersionResource {
	return k.info().gvk.GroupVersion().WithResource(string(k) + "s")
}

// A key names an object. Its text is the resource on the wire, the key in the
// ledger, and the row in the edge's database.
type key struct {
	namespace string
	kind      kind
	name      string
}

func (k kind) key(namespace, name string) key {
	if scope := k.info().scope; scope != "" {
		namespace = scope
	}
	return key{namespace, k, name}
}

func (k key) String() string { return k.namespace + "/" + string(k.kind) + "/" + k.name }

// parseKey splits namespace/kind/name. Parts that are missing are empty.
func parseKey(resource string) key {
	namespace, rest, _ := strings.Cut(resource, "/")
	typ, name, _ := strings.Cut(rest, "/")
	return key{namespace, kind(typ), name}
}
