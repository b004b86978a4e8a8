package kube

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/farhub-io/farhub/pkg/kube/hollow"
)

// This file is the kubelet of a simulated edge: the requests that a real one makes, in its order.

func (e *edge) nodeRow() string { return "null/node/" + e.Name }

func (e *edge) node() *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: e.Name, Labels: map[string]string{
			"kubernetes.io/hostname": e.Name, "node-role.kubernetes.io/edge": "", "node-role.kubernetes.io/agent": "",
		}},
		Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{
			{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastHeartbeatTime: metav1.Now()},
		}},
	}
}

func (e *edge) register() error {
	return e.askWrapped("insert", e.nodeRow(), e.node(), e.nodeRow(), nil)
}

func (e *edge) renewLease() error {
	resource, operation := "kube-node-lease/lease/"+e.Name, "update"
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: e.Name, Namespace: corev1.NamespaceNodeLease}}
	if err := e.askWrapped("query", resource, nil, "", lease); apierrors.IsNotFound(err) {
		operation = "insert"
	} else if err != nil {
		return err
	}
	lease.Spec = coordinationv1.LeaseSpec{HolderIdentity: new(e.Name), LeaseDurationSeconds: new(int32(40)), RenewTime: new(metav1.NowMicro())}
	return e.askWrapped(operation, resource, lease, "", lease)
}

// every runs one of the kubelet's loops until the test ends.
func (e *edge) every(period time.Duration, do func()) {
	var wg sync.WaitGroup
	e.t.Cleanup(wg.Wait)
	wg.Go(func() {
		for {
			do()
			select {
			case <-time.After(period):
			case <-e.t.Context().Done():
				return
			}
		}
	})
}

func (e *edge) keepLease() { e.every(5*time.Second, func() { _ = e.renewLease() }) }

// runPods starts and stops the pods that the edge is sent. What fails is tried again.
func (e *edge) runPods() {
	phases := map[types.UID]corev1.PodPhase{}
	e.every(300*time.Millisecond, func() {
		e.mu.Lock()
		pods := slices.Collect(maps.Values(e.pods))
		e.mu.Unlock()
		for _, pod := range pods {
			switch phase := phases[pod.UID]; {
			case pod.DeletionTimestamp != nil && phase == corev1.PodSucceeded:
				_ = e.deletePod(pod)
			case pod.DeletionTimestamp != nil && e.setPhase(pod, corev1.PodSucceeded) == nil:
				phases[pod.UID] = corev1.PodSucceeded
			case pod.DeletionTimestamp == nil && phase == "" && e.mount(pod) == nil && e.setPhase(pod, corev1.PodRunning) == nil:
				phases[pod.UID] = corev1.PodRunning
			}
		}
	})
}

func (e *edge) mount(pod *corev1.Pod) (err error) {
	read := func(kind, name string) error {
		resource := pod.Namespace + "/" + kind + "/" + name
		if e.row(resource) != "" {
			return nil
		}
		return e.askBare(resource, nil, &metav1.PartialObjectMetadata{})
	}
	for _, v := range pod.Spec.Volumes {
		switch {
		case v.ConfigMap != nil:
			err = errors.Join(err, read("configmap", v.ConfigMap.Name))
		case v.Secret != nil:
			err = errors.Join(err, read("secret", v.Secret.SecretName))
		case v.Projected != nil: // The one that the API server adds.
			_, tokenErr := e.token(pod, pod.Spec.ServiceAccountName)
			err = errors.Join(err, tokenErr, read("configmap", "kube-root-ca.crt"))
		}
	}
	return err
}

func (e *edge) token(pod *corev1.Pod, account string, audiences ...string) (*authenticationv1.TokenRequest, error) {
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
		Audiences: audiences, ExpirationSeconds: new(int64(3607)),
		BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID},
	}}
	token := &authenticationv1.TokenRequest{}
	return token, e.askBare(pod.Namespace+"/serviceaccounttoken/"+account, request, token)
}

func podRow(pod *corev1.Pod) string { return pod.Namespace + "/pod/" + pod.Name }

func (e *edge) patchPod(pod *corev1.Pod, patch string) error {
	return e.askWrapped("patch", pod.Namespace+"/podpatch/"+pod.Name, patch, podRow(pod), nil)
}

func (e *edge) setPhase(pod *corev1.Pod, phase corev1.PodPhase) error {
	return e.patchPod(pod, fmt.Sprintf(`{"metadata":{"uid":%q},"status":{"phase":%q}}`, pod.UID, phase))
}

func (e *edge) deletePod(pod *corev1.Pod) error {
	return e.askOK(hollow.Kubelet("delete", podRow(pod)),
		metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(pod.UID))})
}
