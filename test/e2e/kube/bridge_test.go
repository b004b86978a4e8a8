// Package kube tests the Kubernetes bridge from both ends: a real control plane, real hubs and dispatchers under the
// shipped RBAC rules, and edges that are simulated or, given their paths, KubeEdge's own.
package kube

import (
	"strings"
	"sync"
	"testing"

	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/kube/hollow"
	"github.com/farhub-io/farhub/test/e2e/rig"
)

// The cases share a cluster and, unless they stop or change it, a Farhub. Most of their time is spent waiting, so all
// run at once.
func TestBridge(t *testing.T) {
	c := startCluster(t)
	f := startFarhub(t, c, 2)
	f.startDispatcher()
	var wg sync.WaitGroup
	for name, test := range map[string]func(*testing.T, *farhub, *space){
		"PodRunsAndIsDeleted":                    podRunsAndIsDeleted,
		"DeliveryOnlyReadsAndFetchesOnce":        deliveryOnlyReadsAndFetchesOnce,
		"VolumesGoDown":                          volumesGoDown,
		"RecreatedPodWaitsForTheOldDelete":       recreatedPodWaitsForTheOldDelete,
		"ReconnectSendsNothingAndRefillSendsAll": reconnectSendsNothingAndRefillSendsAll,
		"MissingObjects":                         missingObjects,
		"ReplyThatCrossedIsFollowedUp":           replyThatCrossedIsFollowedUp,
		"BurstLeavesNodesReady":                  burstLeavesNodesReady,
		"NodeRequests":                           nodeRequests,
		"PodRequests":                            podRequests,
		"OtherRequestsAreRefused":                otherRequestsAreRefused,
		"Confinement":                            confinement,
		"CloudNodesNameGetsNothing":              cloudNodesNameGetsNothing,
		"DeletedNodeKeepsItsPlace":               deletedNodeKeepsItsPlace,
		"Devices":                                devices,
		"Replicas":                               replicas,
		"Migration":                              migration,
		"BenchPods":                              benchPods,
	} {
		wg.Go(func() { t.Run(name, func(t *testing.T) { test(t, f, c.space(t)) }) })
	}
	wg.Wait()
}

func benchPods(t *testing.T, f *farhub, _ *space) {
	out := f.run(t, "bench", "pods", "--kubeconfig", f.cluster.Kubeconfig, "--token", f.token, "--enrol", f.enrol[0],
		"--hub", strings.Join(f.ws, ","), "--nodes", "3", "--pods", "2")
	if !strings.Contains(out, "acked pods") {
		t.Errorf("it printed %q", out)
	}
	equal(t, "Nodes left behind", must(f.cluster.Kubectl(t.Context(), "", "get", "nodes", "-l", "farhub.io/bench", "-o", "name"))(t), "")
}

// farhub is one install.
type farhub struct {
	t           testing.TB
	cluster     *cluster
	nats        *rig.NATS
	hubs        []*rig.Hub
	dispatchers []*rig.Dispatcher
	client      *dispatch.Client
	ws, enrol   []string
	token       string
	// user is its name in Kubernetes.
	user string
}

func startFarhub(t testing.TB, c *cluster, hubs int) *farhub {
	f := &farhub{t: t, cluster: c, nats: rig.StartNATS(t, 1), user: unique("farhub")}
	f.hubs = f.nats.Hubs(hubs)
	for _, h := range f.hubs {
		f.ws, f.enrol = append(f.ws, h.WS), append(f.enrol, h.Enrol)
	}
	f.client, f.token = f.nats.Client(), f.run(t, "token", "create")
	return f
}

func (f *farhub) startDispatcher() *rig.Dispatcher {
	d := f.nats.Dispatcher("--kubeconfig", must(f.cluster.KubeconfigFor(f.user, "bridges"))(f.t))
	f.dispatchers = append(f.dispatchers, d)
	return d
}

func (f *farhub) try(t testing.TB, args ...string) (string, error) {
	return rig.Run(t, "dispatcher", "", append(args, "--nats", f.nats.URL)...)
}

func (f *farhub) run(t testing.TB, args ...string) string {
	t.Helper()
	return must(f.try(t, args...))(t)
}

func (f *farhub) metric(t *testing.T, prefix string) (sum float64) {
	for _, d := range f.dispatchers {
		sum += must(rig.Metric(d.Metrics, prefix))(t)
	}
	return sum
}

// enrolled returns an edge that has a certificate and is not connected.
func (f *farhub) enrolled(t testing.TB, name, token string) *edge {
	t.Helper()
	e := f.newEdge(t, name)
	e.TLS = must(hollow.Enrol(t.Context(), f.enrol[0], token, name))(t)
	return e
}

func (f *farhub) status(t *testing.T, e *edge) dispatch.Node {
	t.Helper()
	return must(f.client.Node(t.Context(), e.Name))(t)
}

func (f *farhub) awaitOnline(t *testing.T, e *edge) {
	t.Helper()
	eventually(t, e.Name+" is online", func() bool { return f.status(t, e).Online })
}

// awaitQueue waits until the number of entries pending for a node is one that ok accepts.
func (f *farhub) awaitQueue(t *testing.T, e *edge, ok func(int) bool) {
	t.Helper()
	eventually(t, "the queue of "+e.Name+" is as expected", func() bool { return ok(f.status(t, e).Backlog.Pending) })
}

func (f *farhub) awaitDrained(t *testing.T, e *edge) {
	t.Helper()
	f.awaitQueue(t, e, func(n int) bool { return n == 0 })
}
