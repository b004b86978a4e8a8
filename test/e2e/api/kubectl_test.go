package api

import (
	"strings"
	"testing"

	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/test/e2e/rig"
)

func TestKubectl(t *testing.T) {
	t.Parallel()
	f := start(t, 1, 2, 2)
	other := f.via(f.dispatchers[1])
	watch := rig.Start(t, kubectlPath(), append(other.flags(), "get", "edgenodes", "-w", "--output-watch-events")...)
	events := rig.Start(t, rig.Binary(t, "dispatcher"), "watch", "--nats", f.nats.URL)
	printed := func(p *rig.Process, phrases ...string) {
		t.Helper()
		rig.Eventually(t, "a watch", func() error { return has(p.Log(), phrases...) })
	}

	f.kubectl("", "api-resources --api-group farhub.io", "edgenodes en farhub.io/v1 false EdgeNode", "hubs", "jointokens", "messagebatches", "rollouts")
	f.kubectl("", "explain rollout.spec", "waveSize", "selector <LabelSelector> -required-", "picks EdgeNodes by label")
	f.kubectl("", "explain message.spec.envelope.header --api-version farhub.io/v1alpha1", "msg_id")

	f.joinToken = f.kubectl(manifest("JoinToken", "two", "uses: 2"), "create -f - -o jsonpath={.status.token}")
	a := f.join("a")
	f.join("b.example")
	printed(watch, "a Online", "b.example Online")
	printed(events, " a ", " b.example ")
	f.until("get jointokens", "two <any> 2/2")
	f.until("get edgenode a -o yaml", "phase: Online", "epoch: 1", "transport: websocket", "lastHeartbeatTime:", "certificateExpiryTime:")
	f.kubectl("", "label edgenode a site=shop")
	if out := other.kubectl("", "get en -l site=shop --field-selector status.phase=Online --chunk-size 1 -o name"); out != "edgenode.farhub.io/a\n" {
		t.Errorf("the selectors gave %q", out)
	}

	hello := manifest("Message", "hello", "node: a, resource: greeting, body: {to: world}")
	f.kubectl(hello, "apply -f - --dry-run=server")
	f.kubectl(hello, "apply -f -", "created")
	other.kubectl("", "wait message/hello --for=condition=Acked --timeout=80s")
	f.kubectl(hello, "apply -f -", "unchanged")
	other.kubectl(hello, "apply -f - -o yaml", "generation: 1", "phase: Acked")
	f.kubectl(hello, "apply -f - --server-side")
	f.kubectl("apiVersion: farhub.io/v1\nkind: MessageBatch\nmessages: [{node: a, resource: x, body: 1}, {node: a, resource: x, body: two}]", "create -f -")
	f.await(a, `greeting={"to":"world"}`, "x=1", `x="two"`)
	if out, err := f.try(manifest("Message", "typo", "node: a, resource: x, ttl: 1"), "apply -f -"); err == nil || !strings.Contains(out, "spec.ttl") {
		t.Errorf("a mistyped field gave %v: %s", err, out)
	}

	f.post("edgenodes/a/call", `{"spec":{"resource":"echo","body":[7]}}`, `"status":{"body":[7]}`)
	if out, err := f.try(`{"spec":{"resource":"what"}}`, "create --raw /apis/farhub.io/v1/edgenodes/a/call -f -"); err == nil || has(out, "EdgeError", "no such method") != nil {
		t.Errorf("a failed call gave %v: %s", err, out)
	}

	f.kubectl(manifest("Message", "bad", "node: a, resource: x, body: bad"), "create -f -")
	f.until("get edgenode a --subresource=queue -o yaml", "seq: 4", "is full")
	printed(watch, "MODIFIED a Online")
	f.until("get edgenodes -o jsonpath={.items[0].status.stuckOn}", "is full")
	// While the edge still refuses it: afterwards, one of the hub's own resends could end the entry first.
	f.post("edgenodes/a/retry", `{"seq":4}`, "entries retried: 1")
	a.acceptAnything()
	f.kubectl("", "wait message/bad --for=condition=Acked --timeout=80s")

	reader := f.via(f.dispatchers[0], "--read-only", "--user", "guest")
	if out := reader.kubectl("", "get messages -o yaml", "greeting"); strings.Contains(out, "world") {
		t.Errorf("read-only access sees a body:\n%s", out)
	}
	if out, err := reader.try("", "delete edgenode a"); err == nil || !strings.Contains(out, "read-only") {
		t.Errorf("a read-only delete gave %v: %s", err, out)
	}
	must(0, has(f.nats.CLI("kubeconfig", "list"), "guest read-only in 89d"))

	hub := f.kubectl("", "get edgenode a -o jsonpath={.status.hub}")
	f.post("hubs/"+hub+"/drain", "{}")
	f.until("get hub "+hub+" -o jsonpath={.status.draining}/{.status.nodes}", "true/0")
	f.until("get edgenodes -o jsonpath={.items[0].status.epoch}/{.items[0].status.lastDisconnectReason}", "2/hub_draining")
	printed(events, "disconnected a epoch 1, hub_draining", "connected a epoch 2")

	// A node that only a backlog is known of comes and goes with its object.
	client := f.nats.Client()
	must(client.Send(t.Context(), "ghost", dispatch.Message{Resource: "x"}))
	f.until("get edgenodes", "ghost Offline 1")
	f.kubectl("", "delete edgenode ghost")
	printed(watch, "DELETED ghost")
	if n := must(client.Node(t.Context(), "ghost")); n.Exists() {
		t.Errorf("the deleted node is still %+v", n)
	}
	if code := f.dispatchers[1].Stop(); code != 0 {
		t.Errorf("a dispatcher with a watch open exited with %d", code)
	}
}

func TestApplyingAManifestAgainChangesNothing(t *testing.T) {
	t.Parallel()
	f := start(t, 1, 1, 1)
	const body = "{map: {key: 1}, list: [{a: 1}, [2]]}"
	all := strings.Join([]string{
		manifest("Message", "m", "node: a, resource: x, body: "+body),
		manifest("Rollout", "r", "selector: {}, resource: k, waveSize: 10%, body: "+body),
		manifest("JoinToken", "t", "uses: 2"),
		strings.Replace(manifest("Rollout", "old", "selector: {}, envelope: {route: {resource: j}, content: "+body+"}"), "/v1", "/v1alpha1", 1),
	}, "---\n")
	f.kubectl(all, "apply -f -")
	f.kubectl(all, "apply -f -", "/m unchanged", "/r unchanged", "/t unchanged", "/old unchanged")

	f.kubectl(manifest("Rollout", "r", "selector: {}, resource: k, body: {map: {other: 2}}"), "apply -f -", "configured")
	f.kubectl("", "get rollout r -o jsonpath={.spec}", `{"body":{"map":{"other":2}},"resource":"k","selector":{}}`)
}
