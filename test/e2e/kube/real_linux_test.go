package kube

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const realNode = "edge-1"

const usesAll = usesBoth + `, automountServiceAccountToken: true, hostNetwork: true,
	containers: [{name: app, image: "app.invalid/app:1", volumeMounts: [{name: c, mountPath: /c}, {name: s, mountPath: /s}]}]`

// awaitValue waits for the kubelet to write a value into a pod's volume, which it does about once a minute.
func (e *edgemark) awaitValue(t *testing.T, pod *corev1.Pod, volume, value string) {
	t.Helper()
	eventually(t, "the volume has "+value, func() bool { return e.volumeFile(string(pod.UID), volume, "value") == value })
}

// awaitLease waits for a renewal that is made from now on.
func (s *space) awaitLease() {
	s.t.Helper()
	now := metav1.NowMicro()
	eventually(s.t, realNode+" renews its lease", func() bool {
		lease, err := s.Client.CoordinationV1().Leases(corev1.NamespaceNodeLease).Get(s.t.Context(), realNode, metav1.GetOptions{})
		return err == nil && now.Before(lease.Spec.RenewTime)
	})
	eventually(s.t, realNode+" is Ready", func() bool { return s.ready(s.t, realNode) })
}

func TestRealEdge(t *testing.T) {
	path := program(t, "FARHUB_EDGEMARK")
	t.Run("TwoHubs", func(t *testing.T) { realEdgeOnTwoHubs(t, path) })
	t.Run("FromCloudcoreAndBack", func(t *testing.T) { realEdgeMigrates(t, path, program(t, "FARHUB_CLOUDCORE")) })
}

func realEdgeOnTwoHubs(t *testing.T, edgemarkPath string) {
	t.Parallel()
	s := startCluster(t).space(t)
	f := startFarhub(t, s.cluster, 2)
	f.startDispatcher()
	f.startDispatcher()
	e := startEdgemark(t, edgemarkPath, realNode, f.token, f.enrol, f.ws)
	s.awaitLease()

	web := s.addPod("web", realNode, usesAll)
	s.addPod("optional", realNode, strings.NewReplacer("settings", "extra, optional: true", "creds", "extra, optional: true").Replace(usesAll))
	s.awaitRunning("optional")
	eventually(t, "the kubelet is refused what is missing", func() bool { return strings.Contains(e.Log(), "unmarshal message to ConfigMap failed") })
	equal(t, "phase with its objects missing", s.getPod("web").Status.Phase, corev1.PodPending)
	s.setConfigMap("settings", "first")
	s.setSecret("creds", "secret")
	s.awaitRunning("web")
	e.awaitValue(t, web, "c", "first")
	e.awaitValue(t, web, "s", "secret")
	equal(t, "dots in the projected token", strings.Count(e.volumeFile(string(web.UID), "kube-api-access-*", "token"), "."), 2)
	s.setConfigMap("settings", "second")
	e.awaitValue(t, web, "c", "second")

	f.hubs[0].Kill()
	s.setConfigMap("settings", "third")
	s.deletePod("optional", 0)
	next := s.addPod("optional", realNode, usesAll)
	s.awaitRunning("optional")
	e.awaitValue(t, next, "c", "third")
	s.awaitLease()
	s.deleteGracefully("web")
	s.deleteGracefully("optional")

	e.addStaticPod(t, s.name)
	eventually(t, "the mirror pod exists", func() bool { return s.getPod("static-"+realNode) != nil })
	s.awaitRunning("static-" + realNode)
	equal(t, "requests denied", f.metric(t, `farhub_kube_requests_total{result="denied"`), 0)
}

func realEdgeMigrates(t *testing.T, edgemarkPath, cloudcorePath string) {
	t.Parallel()
	s := startCluster(t).space(t)
	prepareForCloudcore(t, s.cluster)
	cc := startCloudcore(t, cloudcorePath, s.cluster)
	e := startEdgemark(t, edgemarkPath, realNode, cc.token, []string{cc.enrol}, []string{cc.ws})
	s.awaitLease()
	s.setConfigMap("settings", "first")
	s.setSecret("creds", "secret")
	web, gone := s.addPod("web", realNode, usesAll), s.addPod("gone", realNode, usesAll)
	s.awaitRunning("web")
	s.awaitRunning("gone")
	started := s.getPod("web").Status.ContainerStatuses

	f := startFarhub(t, s.cluster, 2)
	report := must(f.migrate(t))(t)
	if report.Nodes != 1 || report.Records != 5 || !slices.Equal(report.Addresses, []string{"127.0.0.1"}) {
		t.Errorf("migrated %+v, want two pods, a Secret and two ConfigMaps of one node", report)
	}
	f.startDispatcher()
	cc.Kill()
	must(f.migrate(t))(t)
	s.deletePod("gone", 0)
	s.setConfigMap("settings", "second")
	e.point(f.enrol, f.ws)
	s.awaitLease()
	e.awaitValue(t, web, "c", "second")
	e.awaitValue(t, gone, "c", "")
	s.addPod("new", realNode, usesAll)
	s.awaitRunning("new")
	equal(t, "the container that ran through it all", s.getPod("web").Status.ContainerStatuses, started)

	f.dispatchers[0].Stop()
	cc = startCloudcore(t, cloudcorePath, s.cluster)
	e.point([]string{cc.enrol}, []string{cc.ws})
	for _, hub := range f.hubs {
		hub.Kill()
	}
	s.awaitLease()
	s.deleteGracefully("new")
	equal(t, "the container after going back", s.getPod("web").Status.ContainerStatuses, started)
}
