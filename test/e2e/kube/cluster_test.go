package kube

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/yaml"

	"github.com/farhub-io/farhub/test/e2e/kubetest"
	"github.com/farhub-io/farhub/test/e2e/rig"
)

const auditPolicy = `{"apiVersion":"audit.k8s.io/v1","kind":"Policy","omitStages":["RequestReceived"],
	"rules":[{"level":"Metadata","userGroups":["bridges"]}]}`

// cluster is Kubernetes, with the shipped rules granted to the groups bridges and migrators.
type cluster struct {
	*kubetest.Cluster
	auditLog string
}

func startCluster(t *testing.T) *cluster {
	policy, log := filepath.Join(t.TempDir(), "audit-policy.json"), filepath.Join(t.TempDir(), "audit.log")
	check(t, os.WriteFile(policy, []byte(auditPolicy), 0o600))
	c := newCluster(t, kubetest.Options{
		Controllers:    []string{"root-ca-certificate-publisher-controller", "node-lifecycle-controller"},
		ControllerArgs: []string{"--node-monitor-grace-period=30s"},
		APIServerArgs:  []string{"--audit-policy-file=" + policy, "--audit-log-path=" + log},
	})
	c.auditLog = log
	return c
}

func newCluster(t testing.TB, opts kubetest.Options) *cluster {
	c := &cluster{Cluster: kubetest.Start(t, opts)}
	var rules struct{ Cluster, NodeLeases, Migrate []rbacv1.PolicyRule }
	check(t, yaml.UnmarshalStrict(must(os.ReadFile("../../../deploy/helm/farhub/files/bridge-rules.yaml"))(t), &rules))
	var manifests strings.Builder
	for _, role := range []struct {
		kind, namespace, name, group string
		rules                        []rbacv1.PolicyRule
	}{
		{"ClusterRole", "", "bridge", "bridges", rules.Cluster},
		{"Role", corev1.NamespaceNodeLease, "leases", "bridges", rules.NodeLeases},
		{"ClusterRole", "", "migrate", "migrators", rules.Migrate},
	} {
		list, _ := json.Marshal(role.rules)
		fmt.Fprintf(&manifests, `
			{"apiVersion":%[1]q,"kind":%[2]q,"metadata":{"namespace":%[3]q,"name":%[4]q},"rules":%[5]s}
			{"apiVersion":%[1]q,"kind":"%[2]sBinding","metadata":{"namespace":%[3]q,"name":%[4]q},
			 "roleRef":{"kind":%[2]q,"name":%[4]q},"subjects":[{"kind":"Group","name":%[6]q}]}`,
			rbacv1.SchemeGroupVersion, role.kind, role.namespace, role.name, list, role.group)
	}
	c.apply(t, "", manifests.String())
	return c
}

// calls lists a user's API requests in one namespace, as "verb resource/name".
func (c *cluster) calls(t *testing.T, user, namespace string) (calls []string) {
	t.Helper()
	log := must(os.Open(c.auditLog))(t)
	defer func() { _ = log.Close() }()
	for lines := bufio.NewScanner(log); lines.Scan(); {
		var event struct {
			Verb      string
			User      struct{ Username string }
			ObjectRef struct{ Resource, Namespace, Name string }
		}
		if json.Unmarshal(lines.Bytes(), &event) == nil && event.User.Username == user && event.ObjectRef.Namespace == namespace {
			calls = append(calls, event.Verb+" "+event.ObjectRef.Resource+"/"+event.ObjectRef.Name)
		}
	}
	return calls
}

// crd describes one of KubeEdge's types well enough to store it. It has no schema.
type crd struct {
	group, version, kind string
	clusterWide, status  bool
}

func deviceCRD(kind string) crd {
	return crd{group: "devices.kubeedge.io", version: "v1beta1", kind: kind}
}

func syncCRDs() []crd {
	return []crd{
		{"reliablesyncs.kubeedge.io", "v1alpha1", "ObjectSync", false, true},
		{"reliablesyncs.kubeedge.io", "v1alpha1", "ClusterObjectSync", true, true},
	}
}

func (c *cluster) install(t testing.TB, crds ...crd) {
	t.Helper()
	var manifests strings.Builder
	for _, d := range crds {
		plural, scope, subresources := strings.ToLower(d.kind)+"s", "Namespaced", "{}"
		plural = strings.Replace(plural, "statuss", "statuses", 1)
		if d.clusterWide {
			scope = "Cluster"
		}
		if d.status {
			subresources = `{"status":{}}`
		}
		fmt.Fprintf(&manifests, `{"apiVersion":"apiextensions.k8s.io/v1","kind":"CustomResourceDefinition","metadata":{"name":"%[1]s.%[2]s"},
			"spec":{"group":%[2]q,"scope":%[3]q,"names":{"plural":%[1]q,"kind":%[4]q},"versions":[{"name":%[5]q,"served":true,"storage":true,
			"subresources":%[6]s,"schema":{"openAPIV3Schema":{"type":"object","x-kubernetes-preserve-unknown-fields":true}}}]}}`,
			plural, d.group, scope, d.kind, d.version, subresources)
	}
	c.apply(t, "", manifests.String())
	for _, d := range crds { // Discovery, by which the bridge finds them, follows the Established condition.
		eventually(t, d.kind+" is served", func() bool {
			list, err := c.Client.Discovery().ServerResourcesForGroupVersion(d.group + "/" + d.version)
			return err == nil && slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Kind == d.kind })
		})
	}
}

