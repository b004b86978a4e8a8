package apiserver_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	v1 "github.com/farhub-io/farhub/pkg/apis/v1"
	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/mailbox"
)

func TestAMessageNameSendsOnce(t *testing.T) {
	a := start(t)
	message := object("Message", "m", `"node":"n","resource":"r","body":{"a":1,"b":2}`)
	a.want(201, "POST", "messages?dryRun=All", message)
	a.want(201, apply, "messages/m?fieldManager=x&dryRun=All", message)
	if a.accepted("n") != 0 {
		t.Fatal("a dry run sent the message")
	}
	var wg sync.WaitGroup
	for i := range 8 {
		wg.Go(func() {
			method, path := "POST", "messages"
			if i%2 == 0 {
				method, path = apply, "messages/m?fieldManager=x"
			}
			if code, text := a.send(a.request(t.Context(), method, path, strings.NewReader(message))); code > 201 && code != 409 {
				t.Errorf("%s: %s", method, text)
			}
		})
	}
	wg.Wait()
	a.want(200, mergePatch, "messages/m", `{"metadata":{"labels":{"k":"v"}},"spec":{"body":{"b":2,"a":1}}}`, `"generation":1`, `"seq":1`)
	a.want(422, mergePatch, "messages/m", `{"spec":{"body":{"a":3}}}`, "cannot be changed")
	if n := a.accepted("n"); n != 1 {
		t.Fatalf("the message was sent %d times", n)
	}
	a.want(201, "POST", "edgenodes/n/drop?dryRun=All", `{"seq":1}`)
	a.want(200, "GET", "edgenodes/n/queue", "", `"reason":"the node is offline"`)
	a.want(201, "POST", "edgenodes/n/drop", `{"seq":1}`)
	a.until("messages/m", `"phase":"Dropped"`)
	a.want(404, "POST", "edgenodes/n/drop", `{"seq":1}`)
}

func TestARefusedMessageLeavesNoObject(t *testing.T) {
	a := start(t)
	a.want(201, "POST", "messages", object("Message", "new", `"node":"n","resource":"k","version":"5"`))
	a.want(409, "POST", "messages", object("Message", "old", `"node":"n","resource":"k","version":"4"`), "StaleVersion")
	a.want(404, "GET", "messages/old", "")
	a.want(201, "POST", "messages", object("Message", "newer", `"node":"n","resource":"k","version":"6"`))
	a.until("messages/new", `"phase":"Superseded"`)

	five := strings.Repeat(`{"node":"n","resource":"r"},`, 5)
	a.want(422, "POST", "messagebatches", `{"messages":[`+five+`{"node":"*"}]}`, "messages[5].node", "nothing was sent")
	a.want(201, "POST", "messagebatches", `{"messages":[`+five+`{"node":"other","resource":"r"}]}`,
		`"accepted":5,"refused":1`, `{"seq":6},{"error":"queue full`)
	a.want(429, "POST", "messages", object("Message", "more", `"node":"n","resource":"r"`), "QueueFull")
	a.want(409, "POST", "edgenodes/n/call", `{"spec":{"resource":"r"}}`, "NodeOffline")
}

