package kube

import (
	"encoding/json"
	"errors"
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
)

func TestCheckLabel(t *testing.T) {
	for name, allowed := range map[string]bool{
		"site": true, "example.com/site": true, "notkubernetes.io/x": true, "kubernetes.io": true,
		"kubernetes.io/hostname": true, "node.kubernetes.io/x": true, edgeRole: true, agentRole: true,
		"kubernetes.io/x": false, "a.k8s.io/x": false, "node-role.kubernetes.io/master": false,
		"node-restriction.kubernetes.io/x": false, "$patch": false,
	} {
		if err := checkLabel(name, new("")); (err == nil) != allowed {
			t.Errorf("setting %q: %v", name, err)
		}
	}
	for _, value := range []*string{nil, new("no")} {
		if err := checkLabel(edgeRole, value); !errors.Is(err, errDenied) {
			t.Errorf("leaving the edge role: %v", err)
		}
	}
}

// Whatever confinePatch lets through is applied as the API server would, and must leave alone what a node may not change.
func FuzzConfinePatch(f *testing.F) {
	for _, seed := range []string{
		`{"metadata":{"uid":"u"},"status":{"$setElementOrder/conditions":[{"type":"Ready"}],"conditions":[{"type":"Ready","status":"True"}]}}`,
		`{"metadata":{"labels":{"site":"a"},"annotations":{"a":null}}}`,
		`{"metadata":{"labels":null}}`, `{"metadata":null}`, `{"status":null}`, `null`, `{"$patch":"replace"}`, `{"$retainKeys":["status"]}`,
		`{"metadata":{"$retainKeys":["uid"]}}`, `{"metadata":{"labels":{"$patch":"delete"}}}`, `{"status":{"$patch":"replace"}}`,
		`{"metadata":{"labels":{"kubernetes.io/role":"x"}},"metadata":{}}`, `{"metadata":{"l\u0061bels":{"kubernetes.io/role":"x"}}}`,
		`{"metadata":{"uid":null}}`, `{"metadata":{"$deleteFromPrimitiveList/finalizers":["f"]}}`,
		`{"status":{"$setElementOrder/resourceClaimStatuses":[]}}`, `{"status":{"resourceClaimStatuses":[{"name":"c","$patch":"delete"}]}}`,
	} {
		f.Add([]byte(seed))
	}
	before := corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			UID: "u", Labels: map[string]string{edgeRole: "", "kubernetes.io/role": "edge"},
			Finalizers: []string{"f"}, OwnerReferences: []metav1.OwnerReference{{UID: "o"}},
		},
		Status: corev1.PodStatus{ResourceClaimStatuses: []corev1.PodResourceClaimStatus{{Name: "c"}}},
	}
	original, _ := json.Marshal(before)
	f.Fuzz(func(t *testing.T, patch []byte) {
		for _, k := range []kind{kindPod, kindNode} {
			confined, err := confinePatch(k, "u", patch)
			if err != nil {
				continue
			}
			var after corev1.Pod
			result, err := strategicpatch.StrategicMergePatch(original, confined, after)
			if err != nil || utiljson.Unmarshal(result, &after) != nil {
				continue
			}
			for name, value := range after.Labels {
				if k == kindNode && name != edgeRole && checkLabel(name, &value) == nil {
					delete(after.Labels, name)
				}
			}
			after.Annotations, after.ResourceVersion = nil, ""
			if !reflect.DeepEqual(after.ObjectMeta, before.ObjectMeta) || !reflect.DeepEqual(after.Status.ResourceClaimStatuses, before.Status.ResourceClaimStatuses) {
				t.Fatalf("as a %s patch, %s gave %s", k, patch, result)
			}
		}
	})
}
