// Package kubetest starts a real Kubernetes control plane for a test: etcd,
// kube-apiserver and, on request, kube-controller-manager, at the versions
// pinned in test/tools.
//
// Everything listens on loopback and ends with the test. RBAC, the Node
// authorizer and API aggregation are on. There is no scheduler and no kubelet,
// so a test binds its pods itself.
package kubetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/farhub-io/farhub/test/e2e/rig"
)

// frontProxyUser is the name in the certificate that the API server presents
// to an aggregated API server.
const frontProxyUser = "front-proxy-client"

// startLimit is longer than other waits, since the API server needs much CPU to start.
const startLimit = 2 * rig.Patience

// Options says what to run beyond etcd and the API server.
type Options struct {
	// Controllers names the controllers of kube-controller-manager to run.
	// With none it is not started.
	Controllers []string
	// APIServerArgs and ControllerArgs follow the defaults, and so override them.
	APIServerArgs, ControllerArgs []string
}

// Cluster is a running control plane. Config, Client and Kubeconfig act as its
// administrator, with no client-side rate limit.
type Cluster struct {
	Config     *rest.Config
	Client     kubernetes.Interface
	Kubeconfig string
	// Dir holds the cluster's data and credentials.
	Dir string

	ca      *authority
	server  string
	kubectl func() (string, error) // Finding a tool takes longer than running it.
}

// Start runs a cluster until the test ends, and returns once it is ready.
func Start(tb testing.TB, opts Options) *Cluster {
	tb.Helper()
	etcd, peer, api := "http://"+rig.FreeAddr(tb), "http://"+rig.FreeAddr(tb), rig.FreeAddr(tb)
	c := &Cluster{Dir: tb.TempDir(), server: "https://" + api}
	c.kubectl = sync.OnceValues(func() (string, error) { return Tool(context.Background(), "kubectl") })
	if err := c.writeCredentials(); err != nil {
		tb.Fatal(err)
	}
	run(tb, "etcd", "--data-dir="+c.path("etcd"), "--unsafe-no-fsync", "--log-level=warn",
		"--listen-client-urls="+etcd, "--advertise-client-urls="+etcd, "--listen-peer-urls="+peer,
		"--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer)
	server := run(tb, "kube-apiserver", append([]string{
		"--etcd-servers=" + etcd, "--bind-address=127.0.0.1", "--secure-port=" + strings.TrimPrefix(api, "127.0.0.1:"),
		"--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", "--service-cluster-ip-range=127.1.0.0/24",
		"--tls-cert-file=" + c.path("server.crt"), "--tls-private-key-file=" + c.path("server.key"),
		"--client-ca-file=" + c.path("ca.crt"), "--authorization-mode=Node,RBAC",
		"--enable-admission-plugins=NodeRestriction", "--allow-privileged",
		"--service-account-issuer=" + c.server, "--service-account-key-file=" + c.path("server.key"),
		"--service-account-signing-key-file=" + c.path("server.key"),
		"--requestheader-client-ca-file=" + c.path("proxy-ca.crt"), "--requestheader-allowed-names=" + frontProxyUser,
		"--requestheader-username-headers=X-Remote-User", "--requestheader-group-headers=X-Remote-Group",
		"--requestheader-extra-headers-prefix=X-Remote-Extra-",
		"--proxy-client-cert-file=" + c.path("proxy.crt"), "--proxy-client-key-file=" + c.path("proxy.key"),
	}, opts.APIServerArgs...)...)
	server.WaitUntil(startLimit, func() error {
		return c.Client.Discovery().RESTClient().Get().AbsPath("/readyz").Timeout(5 * time.Second).Do(tb.Context()).Error()
	})
	if len(opts.Controllers) == 0 {
		return c
	}
	run(tb, "kube-controller-manager", append([]string{
		"--kubeconfig=" + c.Kubeconfig, "--secure-port=0", "--leader-elect=false",
		"--controllers=" + strings.Join(opts.Controllers, ","), "--root-ca-file=" + c.path("ca.crt"),
		"--flex-volume-plugin-dir=" + c.path("flex"), "--kube-api-qps=500", "--kube-api-burst=500",
	}, opts.ControllerArgs...)...)
	return c
}

func run(tb testing.TB, tool string, args ...string) *rig.Process {
	tb.Helper()
	path, err := Tool(tb.Context(), tool)
	if err != nil {
		tb.Fatal(err)
	}
	return rig.Start(tb, path, args...)
}

func (c *Cluster) path(name string) string { return filepath.Join(c.Dir, name) }

func (c *Cluster) writeCredentials() (err error) {
	if c.ca, err = newAuthority(c.path("ca")); err != nil {
		return err
	}
	proxyCA, err := newAuthority(c.path("proxy-ca"))
	if err != nil {
		return err
	}
	err = errors.Join(c.ca.issue(c.path("server"), "kube-apiserver"), proxyCA.issue(c.path("proxy"), frontProxyUser))
	if err != nil {
		return err
	}
	if c.Kubeconfig, err = c.KubeconfigFor("admin", "system:masters"); err != nil {
		return err
	}
	if c.Config, err = clientcmd.BuildConfigFromFlags("", c.Kubeconfig); err != nil {
		return err
	}
	c.Config.QPS = -1
	c.Client, err = kubernetes.NewForConfig(c.Config)
	return err
}

// KubeconfigFor writes a kubeconfig for a user and returns its path. The user
// may do only what the test then grants.
func (c *Cluster) KubeconfigFor(user string, groups ...string) (string, error) {
	dir, err := os.MkdirTemp(c.Dir, "user")
	if err != nil {
		return "", err
	}
	base := filepath.Join(dir, "client")
	if err := c.ca.issue(base, user, groups...); err != nil {
		return "", err
	}
	path := filepath.Join(dir, "kubeconfig")
	return path, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"test": {Server: c.server, CertificateAuthority: c.path("ca.crt")}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"test": {ClientCertificate: base + ".crt", ClientKey: base + ".key"}},
		Contexts:       map[string]*clientcmdapi.Context{"test": {Cluster: "test", AuthInfo: "test"}},
		CurrentContext: "test",
	}, path)
}

// Namespace creates a namespace that is ready for pods and returns its name,
// which starts with prefix.
func (c *Cluster) Namespace(tb testing.TB, prefix string) string {
	tb.Helper()
	core := c.Client.CoreV1()
	ns, err := core.Namespaces().Create(tb.Context(),
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: prefix + "-"}}, metav1.CreateOptions{})
	if err != nil {
		tb.Fatal(err)
	}
	_, err = core.ServiceAccounts(ns.Name).Create(tb.Context(),
		&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}}, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) { // The service account controller may be running.
		tb.Fatal(err)
	}
	return ns.Name
}

// Kubectl runs kubectl as the administrator and returns its standard output.
// The error carries its standard error.
func (c *Cluster) Kubectl(ctx context.Context, stdin string, args ...string) (string, error) {
	path, err := c.kubectl()
	if err != nil {
		return "", err
	}
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, path,
		append([]string{"--kubeconfig", c.Kubeconfig, "--cache-dir", c.path("kubectl-cache")}, args...)...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("kubectl %s: %w: %s", strings.Join(args, " "), err, &stderr)
	}
	return string(out), err
}