func TestAFullStoreRefusesClientsAndKeepsStatusCurrent(t *testing.T) {
	const limit = 128 << 10
	a := startSized(t, 16*limit)
	rollout := func(name string, size int) string {
		return object("Rollout", name, `"selector":{"matchLabels":{"no":"node"}},"resource":"k","body":"`+strings.Repeat("x", size)+`"`)
	}
	a.want(507, "POST", "rollouts", rollout("huge", limit), "StoreFull", "FARHUB_API")
	a.want(201, "POST", "messages", object("Message", "m", `"node":"n","resource":"r"`))
	a.want(201, "POST", "edgenodes", `{"metadata":{"name":"held","finalizers":["example.com/hold"]}}`)
	a.want(200, "DELETE", "edgenodes/held", "")
	a.want(201, "POST", "rollouts", rollout("big", limit*2/3))
	a.until("rollouts/big", `"phase":"Complete"`) // which stores it a second time

	// The server's own writes are counted up to a second late.
	for probe := 0; ; probe++ {
		body := strings.NewReader(fmt.Sprintf(`{"metadata":{"name":"probe-%d"}}`, probe))
		if code, text := a.send(a.request(t.Context(), "POST", "edgenodes", body)); code == 507 {
			break
		} else if code != 201 || probe > 1000 {
			t.Fatalf("probe %d gave %s", probe, text)
		}
	}
	a.want(507, "POST", "messages", object("Message", "late", `"node":"n","resource":"r"`))
	a.want(507, "POST", "jointokens", object("JoinToken", "late", ""))
	a.want(507, apply, "rollouts/late?fieldManager=x", rollout("late", 1000))
	a.want(507, mergePatch, "messages/m", `{"metadata":{"labels":{"k":"v"}}}`)
	if n, tokens := a.accepted("n"), must(a.client.Tokens(t.Context())); n != 1 || len(tokens) > 0 {
		t.Errorf("refused objects left %d entries and the tokens %v", n-1, tokens)
	}

	a.want(201, "POST", "messagebatches", `{"messages":[{"node":"new","resource":"r"}]}`, `"accepted":1`)
	if n := a.accepted("new"); n != 1 {
		t.Errorf("a batch stored %d entries", n)
	}
	a.until("edgenodes/new", "Offline")
	a.want(201, "POST", "edgenodes/n/drop", `{"seq":1}`)
	a.until("messages/m", `"phase":"Dropped"`)
	a.want(200, mergePatch, "edgenodes/held", `{"metadata":{"finalizers":null}}`)
	a.want(200, mergePatch, "rollouts/big", `{"spec":{"body":1}}`)
	a.want(200, "DELETE", "rollouts/big", "")

	gauges := map[string]float64{}
	for _, family := range must(a.metrics.Gather()) {
		gauges[family.GetName()] = family.GetMetric()[0].GetGauge().GetValue()
	}
	if gauges["farhub_fleet_store_limit_bytes"] != limit || gauges["farhub_fleet_store_bytes"] < limit {
		t.Errorf("the metrics are %v", gauges)
	}
}

func TestALargeBodyIsSentAndNotKept(t *testing.T) {
	a := start(t)
	body := `"` + strings.Repeat("x", 1<<20) + `"`
	message := object("Message", "m", `"node":"n","resource":"r","body":`+body)
	if text := a.want(201, apply, "messages/m?fieldManager=x", message, "bodyDigest"); len(text) > 4096 {
		t.Errorf("the object has %d bytes", len(text))
	}
	a.want(200, apply, "messages/m?fieldManager=x", message)
	a.want(422, apply, "messages/m?fieldManager=x", strings.Replace(message, "xxx", "xyx", 1))
	a.want(200, "GET", "edgenodes/n/queue", "", fmt.Sprintf(`"bytes":%d`, len(body)))
}

func TestBothVersionsShowOneObject(t *testing.T) {
	a := start(t)
	const envelope = `"envelope":{"header":{"msg_id":"id","timestamp":5,"resourceversion":"7"},` +
		`"route":{"source":"s","group":"g","operation":"insert","resource":"node/n.1/ns/pod/p"},"content":{"big":9007199254740993}}`
	alpha := func(text string) string { return strings.Replace(text, "/v1", "/v1alpha1", 1) }
	a.want(201, "POST", alphaPath+"messages", alpha(object("Message", "m", envelope)), envelope)
	a.want(200, "GET", "messages/m", "", `"node":"n.1","resource":"ns/pod/p"`, `"version":"7","body":{"big":9007199254740993}`)
	a.want(200, "GET", alphaPath+"messages?fieldSelector=spec.node=n.1", "", envelope)
	a.want(400, "POST", alphaPath+"messages", alpha(object("Message", "c", `"envelope":{"header":{"sync":true}}`)), "edgenodes/NAME/call")
	a.want(422, "POST", alphaPath+"messages", alpha(object("Message", "c", `"envelope":{"route":{"resource":"ns/pod/p"}}`)), "node/")

	// A field that is owned through one version is owned in the other.
	a.want(201, apply, "rollouts/r?fieldManager=a", object("Rollout", "r", `"selector":{},"resource":"k","body":[1]`))
	other := alpha(object("Rollout", "r", `"envelope":{"content":[2]}`))
	a.want(409, apply, alphaPath+"rollouts/r?fieldManager=b", other, "conflict")
	a.want(200, apply, alphaPath+"rollouts/r?fieldManager=b&force=true", other, `"resource":"k"},"content":[2]`, `"generation":2`)
	a.until(alphaPath+"edgenodes", `{"metadata":{"name":"n.1"`)
	a.want(200, mergePatch, alphaPath+"edgenodes/n.1", `{"metadata":{"labels":{"k":"v"}}}`, `"apiVersion":"farhub.io/v1alpha1"`)
}

