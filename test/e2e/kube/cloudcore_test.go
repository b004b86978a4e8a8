package kube

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/farhub-io/farhub/pkg/kube/hollow"
	"github.com/farhub-io/farhub/test/e2e/rig"
)

// program returns the path in an environment variable, or skips.
func program(t testing.TB, variable string) string {
	path := os.Getenv(variable)
	if path == "" {
		t.Skipf("set %s to the path of KubeEdge's program", variable)
	}
	return must(filepath.Abs(path))(t)
}

// cloudcoreConfig keeps it on loopback, out of iptables and away from fixed paths. nodeLimit is what it derives its
// API rate limits and worker pools from; the rest is its defaults.
const cloudcoreConfig = `apiVersion: cloudcore.config.kubeedge.io/v1alpha1
kind: CloudCore
commonConfig: {monitorServer: {bindAddress: %[1]q}}
kubeAPIConfig: {kubeConfig: %[2]q}
modules:
  iptablesManager: {enable: false}
  cloudHub:
    nodeLimit: 10000
    advertiseAddress: [127.0.0.1]
    websocket: {enable: true, address: 127.0.0.1, port: %[3]s}
    https: {enable: true, address: 127.0.0.1, port: %[4]s}
    unixsocket: {enable: false, address: "unix://%[5]s/socket"}
    tlsCAFile: %[5]s/none
    tlsCAKeyFile: %[5]s/none
    tlsCertFile: %[5]s/none
    tlsPrivateKeyFile: %[5]s/none
`

type cloudcore struct {
	*rig.Process
	ws, enrol, token string
}

func prepareForCloudcore(t testing.TB, c *cluster) {
	c.install(t, append(syncCRDs(), deviceCRD("Device"), deviceCRD("DeviceModel"), deviceCRD("DeviceStatus"),
		crd{group: "rules.kubeedge.io", version: "v1", kind: "Rule"}, crd{group: "rules.kubeedge.io", version: "v1", kind: "RuleEndpoint"})...)
}

func startCloudcore(t testing.TB, path string, c *cluster) *cloudcore {
	cc, dir := &cloudcore{ws: rig.FreeAddr(t), enrol: rig.FreeAddr(t)}, t.TempDir()
	port := func(address string) string { return strings.TrimPrefix(address, "127.0.0.1:") }
	config := filepath.Join(dir, "cloudcore.yaml")
	check(t, os.WriteFile(config, fmt.Appendf(nil, cloudcoreConfig, rig.FreeAddr(t), c.Kubeconfig, port(cc.ws), port(cc.enrol), dir), 0o600))
	cc.Process = rig.Start(t, path, "--config", config)
	for _, address := range []string{cc.ws, cc.enrol} {
		rig.Eventually(t, "cloudcore listens", func() error {
			conn, err := net.Dial("tcp", address)
			if err != nil {
				return err
			}
			return conn.Close()
		})
	}
	secret := must(c.Client.CoreV1().Secrets("kubeedge").Get(t.Context(), "tokensecret", metav1.GetOptions{}))(t)
	cc.token = string(secret.Data["tokendata"])
	return cc
}

// A simulated edge moves from the real cloudcore to Farhub and back, with the certificate that cloudcore gave it.
func TestRealCloudcore(t *testing.T) {
	path := program(t, "FARHUB_CLOUDCORE")
	s := startCluster(t).space(t)
	prepareForCloudcore(t, s.cluster)
	cc, f := startCloudcore(t, path, s.cluster), startFarhub(t, s.cluster, 2)
	e := f.newEdge(t, "site.edge-1")
	moveTo := func(hubs ...string) {
		e.stop()
		e.hubs = hubs
		e.connect()
	}
	e.TLS = must(hollow.Enrol(t.Context(), cc.enrol, cc.token, e.Name))(t)
	moveTo(cc.ws)
	check(t, e.register())
	e.runPods()
	s.setConfigMap("settings", "first")
	s.setSecret("creds", "same")
	gone := s.addPod("gone", e.Name, "")
	s.addPod("same", e.Name, usesBoth)
	s.awaitRunning("gone")
	s.awaitRunning("same")
	eventually(t, "cloudcore has recorded every ack", func() bool {
		acked := must(s.Kubectl(t.Context(), "", "-n", s.name, "get", "objectsyncs", "-o", "jsonpath={.items[*].status.objectResourceVersion}"))(t)
		versions := strings.Fields(acked)
		return len(versions) == 4 && !slices.Contains(versions, "0") && slices.Contains(versions, s.getPod("same").ResourceVersion)
	})

	report := must(f.migrate(t))(t)
	equal(t, "nodes, records and addresses", []any{report.Nodes, report.Records, report.Addresses}, []any{1, 4, []string{"127.0.0.1"}})
	f.startDispatcher()
	cc.Kill()
	s.deletePod("gone", 0)
	s.setConfigMap("settings", "second")
	must(f.migrate(t))(t)
	before := append(e.got("/pod/same"), e.got("/secret/")...)
	moveTo(f.ws...)
	e.awaitRow(s.row("configmap", "settings"), "second")
	eventually(t, "the kubelet drops the deleted pod", func() bool { return e.pod(gone.UID) == nil })
	s.addPod("new", e.Name, usesBoth)
	s.awaitRunning("new")
	equal(t, "pushes of what the edge had", append(e.got("/pod/same"), e.got("/secret/")...), before)

	late := f.enrolled(t, "late", f.run(t, "token", "create"))
	f.dispatchers[0].Stop()
	cc = startCloudcore(t, path, s.cluster)
	moveTo(cc.ws)
	s.deleteGracefully("new")
	late.hubs = []string{cc.ws}
	late.connect()
	check(t, late.register())
}
