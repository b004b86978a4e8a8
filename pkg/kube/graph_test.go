package kube

import (
	"context"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/farhub-io/farhub/pkg/ledger"
)

func meta(name string, version int) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: "ns", Name: name, ResourceVersion: strconv.Itoa(version)}
}

func newPod(t testing.TB, name string, version int, spec string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: meta(name, version)}
	if err := yaml.UnmarshalStrict([]byte("{"+spec+"}"), &pod.Spec); err != nil {
		t.Fatal(err)
	}
	return pod
}

func feedOf(g *graph, k kind) *feed { return &feed{graph: g, kind: k, listed: make(chan struct{})} }

// A Kubernetes upgrade that adds a volume with a Secret fails this until podUses knows it.
func TestEveryVolumeSecretIsUsed(t *testing.T) {
	for source := range reflect.TypeFor[corev1.VolumeSource]().Fields() {
		for field := range source.Type.Elem().Fields() {
			if !strings.HasSuffix(field.Name, "SecretRef") && field.Name != "SecretName" {
				continue
			}
			var volume corev1.Volume
			filled := reflect.New(source.Type.Elem())
			if to := filled.Elem().FieldByName(field.Name); to.Kind() == reflect.String {
				to.SetString("creds")
			} else {
				to.Set(reflect.ValueOf(&corev1.LocalObjectReference{Name: "creds"}))
			}
			reflect.ValueOf(&volume).Elem().FieldByName(source.Name).Set(filled)
			uses := podUses(&corev1.Pod{ObjectMeta: meta("p", 1), Spec: corev1.PodSpec{Volumes: []corev1.Volume{volume}}})
			if !slices.Equal(uses, []use{{key: kindSecret.key("ns", "creds")}}) {
				t.Errorf("%s.%s: uses %v", source.Name, field.Name, uses)
			}
		}
	}
}

func TestRequiredWinsWhileItsPodCanRun(t *testing.T) {
	g := newGraph(func(string, kind) {})
	pods, settings := feedOf(g, kindPod), kindConfigMap.key("ns", "settings")
	must(t, pods.Add(newPod(t, "a", 1, `nodeName: node, containers: [{envFrom: [{configMapRef: {name: settings, optional: true}}]}]`)))
	requires := newPod(t, "b", 2, `nodeName: node, volumes: [{projected: {sources: [{configMap: {name: settings}}]}}]`)
	must(t, pods.Add(requires))
	if !g.shareOf("node").needs[settings] {
		t.Error("not required")
	}
	requires = requires.DeepCopy()
	requires.ResourceVersion, requires.Status.Phase = "3", corev1.PodFailed
	must(t, pods.Update(requires))
	if required, allowed := g.shareOf("node").needs[settings]; required || !allowed {
		t.Errorf("required %v, allowed %v", required, allowed)
	}
}

// After a watch has been broken, a fresh list is all that tells of a delete.
func TestRelistFindsDeletes(t *testing.T) {
	var changed []string
	g := newGraph(func(node string, _ kind) { changed = append(changed, node) })
	pods := feedOf(g, kindPod)
	must(t, pods.Replace([]any{newPod(t, "a", 1, "nodeName: kept"), newPod(t, "b", 2, "nodeName: emptied")}, "5"))
	changed = nil
	must(t, pods.Replace([]any{newPod(t, "a", 1, "nodeName: kept")}, "9"))
	if !slices.Equal(changed, []string{"emptied"}) || !slices.Equal(g.nodes(), []string{"kept"}) {
		t.Errorf("changed %v, nodes %v", changed, g.nodes())
	}
	if d := g.shareOf("emptied").removal("emptied", ledger.Record{Key: "ns/pod/b", Version: 2}); d.Version != 9 {
		t.Errorf("the delete is at version %d, not the list's", d.Version)
	}
}

func TestContentsAreHeldOnlyWhileUsed(t *testing.T) {
	g := newGraph(func(string, kind) {})
	node := &corev1.Node{ObjectMeta: meta("node", 1)}
	node.Labels = map[string]string{edgeRole: ""}
	pod := newPod(t, "p", 2, `nodeName: node, imagePullSecrets: [{name: creds}]`)
	must(t, feedOf(g, kindNode).Add(node))
	must(t, feedOf(g, kindPod).Add(pod))
	must(t, feedOf(g, kindSecret).Add(&metav1.PartialObjectMetadata{ObjectMeta: meta("creds", 3)}))
	var fetches atomic.Int32
	c := &contents{held: map[key]*object{}, fetch: func(context.Context, key) (*object, error) {
		fetches.Add(1)
		return newObject(kindSecret, &corev1.Secret{ObjectMeta: meta("creds", 3)})
	}}
	known, _ := g.get(kindSecret.key("ns", "creds"))
	var wg sync.WaitGroup
	for range 20 {
		wg.Go(func() {
			if full, err := c.load(t.Context(), known); err != nil || full.body == nil {
				t.Error("not loaded:", err)
			}
		})
	}
	wg.Wait()
	if c.sweep(g); fetches.Load() != 1 || c.len() != 1 {
		t.Errorf("%d fetches, %d held", fetches.Load(), c.len())
	}
	must(t, feedOf(g, kindPod).Delete(pod))
	if c.sweep(g); c.len() != 0 {
		t.Error("a Secret that no edge uses is still held")
	}
}
