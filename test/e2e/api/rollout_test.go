package api

import (
	"fmt"
	"testing"
)

func TestARolloutFollowsItsSelector(t *testing.T) {
	t.Parallel()
	f := start(t, 1, 1, 2)
	a, b := f.join("a"), f.join("b")
	f.until("get edgenodes", "a Online", "b Online")
	f.kubectl("", "label edgenode a site=shop")
	f.kubectl("{apiVersion: farhub.io/v1, kind: EdgeNode, metadata: {name: late, labels: {site: shop}}}\n", "apply -f -")
	shops := func(body string) string {
		return manifest("Rollout", "shops", "selector: {matchLabels: {site: shop}}, resource: k, body: "+body)
	}
	f.kubectl(shops("{x: {old: 1}}"), "apply -f -")
	f.until("get rollouts", "shops Progressing 2 1 0 1 0")
	late := f.join("late")
	f.kubectl("", "wait rollout/shops --for=condition=Complete --timeout=80s")

	const first, second = `k={"x":{"old":1}}`, `k={"x":{"new":2}}`
	f.kubectl(shops("{x: {new: 2}}"), "apply -f -", "configured")
	f.kubectl("", "wait rollout/shops --for=condition=Complete --timeout=80s")
	f.kubectl("", `patch rollout shops -p {"spec":{"maxFailures":3}}`, "patched")
	f.await(late, first, second)

	// The older Rollout keeps a key, and the newer takes over where it lets go.
	f.kubectl(manifest("Rollout", "all", "selector: {}, resource: k, body: 0"), "apply -f - --server-side")
	f.kubectl("", "wait rollout/all --for=condition=Conflict --timeout=80s")
	f.until("get rollout all -o yaml", "conflicts: 2", "acked: 1", "Rollout shops has it")
	f.kubectl("", "label edgenode a site-")
	f.await(a, first, second, "k=0")
	f.kubectl("", "delete rollout all")
	f.await(a, first, second, "k=0", "k deleted")
	f.await(b, "k=0", "k deleted")

	f.kubectl("", "label edgenode b site=shop")
	f.await(b, "k=0", "k deleted", second)
	f.post("edgenodes/b/resync", "{}")
	f.await(b, "k=0", "k deleted", second, second)
	f.kubectl("", "label edgenode b site=office --overwrite")
	f.await(b, "k=0", "k deleted", second, second, "k deleted")

	// A delete that no dispatcher lives to send still arrives.
	f.dispatchers[1].Kill()
	f.kubectl("", "delete rollout shops --wait=false")
	f.dispatchers[0].Kill()
	f.nats.Dispatcher()
	f.await(late, first, second, "k deleted")
}

func TestWavesStopAtFailures(t *testing.T) {
	t.Parallel()
	f := start(t, 1, 1, 2)
	var nodes []*node
	for i := range 6 {
		nodes = append(nodes, f.join(fmt.Sprint("n", i)))
		f.until("get edgenodes", fmt.Sprint("n", i, " Online"))
	}
	nodes[0].acceptAnything()
	nodes[1].acceptAnything()
	version := func(body string) string {
		return manifest("Rollout", "r", "selector: {}, resource: k, waveSize: 2, maxFailures: 1, body: "+body)
	}
	f.kubectl(version("bad"), "apply -f -")
	f.kubectl("", "wait rollout/r --for=condition=Paused --timeout=80s")
	f.kubectl("", "get rollout r -o yaml", "paused: true", "TooManyFailures", "failedNodes: - n2 - n3", "acked: 2", "pending: 2", "number: 2")
	f.kubectl("", "get edgenode n4 --subresource=queue -o yaml", "nothing is pending")

	f.kubectl("", `patch rollout r --type merge -p {"spec":{"paused":false}}`)
	f.until("get rollouts", "r Paused 6 2 0 0 4")

	f.kubectl(version("good"), "apply -f -")
	f.kubectl("", "wait rollout/r --for=condition=Complete --timeout=80s")
	f.kubectl("", "get rollouts -o wide", "r Complete 6 6 0 0 0 0 3")
	f.await(nodes[0], `k="bad"`, `k="good"`)
	f.await(nodes[5], `k="good"`)
}
