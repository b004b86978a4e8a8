package kube

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/farhub-io/farhub/pkg/identity"
	bridge "github.com/farhub-io/farhub/pkg/kube"
	"github.com/farhub-io/farhub/pkg/kube/hollow"
)

func (f *farhub) migrate(t *testing.T, args ...string) (bridge.Migrated, error) {
	var report bridge.Migrated
	kubeconfig := must(f.cluster.KubeconfigFor("migrator", "bridges", "migrators"))(t)
	out, err := f.try(t, append([]string{"migrate", "--kubeconfig", kubeconfig, "-o", "json"}, args...)...)
	if err == nil {
		check(t, json.Unmarshal([]byte(out), &report))
	}
	return report, err
}

// What cloudcore leaves in a cluster is made by hand here. TestRealCloudcore migrates from the real one.
func migration(t *testing.T, _ *farhub, s *space) {
	f, name := startFarhub(t, s.cluster, 1), unique("site.edge")
	if _, err := f.migrate(t, "--namespace", s.name); err == nil || !strings.Contains(err.Error(), "casecret") {
		t.Errorf("migrating from nothing: %v", err)
	}

	ca, key := must(identity.NewCA())(t), must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t)
	subject := pkix.Name{CommonName: "system:node:" + name, Organization: []string{"system:nodes"}}
	cert := must(ca.Sign(identity.Template(subject, x509.ExtKeyUsageClientAuth, time.Hour), key.Public()))(t)
	for name, data := range map[string]map[string][]byte{
		"casecret":        {"cadata": ca.Cert.Raw, "cakeydata": must(x509.MarshalECPrivateKey(ca.Key.(*ecdsa.PrivateKey)))(t)},
		"cloudcoresecret": {"cloudcoredata": must(ca.ServerCert([]string{"127.0.0.1"}))(t).Leaf.Raw},
	} {
		must(s.Client.CoreV1().Secrets(s.name).Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: data}, metav1.CreateOptions{}))(t)
	}
	s.apply(t, "default", fmt.Sprintf(`{"apiVersion":"v1","kind":"Node","metadata":{"name":%q,"labels":{"node-role.kubernetes.io/edge":""}}}`, name))
	s.install(t, syncCRDs()...)

	e := f.newEdge(t, name)
	e.TLS = &tls.Config{RootCAs: ca.Pool(), Certificates: []tls.Certificate{{Certificate: [][]byte{cert.Raw}, PrivateKey: key}}}
	var syncs strings.Builder
	holds := func(kind string, o metav1.Object) {
		e.save(s.row(strings.ToLower(kind), o.GetName()), []byte(o.GetUID()))
		fmt.Fprintf(&syncs, `{"apiVersion":"reliablesyncs.kubeedge.io/v1alpha1","kind":"ObjectSync","metadata":{"name":"%s.%s"},
			"spec":{"objectAPIVersion":"v1","objectKind":%q,"objectName":%q},"status":{"objectResourceVersion":%q}}`,
			name, o.GetUID(), kind, o.GetName(), o.GetResourceVersion())
	}
	holds("ConfigMap", s.setConfigMap("settings", "old"))
	holds("Secret", s.setSecret("creds", "same"))
	holds("Secret", s.setSecret("leftover", "no pod uses it"))
	holds("Pod", s.addPod("same", name, usesBoth))
	holds("Pod", s.addPod("gone", name, ""))
	holds("Service", &metav1.ObjectMeta{Name: "web", UID: "uid", ResourceVersion: "1"})
	s.apply(t, s.name, syncs.String())
	must(s.Kubectl(t.Context(), syncs.String(), "apply", "--server-side", "--subresource=status", "--validate=false", "-n", s.name, "-f", "-"))(t)
	s.setConfigMap("settings", "new")
	s.deletePod("gone", 0)

	own := f.enrolled(t, unique("own"), f.token)
	own.connect()
	f.awaitOnline(t, own)
	if _, err := f.migrate(t, "--namespace", s.name); err == nil || !strings.Contains(err.Error(), own.Name) {
		t.Errorf("migrating over an enrolled node: %v", err)
	}
	own.stop()

	report := must(f.migrate(t, "--namespace", s.name, "--replace-ca", "--dry-run"))(t)
	want := bridge.Migrated{CA: ca.Hash(), CAChanged: true, Addresses: []string{"127.0.0.1"}, Nodes: report.Nodes, Records: 5, Skipped: map[string]int{"Service": 1}}
	equal(t, "the dry run", report, want)
	equal(t, "the name is known after a dry run", strings.Contains(f.run(t, "nodes"), name), false)

	// A bridge that was started too early has queued everything.
	f.startDispatcher()
	f.awaitQueue(t, e, func(n int) bool { return n >= 4 })
	report = must(f.migrate(t, "--namespace", s.name, "--replace-ca"))(t)
	want.Nodes = report.Nodes // Other tests' nodes come and go.
	equal(t, "the migration", report, want)

	e.connect()
	e.awaitRow(s.row("configmap", "settings"), "new")
	e.awaitGone(s.row("pod", "gone"))
	e.awaitGone(s.row("secret", "leftover"))
	check(t, e.renewLease())
	s.flush(e)
	equal(t, "pushes of what the edge had", append(e.got("/pod/same"), e.got("/secret/creds")...), nil)

	report = must(f.migrate(t, "--namespace", s.name))(t)
	equal(t, "a second run", []any{report.CAChanged, report.Records}, []any{false, 0})

	idle := unique("idle")
	s.apply(t, "default", fmt.Sprintf(`{"apiVersion":"v1","kind":"Node","metadata":{"name":%q,"labels":{"node-role.kubernetes.io/edge":""}}}`, idle))
	must(f.migrate(t, "--namespace", s.name))(t)
	token := f.run(t, "token", "create")
	must(hollow.Enrol(t.Context(), f.enrol[0], token, unique("new")))(t)
	if _, err := hollow.Enrol(t.Context(), f.enrol[0], token, idle); err == nil {
		t.Error("a migrated name was enrolled with a token for any node")
	}
}