func TestSpecStatusAndVersionsOfAnObject(t *testing.T) {
	a := start(t)
	created := a.want(201, "POST", "rollouts", object("Rollout", "r", `"selector":{"matchLabels":{"no":"node"}},"resource":"k","body":{"a":{"b":1}}`))
	a.want(200, strategicPatch, "rollouts/r", `{"spec":{"body":{"c":{"d":2}}},"status":{"acked":9}}`, `"body":{"c":{"d":2}}`, `"generation":2`, `"acked":0`)
	a.want(409, "PUT", "rollouts/r", created, "has been modified")
	a.want(200, mergePatch, "rollouts/r/status", `{"spec":{"body":1},"status":{"acked":9}}`, `"body":{"c"`, `"acked":9`)
	a.want(200, "PATCH application/json-patch+json", "rollouts/r", `[{"op":"add","path":"/spec/paused","value":true}]`, `"generation":3`)
	a.want(422, mergePatch, "rollouts/r", `{"spec":{"resource":"other"}}`, "cannot be changed")
	a.want(404, apply, "rollouts/none/status?fieldManager=x", object("Rollout", "none", `"selector":{},"resource":"k"`))
	a.want(200, "DELETE", "rollouts/r?dryRun=All", "")
	a.until("rollouts/r", `"phase":"Paused"`)
	a.want(405, "DELETE", "hubs/h", "")
	a.want(400, "GET", "rollouts?fieldSelector=spec.body=1", "", "spec.resource")

	if event := a.firstEvent("rollouts?watch=1&resourceVersion=12345"); !strings.Contains(event, `"code":410`) {
		t.Errorf("a watch from long ago gave %s", event)
	}
	list := parse[v1.HubList](a.want(200, "GET", "hubs", ""))
	if event := a.firstEvent("hubs?watch=1&allowWatchBookmarks=1&resourceVersion=" + list.ResourceVersion); !strings.Contains(event, "BOOKMARK") {
		t.Errorf("a quiet watch gave %s", event)
	}
}

func TestAJoinTokenIsShownOnce(t *testing.T) {
	a := start(t)
	token := object("JoinToken", "t", `"uses":2`)
	a.want(201, "POST", "jointokens?dryRun=All", token)
	secret := parse[v1.JoinToken](a.want(201, "POST", "jointokens", token)).Status.Token
	a.want(409, "POST", "jointokens", token)
	if strings.Count(secret, ".") != 3 || len(must(a.client.Tokens(t.Context()))) != 1 {
		t.Fatalf("the token is %q, and the store has %v", secret, must(a.client.Tokens(t.Context())))
	}
	if text := a.want(200, "GET", "jointokens", ""); strings.Contains(text, strings.Split(secret, ".")[3]) {
		t.Error("a list shows the secret")
	}
	a.want(200, "DELETE", "jointokens/t", "")
	if left := must(a.client.Tokens(t.Context())); len(left) != 0 {
		t.Errorf("the token was not revoked: %v", left)
	}

	id := strings.Split(must(a.client.CreateToken(t.Context(), dispatch.TokenSpec{Node: "n"})), ".")[2]
	a.until("jointokens/"+id, `"node":"n"`)
	must(0, a.client.RevokeToken(t.Context(), id))
	a.until("jointokens", `"items":[]`)
}

func TestAKeyOfAnotherSourceIsAConflict(t *testing.T) {
	a := start(t)
	envelope := must(dispatch.Message{Key: "k", Version: 1}.Envelope())
	must(a.client.Store().Update(t.Context(), "n", func(tx *mailbox.Tx) error {
		_, err := tx.Put(&mailbox.Item{Envelope: envelope, Owner: "kube"})
		return err
	}))
	a.want(http.StatusCreated, "POST", "rollouts", object("Rollout", "r", `"selector":{},"resource":"k"`))
	a.until("rollouts/r", "on node n, another source has it")
	if n := a.accepted("n"); n != 1 {
		t.Errorf("the node was sent %d entries", n)
	}
}
