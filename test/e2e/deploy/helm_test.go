package deploy_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/farhub-io/farhub/pkg/edge"
	"github.com/farhub-io/farhub/test/e2e/kubetest"
	"github.com/farhub-io/farhub/test/e2e/rig"
)

// operatorCRD stands in for one of the Prometheus Operator's, with no schema.
const operatorCRD = `{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
"metadata": {"name": "%[2]ss.monitoring.coreos.com"},
"spec": {"group": "monitoring.coreos.com", "scope": "Namespaced", "names": {"kind": "%[1]s", "plural": "%[2]ss"},
"versions": [{"name": "v1", "served": true, "storage": true,
"schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}]}}`

// release is the chart, installed by Helm on a control plane that has no kubelet.
type release struct {
	t       *testing.T
	cluster *kubetest.Cluster
	helm    string
	ns      string
}

func (r release) apply(values ...string) error {
	args := []string{r.helm, "upgrade", "--install", "farhub", chartDir, "--kubeconfig", r.cluster.Kubeconfig, "--namespace", r.ns}
	for _, value := range append(values, "image.repository=example.com/farhub") {
		args = append(args, "--set", value)
	}
	_, err := try([]string{"KUBECACHEDIR=" + r.cluster.Dir}, "", args...)
	return err
}

func (r release) kubectl(stdin string, args ...string) string {
	r.t.Helper()
	out, err := r.cluster.Kubectl(r.t.Context(), stdin, append(args, "--namespace", r.ns)...)
	if err != nil {
		r.t.Fatal(err)
	}
	return out
}

// pods returns each workload's pod by component, after the API server has admitted it as restricted.
func (r release) pods() map[string]corev1.PodSpec {
	ctx, apps, pods := r.t.Context(), r.cluster.Client.AppsV1(), map[string]corev1.PodSpec{}
	for _, set := range must(apps.StatefulSets(r.ns).List(ctx, metav1.ListOptions{})).Items {
		spec := set.Spec.Template.Spec
		for _, claim := range set.Spec.VolumeClaimTemplates {
			spec.Volumes = append(spec.Volumes, corev1.Volume{Name: claim.Name})
		}
		pods[spec.Containers[0].Name] = spec
	}
	pods["dispatcher"] = must(apps.Deployments(r.ns).Get(ctx, "farhub-dispatcher", metav1.GetOptions{})).Spec.Template.Spec
	for name, spec := range pods {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}
		if _, err := r.cluster.Client.CoreV1().Pods(r.ns).Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}); err != nil {
			r.t.Error(err)
		}
	}
	return pods
}

func (r release) secret(name string) map[string][]byte {
	return must(r.cluster.Client.CoreV1().Secrets(r.ns).Get(r.t.Context(), name, metav1.GetOptions{})).Data
}

// command does a kubelet's part: it lays out a pod's volumes, and returns its command line with its environment.
// moves are pairs of an address in the cluster and the one to use here.
func (r release) command(pod corev1.PodSpec, moves ...string) []string {
	container, dir := pod.Containers[0], r.t.TempDir()
	for _, mount := range container.VolumeMounts {
		moves = append(moves, mount.MountPath+"/", filepath.Join(dir, mount.Name)+"/")
	}
	move := strings.NewReplacer(append(moves, "/data", dir+"/data")...)
	for _, volume := range pod.Volumes {
		files := map[string][]byte{}
		if volume.Secret != nil {
			files = r.secret(volume.Secret.SecretName)
		} else if volume.ConfigMap != nil {
			for name, text := range must(r.cluster.Client.CoreV1().ConfigMaps(r.ns).Get(r.t.Context(), volume.ConfigMap.Name, metav1.GetOptions{})).Data {
				files[name] = []byte(move.Replace(text))
			}
		}
		must(0, os.Mkdir(filepath.Join(dir, volume.Name), 0o700))
		for name, data := range files {
			must(0, os.WriteFile(filepath.Join(dir, volume.Name, name), data, 0o600))
		}
	}
	program := rig.Binary(r.t, container.Command[0])
	var line []string
	help, _ := try(nil, "", program, "--help", "serve")
	for _, env := range container.Env {
		if env.ValueFrom != nil {
			env.Value = "pod"
		} else if !strings.Contains(help, "$"+env.Name+")") {
			r.t.Errorf("%s has no flag for %s", container.Name, env.Name) // which would be ignored in silence
		}
		line = append(line, env.Name+"="+move.Replace(env.Value))
	}
	line = append(line, program)
	for _, arg := range container.Args {
		line = append(line, move.Replace(arg))
	}
	return line
}

