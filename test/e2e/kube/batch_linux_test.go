package kube

import (
	"testing"

	"github.com/farhub-io/farhub/test/e2e/rig"
)

// With no cluster and no dispatcher, the real edge still enrols, stays connected and acks.
func TestRealEdgeAcksABatch(t *testing.T) {
	path := program(t, "FARHUB_EDGEMARK")
	nats := rig.StartNATS(t, 1)
	hub, client := nats.Hubs(1)[0], nats.Client()
	startEdgemark(t, path, "edge-1", nats.CLI("token", "create"), []string{hub.Enrol}, []string{hub.WS})

	const configMap = `{"header":{"resourceversion":"7"},
		"route":{"source":"edgecontroller","group":"resource","operation":"update","resource":"node/edge-1/shop/configmap/menu"},
		"content":{"kind":"ConfigMap","apiVersion":"v1","metadata":{"name":"menu","namespace":"shop","resourceVersion":"7"},"data":{"tea":"3"}}}`
	equal(t, "the batch", must(rig.Run(t, "dispatcher", configMap, "send", "--batch", "-", "--wait", "--nats", nats.URL))(t), "accepted 1, failed 0, acked 1")

	eventually(t, "it has been heard from beyond the keepalive limit", func() bool {
		node := must(client.Node(t.Context(), "edge-1"))(t)
		equal(t, "connections", node.Session.Epoch, 1)
		return client.Heartbeats(t.Context(), &node)["edge-1"].Sub(node.Session.Since).Seconds() > 31
	})
}
