package kube

import (
	"encoding/json"
	"errors"
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/farhub-io/farhub/pkg/wire"
)

// The watch on volumes may lag, or be broken, while the API server answers reads.
func TestVolumeThatIsNotYetWatchedNeedsItsClaim(t *testing.T) {
	pod := newPod(t, "db", 2, `nodeName: edge, volumes: [{persistentVolumeClaim: {claimName: data}}]`)
	for namespace, allowed := range map[string]bool{"ns": true, "other": false} {
		b := newBridge(t, scripted(func(r *http.Request) any {
			if path.Base(r.URL.Path) == "pods" {
				return &corev1.PodList{Items: []corev1.Pod{*pod}}
			}
			volume := &corev1.PersistentVolume{ObjectMeta: meta("disk", 4)}
			volume.SetGroupVersionKind(kindVolume.info().gvk)
			volume.Spec.ClaimRef = &corev1.ObjectReference{Namespace: namespace, Name: "data"}
			return volume
		}))
		must(t, feedOf(b.core.graph, kindPod).Add(pod))
		must(t, feedOf(b.core.graph, kindClaim).Add(&corev1.PersistentVolumeClaim{
			ObjectMeta: meta("data", 3), Spec: corev1.PersistentVolumeClaimSpec{VolumeName: "disk"},
		}))
		reply := ask(t, b, "edged", opQuery, "null/persistentvolume/disk", "")
		if reply.Failed() == allowed || !allowed && !strings.Contains(reply.Text(), "Forbidden") {
			t.Errorf("a volume claimed from namespace %s: %s", namespace, reply.Body)
		}
	}
}

// Each of a reading's other properties can take one turn from a report.
func TestTwinReportOutlastsItsRivals(t *testing.T) {
	rivals := 8
	b := newBridge(t, scripted(func(r *http.Request) any {
		if r.Method == http.MethodPatch && rivals > 0 {
			rivals--
			return apierrors.NewConflict(schema.GroupResource{}, "boiler", errors.New("it has been modified"))
		}
		return newDevice("boiler", edgeName)
	}))
	reply := ask(t, b, sourceTwin, wire.OpUpdate, "device/ns/boiler/twin/edge_updated", `{"twin":{"heat":{"actual":{"value":"20"}}}}`)
	if reply.Text() != "OK" || rivals > 0 {
		t.Errorf("with %d rivals left, the reply is %s", rivals, reply.Body)
	}
}

func TestCostlyContentGetsAShortRefusal(t *testing.T) {
	b := newBridge(t, scripted(func(*http.Request) any { return nil }))
	list := func(n int) string { return "[" + strings.Repeat("{},", n-1) + "{}]" }
	for _, c := range []struct{ content, want string }{
		{list(maxCommas + 2), "BadRequest"},
		{string(wire.Quote(list(maxCommas + 2))), "BadRequest"},
		{`[{"Name":"` + strings.Repeat("a", maxContent) + `"}]`, "BadRequest"},
		{list(100), "name may not be empty"},
	} {
		reply := ask(t, b, "edged", wire.OpUpdate, "ns/podstatus", c.content)
		if text := reply.Text(); !reply.Failed() || !strings.Contains(text, c.want) || len(text) > 200 {
			t.Errorf("%.30s got %d bytes: %.200s", c.content, len(text), text)
		}
	}
}

