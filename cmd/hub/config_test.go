package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/alecthomas/kong"
)

func parseServe(t *testing.T, file string, args ...string) (*serveCmd, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.yaml")
	if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	var r root
	parser := kong.Must(&r, kong.DefaultEnvars("FARHUB"), kong.Configuration(r.Serve.loadConfig))
	_, err := parser.Parse(append([]string{"serve", "--config", path}, args...))
	return &r.Serve, err
}

func TestConfigComesAfterFlagsAndTheEnvironment(t *testing.T) {
	t.Setenv("FARHUB_MAX_TRIES", "4")
	t.Setenv("FARHUB_METRICS_ADDR", "")
	c, err := parseServe(t, "\ufeff# ours\r\n\r\nnodeLimit: 7\r\nquic-addr: \"\"\r\nadvertise: [a, b]\r\nmax-tries: 9\r\nKEEPALIVE: 1m\r\nname: file", "--name", "flag")
	if err != nil {
		t.Fatal(err)
	}
	if c.NodeLimit != 7 || c.QUICAddr != "" || c.MetricsAddr != "" || c.WSAddr != ":10000" || !slices.Equal(c.Advertise, []string{"a", "b"}) ||
		c.MaxTries != 4 || c.Keepalive != time.Minute || c.Name != "flag" {
		t.Errorf("%+v", c)
	}
}

const cloudcore = `apiVersion: cloudcore.config.kubeedge.io/v1alpha1
kind: CloudCore
kubeAPIConfig: {qps: 100, burst: 200}
modules:
  cloudHub:
    advertiseAddress: [192.0.2.1]
    dnsNames: [hub.example.com]
    nodeLimit: 1000
    keepaliveInterval: 45
    edgeCertSigningDuration: 30
    tokenRefreshDuration: 12
    tlsCAFile: /nowhere/ca.crt
    websocket: {enable: true, address: 0.0.0.0, port: 20000}
    quic: {enable: false, port: 10001}
    unixsocket: {enable: true, address: "unix:///run/ke.sock"}
  router: {enable: false, port: 9443}
`

func TestCloudcoreConfig(t *testing.T) {
	c, err := parseServe(t, cloudcore)
	if err != nil {
		t.Fatal(err)
	}
	if c.WSAddr != "0.0.0.0:20000" || c.QUICAddr != "" || c.UnixSocket != "/run/ke.sock" || c.NodeLimit != 1000 || c.Keepalive != 45*time.Second ||
		c.CertLife != 30*24*time.Hour || !slices.Equal(c.Advertise, []string{"192.0.2.1", "hub.example.com"}) {
		t.Errorf("%+v", c)
	}
	if want := "kubeAPIConfig modules.cloudHub.tokenRefreshDuration modules.cloudHub.tlsCAFile modules.router"; strings.Join(c.unused, " ") != want {
		t.Errorf("unused: %v", c.unused)
	}
}

func TestAMistakeInTheConfigIsNamed(t *testing.T) {
	for file, want := range map[string]string{
		"name: a\nnode-limt: 3":                  `line 2: unknown key "node-limt"`,
		"node-limit: many":                       "--node-limit",
		"name: a\nName: b":                       "also set on line 1",
		"- a\n- b":                               "key: value",
		"name: [":                                "line 1",
		"name: a\n---\nname: b":                  "one document",
		strings.Repeat("#\n", 1<<19) + "name: a": "over the limit",
		strings.Replace(cloudcore, "nodeLimit", "nodeLimt", 1): `line 8: unknown key "modules.cloudHub.nodeLimt"`,
		strings.Replace(cloudcore, "cloudHub", "cloudHb", 1):   "no modules.cloudHub",
		strings.Replace(cloudcore, "45", "soon", 1):            "line 9: keepaliveInterval",
	} {
		if _, err := parseServe(t, file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func FuzzConfig(f *testing.F) {
	f.Add(cloudcore)
	f.Add("a: &x [1]\nb: *x\nc: {d: e}")
	f.Fuzz(func(t *testing.T, file string) {
		if resolver, err := new(serveCmd).loadConfig(strings.NewReader(file)); (resolver == nil) == (err == nil) {
			t.Fatalf("%v and %v", resolver, err)
		}
	})
}