func (c *cluster) apply(t testing.TB, namespace, manifests string) {
	t.Helper()
	must(c.Kubectl(t.Context(), manifests, "apply", "--server-side", "--force-conflicts", "--validate=false", "-n", namespace, "-f", "-"))(t)
}

func (c *cluster) ready(t testing.TB, name string) bool {
	node, err := c.Client.CoreV1().Nodes().Get(t.Context(), name, metav1.GetOptions{})
	if err == nil {
		for _, condition := range node.Status.Conditions {
			if condition.Type == corev1.NodeReady {
				return condition.Status == corev1.ConditionTrue
			}
		}
	}
	return false
}

// space is one test's namespace.
type space struct {
	*cluster
	t    testing.TB
	name string
}

func (c *cluster) space(t testing.TB) *space { return &space{c, t, c.Namespace(t, "test")} }

func (s *space) row(kind, name string) string { return s.name + "/" + kind + "/" + name }

// setConfigMap and setSecret create or change an object with one key, "value".
func (s *space) setConfigMap(name, value string) *corev1.ConfigMap {
	s.t.Helper()
	client := s.Client.CoreV1().ConfigMaps(s.name)
	return upsert(s.t, client.Create, client.Update, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{"value": value}})
}

func (s *space) setSecret(name, value string) *corev1.Secret {
	s.t.Helper()
	client := s.Client.CoreV1().Secrets(s.name)
	// The annotation lets a test look for the value without decoding.
	meta := metav1.ObjectMeta{Name: name, Annotations: map[string]string{"value": value}}
	return upsert(s.t, client.Create, client.Update, &corev1.Secret{ObjectMeta: meta, StringData: map[string]string{"value": value}})
}

func upsert[T any](t testing.TB, create func(context.Context, T, metav1.CreateOptions) (T, error),
	update func(context.Context, T, metav1.UpdateOptions) (T, error), object T) T {
	t.Helper()
	stored, err := create(t.Context(), object, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		stored, err = update(t.Context(), object, metav1.UpdateOptions{})
	}
	check(t, err)
	return stored
}

// addPod creates a pod with no token. spec is YAML that is laid over that.
func (s *space) addPod(name, node, spec string) *corev1.Pod {
	s.t.Helper()
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PodSpec{
		NodeName: node, AutomountServiceAccountToken: new(false), Containers: []corev1.Container{{Name: "app", Image: "app.invalid/app:1"}},
	}}
	check(s.t, yaml.UnmarshalStrict([]byte("{"+spec+"}"), &pod.Spec))
	return must(s.Client.CoreV1().Pods(s.name).Create(s.t.Context(), pod, metav1.CreateOptions{}))(s.t)
}

// getPod returns nil if there is none.
func (s *space) getPod(name string) *corev1.Pod {
	s.t.Helper()
	pod, err := s.Client.CoreV1().Pods(s.name).Get(s.t.Context(), name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	check(s.t, err)
	return pod
}

func (s *space) deletePod(name string, grace int64) {
	s.t.Helper()
	check(s.t, s.Client.CoreV1().Pods(s.name).Delete(s.t.Context(), name, *metav1.NewDeleteOptions(grace)))
}

func (s *space) deleteGracefully(name string) {
	s.t.Helper()
	s.deletePod(name, 3600) // Only the edge can finish this.
	eventually(s.t, "pod "+name+" is gone", func() bool { return s.getPod(name) == nil })
}

func (s *space) awaitRunning(name string) {
	s.t.Helper()
	eventually(s.t, "pod "+name+" runs", func() bool { return s.getPod(name).Status.Phase == corev1.PodRunning })
}

// flush returns once the edge has whatever was due to it before, since its queue keeps order.
func (s *space) flush(e *edge) {
	s.t.Helper()
	e.awaitRow(podRow(s.addPod(unique("flush"), e.Name, "")), "")
}

func unique(prefix string) string { return prefix + "-" + rand.String(5) }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	if !within(rig.Patience+time.Minute, done) {
		t.Fatal("timed out waiting until " + what)
	}
}

func within(limit time.Duration, done func() bool) bool {
	for deadline := time.Now().Add(limit); !done(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}
