package kube

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/farhub-io/farhub/pkg/bodies"
)

const (
	edgeRole  = "node-role.kubernetes.io/edge"
	agentRole = "node-role.kubernetes.io/agent"

	deviceGroup   = "devices.kubeedge.io"
	deviceVersion = "v1beta1"
)

type apiObject interface {
	metav1.Object
	runtime.Object
}

// An object is one version of an API object, with the relations that decide
// which nodes get it. It is never changed once made.
type object struct {
	key      key
	resource string // key as text
	uid      types.UID
	version  uint64

	node string // where a bound kind belongs
	uses []use
	// claim is the only object through which a PersistentVolume may be reached,
	// since anyone can name any volume in a claim.
	claim key
	// protocol picks the edge's mapper for a Device or DeviceModel.
	protocol string

	value apiObject    // nil where only the metadata is held
	body  *bodies.Body // set in place of value when it is encoded once for many nodes
}

// newObject takes ownership of v.
func newObject(k kind, v apiObject) (*object, error) {
	o := &object{key: k.key(v.GetNamespace(), v.GetName()), uid: v.GetUID(), value: v}
	o.resource = o.key.String()
	var err error
	if o.version, err = parseVersion(v.GetResourceVersion()); err != nil {
		return nil, fmt.Errorf("%s: %w", o.key, err)
	}
	v.GetObjectKind().SetGroupVersionKind(k.info().gvk)
	v.SetManagedFields(nil) // Often half of an object, and of no use to an edge.

	switch v := v.(type) {
	case *metav1.PartialObjectMetadata:
		o.value = nil // Even the annotations can hold a Secret's data.
	case *corev1.Node:
		o.node = v.Name
	case *corev1.Pod:
		o.node = v.Spec.NodeName
		if !isMirror(v) { // Its node wrote it, so it grants nothing.
			o.uses = podUses(v)
		}
	case *corev1.PersistentVolumeClaim:
		if v.Spec.VolumeName != "" {
			o.uses = []use{{key: kindVolume.key("", v.Spec.VolumeName)}}
		}
	case *corev1.PersistentVolume:
		if ref := v.Spec.ClaimRef; ref != nil {
			o.claim, o.uses = kindClaim.key(ref.Namespace, ref.Name), volumeUses(v)
		}
	case *storagev1.VolumeAttachment:
		o.node = v.Spec.NodeName
	case *unstructured.Unstructured:
		o.relateDevice(v)
	}
	return o, nil
}

func parseVersion(resourceVersion string) (uint64, error) {
	version, err := strconv.ParseUint(resourceVersion, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("the API server's resourceVersion cannot be ordered: %w", err)
	}
	return version, nil
}

// tag names the object's incarnation in the ledger. It holds all that a delete
// must say, because by then the object may be nowhere else.
func (o *object) tag() string {
	if o.protocol != "" {
		return string(o.uid) + "/" + o.protocol
	}
	return string(o.uid)
}

func (o *object) toBody() (*bodies.Body, error) {
	if o.body != nil {
		return o.body, nil
	}
	return marshalBody(o.value)
}

func (o *object) encode() ([]byte, error) {
	body, err := o.toBody()
	return body.Bytes(), err
}

func marshalBody[T any](v T) (*bodies.Body, error) {
	data, err := json.Marshal(v)
	return bodies.New(data), err
}

// remains builds the content of a delete from a key and a tag.
func remains(node string, k key, tag string) (*bodies.Body, error) {
	uid, protocol, _ := strings.Cut(tag, "/")
	info := k.kind.info()
	var u unstructured.Unstructured
	u.SetGroupVersionKind(info.gvk)
	u.SetName(k.name)
	u.SetUID(types.UID(uid))
	if info.scope == "" {
		u.SetNamespace(k.namespace)
	}
	switch k.kind {
	case kindPod: // Without a spec the kubelet reloads all of its pods.
		u.Object["spec"] = map[string]any{"nodeName": node}
	case kindDevice:
		u.Object["spec"] = map[string]any{"nodeName": node, "protocol": map[string]any{"protocolName": protocol}}
	case kindModel:
		u.Object["spec"] = map[string]any{"protocol": protocol}
	default:
	}
	return marshalBody(u.Object)
}

// isEdge reports whether o is a Node with the edge role. It accepts nil.
func (o *object) isEdge() bool {
	if o == nil {
		return false
	}
	value, ok := o.value.GetLabels()[edgeRole]
	return ok && value == ""
}

// pod returns nil for any other kind.
func (o *object) pod() *corev1.Pod {
	pod, _ := o.value.(*corev1.Pod)
	return pod
}

func isMirror(pod *corev1.Pod) bool {
	_, ok := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return ok
}

func isFinished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}
