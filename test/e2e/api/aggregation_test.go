package api

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/farhub-io/farhub/test/e2e/kubetest"
	"github.com/farhub-io/farhub/test/e2e/rig"
)

const clusterObjects = `
{apiVersion: v1, kind: Service, metadata: {name: farhub, namespace: default}, spec: {type: ExternalName, externalName: localhost}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: viewer},
 rules: [{apiGroups: [farhub.io], resources: [edgenodes, edgenodes/queue, messages], verbs: [get, list, watch]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: registrar},
 rules: [{apiGroups: [apiregistration.k8s.io], resources: [apiservices], resourceNames: [v1.farhub.io, v1alpha1.farhub.io], verbs: [create, patch]}]}
`

func TestAggregation(t *testing.T) {
	t.Parallel()
	cluster := kubetest.Start(t, kubetest.Options{})
	f := start(t, 1, 1, 0)
	as := func(user string) fleet { g := f; g.kubeconfig = must(cluster.KubeconfigFor(user)); return g }
	f.kubeconfig = cluster.Kubeconfig
	f.kubectl("---"+clusterObjects, "apply -f -")
	f.kubectl("", "create clusterrolebinding viewer --clusterrole viewer --user viewer")
	f.kubectl("", "create clusterrolebinding registrar --clusterrole registrar --user dispatcher")
	f.kubectl("", "create clusterrolebinding delegator --clusterrole system:auth-delegator --user dispatcher")
	f.kubectl("", "create rolebinding reader -n kube-system --role extension-apiserver-authentication-reader --user dispatcher")
	f.kubectl("", "create clusterrole bridge --verb get,list,watch --resource nodes,pods,configmaps,secrets,persistentvolumes,persistentvolumeclaims,volumeattachments")
	f.kubectl("", "create clusterrolebinding bridge --clusterrole bridge --user dispatcher")

	addr := rig.FreeAddr(t)
	_, port, _ := net.SplitHostPort(addr)
	d := f.nats.Dispatcher("--api-addr", addr, "--kubeconfig", as("dispatcher").kubeconfig, "--api-service", "default/farhub:"+port)
	d.API = addr
	f.until("get apiservices", "v1.farhub.io default/farhub True", "v1alpha1.farhub.io default/farhub True")
	f.until("api-resources --api-group farhub.io", "rollouts")

	n := f.join("n")
	f.kubectl(manifest("Message", "m", "node: 'n', resource: x, body: hunter2"), "create -f - --validate=false")
	f.kubectl("", "wait message/m --for=condition=Acked --timeout=80s")
	f.await(n, `x="hunter2"`)
	f.kubectl("", "get messages.v1alpha1.farhub.io m -o yaml", "content: hunter2")
	f.until("explain rollout.spec", "waveSize")

	viewer := as("viewer")
	viewer.until("get edgenodes", "n Online")
	if out := viewer.kubectl("", "get messages -o yaml", "phase: Acked"); strings.Contains(out, "hunter2") {
		t.Errorf("a viewer sees a body:\n%s", out)
	}

	// The dispatcher asks the cluster too when it is reached directly, and its own tokens still work.
	own := f.via(d)
	own.kubectl("", "get edgenodes", "n Online")
	f.kubectl("", "create serviceaccount robot")
	refused := func(who fleet, args, reason string) {
		t.Helper()
		if out, err := who.try("{}", args); err == nil || !strings.Contains(out, reason) {
			t.Errorf("kubectl %s gave %v: %s", args, err, out)
		}
	}
	refused(own, "--token wrong get --raw /version", "logged in")
	robot := fmt.Sprintf("--token %s ", f.kubectl("", "create token robot"))
	refused(own, robot+"get edgenodes", "Forbidden")
	refused(viewer, "get rollouts", "Forbidden")
	refused(viewer, "create --raw /apis/farhub.io/v1/edgenodes/n/call -f -", "Forbidden")
}