func TestHelm(t *testing.T) {
	cluster, helm := kubetest.Start(t, kubetest.Options{}), run(t, "go", "-C", repo+"/test/tools/helm", "tool", "-n", "helm")
	run(t, helm, "lint", "--strict", chartDir, "--set", "image.repository=example.com/farhub")
	fresh := func(t *testing.T) release {
		r := release{t, cluster, helm, cluster.Namespace(t, "farhub")}
		r.kubectl("", "label", "namespace", r.ns, "pod-security.kubernetes.io/enforce=restricted")
		t.Cleanup(func() {
			run(t, helm, "uninstall", "farhub", "--ignore-not-found", "--kubeconfig", cluster.Kubeconfig, "--namespace", r.ns)
		})
		return r
	}

	t.Run("with everything", func(t *testing.T) {
		r := fresh(t)
		for _, kind := range []string{"ServiceMonitor", "PrometheusRule"} {
			r.kubectl(fmt.Sprintf(operatorCRD, kind, strings.ToLower(kind)), "apply", "-f", "-")
		}
		r.kubectl("", "wait", "crd", "--all", "--for", "condition=Established")
		values := []string{"monitoring.serviceMonitor=true", "monitoring.rules=true", "monitoring.dashboard=true", "monitoring.labels.team=edge"}
		must(0, r.apply(values...))
		run(t, slices.Concat([]string{"env"}, r.command(r.pods()["nats"]), []string{"-t"})...)
		if got := r.kubectl("", "get", "servicemonitor,prometheusrule", "--selector", "team=edge", "-o", "yaml"); !strings.Contains(got, "FarhubNoHubs") || !strings.Contains(got, "endpoints") {
			t.Errorf("the monitor and the rules are missing from:\n%s", got)
		}
		if budgets := strings.Fields(r.kubectl("", "get", "poddisruptionbudgets", "-o", "name")); len(budgets) != 3 {
			t.Errorf("budgets: %s", budgets)
		}
		before := r.secret("farhub-tls-hub")
		must(0, r.apply(append(values, "hub.replicas=5")...))
		if !maps.EqualFunc(before, r.secret("farhub-tls-hub"), slices.Equal) {
			t.Error("an upgrade replaced the certificates")
		}
	})

	t.Run("with an outside NATS", func(t *testing.T) {
		r, nats := fresh(t), rig.StartNATS(t, 1)
		for value, says := range map[string]string{"hub.replica=5": "replica", "nats.replicas=2": "replicas", "hub.persistence.enabled=false": "installID"} {
			if err := r.apply(value); err == nil || !strings.Contains(err.Error(), says) {
				t.Errorf("%s: %v", value, err)
			}
		}
		nats.Hubs(1)
		must(0, r.apply("nats.external.url="+nats.URL, "nats.external.monitors={http://"+nats.Servers[0].Monitor+"}", "dispatcher.kubernetes=false",
			"hub.persistence.enabled=false", "installID="+nats.Client().Conn().Install.ID, "hub.service.type=ClusterIP", "hub.trustedProxies={192.0.2.0/24}"))
		pods := r.pods()
		if _, ok := pods["nats"]; ok || strings.Contains(r.kubectl("", "get", "clusterrolebindings", "-o", "name"), r.ns) {
			t.Error("it has a NATS of its own, or rights in the cluster")
		}
		r.serve(pods)
	})

	t.Run("its pods run", func(t *testing.T) {
		r := fresh(t)
		must(0, r.apply("nats.replicas=1", "hub.advertise={hub.example.com}"))
		pods, host := r.pods(), "farhub-nats-0.farhub-nats."+r.ns+".svc"
		client, monitor := strings.TrimPrefix(rig.FreeAddr(t), "127.0.0.1:"), strings.TrimPrefix(rig.FreeAddr(t), "127.0.0.1:")
		rig.Start(t, "env", append(r.command(pods["nats"]), "--addr", "127.0.0.1", "--port", client, "--http_port", monitor)...)
		account := must(cluster.KubeconfigFor("system:serviceaccount:" + r.ns + ":" + pods["dispatcher"].ServiceAccountName))
		hub, dispatcher, cli := r.serve(pods, host+":4222", "localhost:"+client, host+":8222", "localhost:"+monitor, "--in-cluster", "--kubeconfig="+account)

		await(t, "the CA in both APIServices", func() error {
			if bundles := r.kubectl("", "get", "apiservices", "v1.farhub.io", "v1alpha1.farhub.io", "-o", "jsonpath={.items[*].spec.caBundle}"); len(strings.Fields(bundles)) != 2 {
				return errors.New(dispatcher.Log())
			}
			return nil
		})
		must(0, r.apply("nats.replicas=1")) // Helm and the dispatcher both manage those now

		r.kubectl(`{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "edge-1", "labels": {"node-role.kubernetes.io/edge": ""}}}`, "create", "-f", "-")
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "app"}, Spec: corev1.PodSpec{NodeName: "edge-1", Containers: []corev1.Container{{Name: "app", Image: "app"}}}}
		must(cluster.Client.CoreV1().Pods(cluster.Namespace(t, "apps")).Create(t.Context(), pod, metav1.CreateOptions{}))
		arrived, gotPod := context.WithCancel(t.Context())
		defer gotPod()
		rig.Edge(t, edge.Config{Node: "edge-1", Token: run(t, append(cli, "token", "create")...), OnMessage: func(_ context.Context, m *edge.Message) error {
			if strings.HasSuffix(m.Resource, "/pod/app") {
				gotPod()
			}
			return nil
		}}, hub)
		await(t, "the pod at its edge", func() error {
			if arrived.Err() == nil {
				return errors.New(dispatcher.Log())
			}
			return nil
		})
		for _, log := range []string{hub.Log(), dispatcher.Log()} {
			if log = strings.ToLower(log); strings.Contains(log, "forbidden") || strings.Contains(log, "permissions violation") {
				t.Errorf("a right is missing:\n%s", log)
			}
		}
		checkMetrics(t, hub.Metrics, dispatcher.Metrics)
	})
	if left := must(cluster.Kubectl(t.Context(), "", "get", "apiservices,clusterroles", "-o", "name")); strings.Contains(left, "farhub") {
		t.Errorf("uninstalling left some of these:\n%s", left)
	}
}

// serve runs the hub's and the dispatcher's pods on loopback until they are ready. cli is `kubectl exec` in the latter.
func (r release) serve(pods map[string]corev1.PodSpec, moves ...string) (h *rig.Hub, d *rig.Dispatcher, cli []string) {
	t := r.t
	h = &rig.Hub{WS: rig.FreeAddr(t), Enrol: rig.FreeAddr(t), Metrics: rig.FreeAddr(t)}
	d = &rig.Dispatcher{API: rig.FreeAddr(t), Metrics: rig.FreeAddr(t)}
	moves = append(moves, "=:9091", "="+h.Metrics, "=:9092", "="+d.Metrics, "=:9443", "="+d.API)
	h.Process = rig.Start(t, "env", append(r.command(pods["hub"], moves...), "--ws-addr", h.WS, "--quic-addr", h.WS, "--enrol-addr", h.Enrol)...)
	line := r.command(pods["dispatcher"], moves...)
	d.Process = rig.Start(t, "env", line...)
	h.Ready, d.Ready = "http://"+h.Metrics+"/readyz", "http://"+d.Metrics+"/readyz"
	h.WaitReady()
	d.WaitReady()
	return h, d, append([]string{"env"}, line[:slices.Index(line, "serve")]...)
}