// FuzzAnswer drives every decoder of requests. Whatever a node sends, it gets an answer that edgecore survives, and it
// neither reads nor changes what is another's.
func FuzzAnswer(f *testing.F) {
	const token = `{"spec":{"boundObjectRef":{"apiVersion":"v1","kind":"Pod","name":"mine","uid":"u"}}}`
	const event = `{"source":{"host":"edge"},"involvedObject":{"kind":"Pod","namespace":"ns","name":"mine"}}`
	const twins = `{"twin":{"heat":{"actual":{"value":"1","metadata":{"timestamp":1}}}}}`
	for _, name := range []string{"mine", "theirs"} {
		node := map[string]string{"mine": edgeName, "theirs": "theirs"}[name]
		for _, seed := range [][4]string{
			{"edged", "insert", "null/node/" + node, `{"metadata":{"name":"edge","labels":{"a":""}}}`},
			{"edged", "query", "default/node/" + node, ""},
			{"edged", "update", "null/node/" + node, `{"metadata":{"annotations":{"a":"b"}}}`},
			{"edged", "patch", "null/nodepatch/" + node, `"{\"status\":{}}"`},
			{"edged", "update", "default/nodestatus/" + node, `{"Status":{}}`},
			{"edged", "update", "kube-node-lease/lease/" + node, `{"metadata":{"name":"` + node + `"}}`},
			{"edged", "insert", "ns/pod/" + name, `{"metadata":{"name":"` + name + `"},"spec":{"nodeName":"edge"}}`},
			{"edged", "delete", "ns/pod/" + name, `{"preconditions":{"uid":"u"}}`},
			{"edged", "delete", "ns/pod/" + name, `"u"`},
			{"edged", "patch", "ns/podpatch/" + name, `"{\"metadata\":{\"uid\":\"u\"}}"`},
			{"edged", "update", "ns/podstatus", `[{"Name":"` + name + `"},{"Name":"gone"},null]`},
			{"edged", "query", "ns/secret/" + name, ""},
			{"edged", "query", "ns/secret/mine/../" + name, ""},
			{"edged", "query", "ns/serviceaccounttoken/" + name, token},
			{"edged", "patch", "ns/event/" + name, `{"event":` + event + `}`},
			{"edged", "insert", "default/certificatesigningrequest/" + name, `{"spec":{"request":"AA=="}}`},
			{"twin", "update", "device/ns/" + name + "/twin/edge_updated", twins},
			{"twin", "update", "device/ns/" + name + "/state/update", `"{\"timestamp\":1,\"device\":{\"state\":\"ok\"}}"`},
		} {
			f.Add(seed[0], seed[1], seed[2], seed[3])
		}
	}
	f.Add("twin", "get", "membership/detail", "")
	f.Add("metaserver", "null", "null", `{"ID":"1"}`)

	pods := map[string]*corev1.Pod{
		"mine":   newPod(f, "mine", 2, `nodeName: edge, serviceAccountName: mine, imagePullSecrets: [{name: mine}], volumes: [{projected: {sources: [{serviceAccountToken: {}}]}}]`),
		"theirs": newPod(f, "theirs", 3, `nodeName: theirs, serviceAccountName: theirs, imagePullSecrets: [{name: theirs}]`),
	}
	var trespasses []string
	b := newBridge(f, scripted(func(r *http.Request) any {
		_, resource, namespaced := strings.Cut(r.URL.Path, "/namespaces/")
		parts := append(strings.Split(resource, "/"), "", "")
		if !namespaced {
			parts = append(strings.Split(strings.TrimPrefix(r.URL.Path, "/api/v1"), "/"), "", "")
		}
		typ, name := parts[1], parts[2]
		// Who owns a pod, a device or an event is found by reading it.
		if name == "theirs" && (r.Method != http.MethodGet || !slices.Contains([]string{"pods", "devices", "events"}, typ)) {
			trespasses = append(trespasses, r.Method+" "+r.URL.Path)
		}
		switch {
		case typ == "pods" && name == "":
			return &corev1.PodList{Items: []corev1.Pod{*pods["mine"]}}
		case typ == "pods" && pods[name] != nil:
			return pods[name]
		case typ == "nodes":
			return &corev1.Node{ObjectMeta: meta(edgeName, 4)}
		case typ == "secrets":
			return &corev1.Secret{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}, ObjectMeta: meta(name, 5)}
		case typ == "devices", typ == "devicestatuses":
			return newDevice(name, map[string]string{"mine": edgeName}[name])
		}
		return nil
	}))
	for _, pod := range pods {
		pod.UID = "u"
		must(f, feedOf(b.core.graph, kindPod).Add(pod))
	}

	f.Fuzz(func(t *testing.T, source, operation, resource, content string) {
		trespasses = nil
		reply := ask(t, b, source, operation, resource, content)
		if trespasses != nil {
			t.Errorf("the node caused %q", trespasses)
		}
		if reply == nil {
			return
		}
		if group := reply.Route.Group; group != wire.GroupResource && group != groupTwin {
			t.Errorf("an edge drops a reply in group %q", group)
		}
		if reply.Failed() == json.Valid([]byte(reply.Text())) && reply.Text() != "OK" {
			t.Errorf("an edge misreads %s %s", reply.Route.Operation, reply.Body)
		}
		var wrap struct{ Err apierrors.StatusError }
		if strings.HasPrefix(reply.Text(), `{"Object":null`) && (json.Unmarshal(reply.Body, &wrap) != nil || wrap.Err.ErrStatus.Code == 0) {
			t.Errorf("an edge panics on %s", reply.Body)
		}
	})
}
