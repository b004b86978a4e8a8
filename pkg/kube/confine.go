package kube

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	kubeletapis "k8s.io/kubelet/pkg/apis"
	"k8s.io/utils/ptr"
)

// The bridge calls the API server under its own name, so the limits that the
// Node authorizer and NodeRestriction put on a kubelet are applied here.

// errDenied marks our own refusals, apart from the API server's.
var errDenied = errors.New("denied")

func deny(format string, args ...any) error {
	return fmt.Errorf("%w: %w", errDenied, &apierrors.StatusError{ErrStatus: metav1.Status{
		Status: metav1.StatusFailure, Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden,
		Message: fmt.Sprintf(format, args...),
	}})
}

// checkLabel says whether a node may give itself a label. A nil value removes it.
func checkLabel(name string, value *string) error {
	if (name == edgeRole || name == agentRole) && value != nil && *value == "" {
		return nil
	}
	domain, _, qualified := strings.Cut(name, "/")
	domain = "." + domain
	reserved := qualified && (strings.HasSuffix(domain, ".kubernetes.io") || strings.HasSuffix(domain, ".k8s.io"))
	if strings.HasPrefix(name, "$") || reserved && !kubeletapis.IsKubeletLabel(name) {
		return deny("a node may not change its label %q", name)
	}
	return nil
}

type jsonObject = map[string]json.RawMessage

// confinePatch checks a strategic merge patch for the status of a Node or Pod,
// and returns it tied to uid, so that it cannot land on a successor.
//
// The status endpoints also accept changes to metadata. The check is on the
// patch and not on its result, which would depend on a copy that may be old.
// What goes out is re-encoded from what was checked.
func confinePatch(k kind, uid types.UID, patch []byte) ([]byte, error) {
	var top jsonObject
	if err := decode(patch, &top); err != nil {
		return nil, err
	}
	metadata, status := jsonObject{}, jsonObject{}
	for name, value := range top {
		var err error
		switch name {
		case "metadata":
			metadata, err = confineMetadata(k, value)
		case "status":
			status, err = confineStatus(value)
		case "apiVersion", "kind", "spec": // The endpoint ignores them.
		default:
			err = deny("a status patch may not contain %q", name)
		}
		if err != nil {
			return nil, err
		}
	}
	var err error
	if metadata["uid"], err = json.Marshal(uid); err != nil {
		return nil, err
	}
	return json.Marshal(map[string]jsonObject{"metadata": metadata, "status": status})
}

// members decodes a JSON object. In a patch, null would delete all of them.
func members[V any](field string, value []byte) (map[string]V, error) {
	var m map[string]V
	if err := json.Unmarshal(value, &m); err != nil || m == nil {
		return nil, deny("%s in a status patch must be an object of the right type", field)
	}
	return m, nil
}

func confineMetadata(k kind, value []byte) (jsonObject, error) {
	metadata, err := members[json.RawMessage]("metadata", value)
	if err != nil {
		return nil, err
	}
	for name := range metadata {
		switch {
		case name == "uid", name == "resourceVersion", name == "annotations":
		case name == "labels" && k == kindNode:
			if metadata[name], err = confineLabels(metadata[name]); err != nil {
				return nil, err
			}
		default:
			return nil, deny("a node may not change metadata.%s of a %s", name, k)
		}
	}
	return metadata, nil
}

func confineLabels(value []byte) ([]byte, error) {
	labels, err := members[*string]("labels", value)
	if err != nil {
		return nil, err
	}
	for name, value := range labels {
		if err := checkLabel(name, value); err != nil {
			return nil, err
		}
	}
	return json.Marshal(labels)
}

func confineStatus(value []byte) (jsonObject, error) {
	status, err := members[json.RawMessage]("status", value)
	if err != nil {
		return nil, err
	}
	for name := range status {
		// Claim statuses grant access to ResourceClaims; the directives would wipe them.
		if name == "$patch" || name == "$retainKeys" || strings.Contains(strings.ToLower(name), "resourceclaimstatus") {
			return nil, deny("a node may not patch status.%s", name)
		}
	}
	return status, nil
}

// checkMirror says whether a node may create a pod. The pod must only describe
// what the node already runs, and so must not lead to any other API object.
func checkMirror(pod *corev1.Pod, node *object) error {
	if !isMirror(pod) || pod.Spec.NodeName != node.key.name {
		return deny("a node may create only mirror pods that are bound to itself")
	}
	owners := pod.OwnerReferences
	if len(owners) != 1 || owners[0].APIVersion != "v1" || owners[0].Kind != "Node" ||
		owners[0].Name != node.key.name || owners[0].UID != node.uid ||
		!ptr.Deref(owners[0].Controller, false) || ptr.Deref(owners[0].BlockOwnerDeletion, false) {
		return deny("a mirror pod's one owner must be its Node, as a controller that does not block deletion")
	}
	spec := &pod.Spec
	if spec.ServiceAccountName != "" || spec.DeprecatedServiceAccount != "" || len(spec.ResourceClaims) > 0 ||
		len(podUses(pod)) > 0 || slices.ContainsFunc(spec.Volumes, needsAPI) {
		return deny("a mirror pod may not refer to other API objects")
	}
	return nil
}

// needsAPI covers the references that podUses leaves out.
func needsAPI(v corev1.Volume) bool {
	return v.CSI != nil || v.Glusterfs != nil || v.Projected != nil &&
		slices.ContainsFunc(v.Projected.Sources, func(s corev1.VolumeProjection) bool {
			return s != corev1.VolumeProjection{DownwardAPI: s.DownwardAPI}
		})
}
