// Package api tests the REST API and its page with real hubs, dispatchers, edges, kubectl and Chromium.
package api

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/farhub-io/farhub/pkg/apis"
	"github.com/farhub-io/farhub/pkg/edge"
	"github.com/farhub-io/farhub/test/e2e/kubetest"
	"github.com/farhub-io/farhub/test/e2e/rig"
)

// fleet is an install, and an admin of its first dispatcher.
type fleet struct {
	testing.TB
	nats        *rig.NATS
	hubs        []*rig.Hub
	dispatchers []*rig.Dispatcher
	joinToken   string
	kubeconfig  string
}

func start(tb testing.TB, servers, hubs, dispatchers int) fleet {
	f := fleet{TB: tb, nats: rig.StartNATS(tb, servers)}
	f.hubs = f.nats.Hubs(hubs)
	for range dispatchers {
		f.dispatchers = append(f.dispatchers, f.nats.Dispatcher())
	}
	f.joinToken = f.nats.CLI("token", "create")
	if dispatchers > 0 {
		f = f.via(f.dispatchers[0])
	}
	return f
}

// via returns the fleet as a new kubeconfig for a dispatcher sees it.
func (f fleet) via(d *rig.Dispatcher, args ...string) fleet {
	f.kubeconfig = filepath.Join(f.TempDir(), "kubeconfig")
	must(0, os.WriteFile(f.kubeconfig, []byte(f.nats.CLI(append([]string{"kubeconfig", "--api-addr", d.API}, args...)...)), 0o600))
	return f
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

var kubectlPath = sync.OnceValue(func() string { return must(kubetest.Tool(context.Background(), "kubectl")) })

func (f fleet) flags() []string {
	return []string{"--kubeconfig", f.kubeconfig, "--cache-dir", f.kubeconfig + ".cache"}
}

// try runs kubectl, and returns all that it printed.
func (f fleet) try(stdin, args string) (string, error) {
	path := kubectlPath()
	ctx, cancel := context.WithTimeout(f.Context(), rig.Patience)
	defer cancel()
	var out bytes.Buffer
	cmd := exec.CommandContext(ctx, path, append(f.flags(), strings.Fields(args)...)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &out, &out
	err := cmd.Run()
	return out.String(), err
}

// kubectl must succeed without a warning and print each phrase, in which one space stands for any.
func (f fleet) kubectl(stdin, args string, phrases ...string) string {
	f.Helper()
	out, err := f.try(stdin, args)
	if err = errors.Join(err, has(out, phrases...)); err != nil || strings.Contains(strings.ToLower(out), "warning") {
		f.Fatalf("kubectl %s: %v\n%s", args, err, out)
	}
	return out
}

// until repeats kubectl until it prints each phrase.
func (f fleet) until(args string, phrases ...string) {
	f.Helper()
	rig.Eventually(f, "kubectl "+args, func() error {
		out, _ := f.try("", args)
		return has(out, phrases...)
	})
}

func (f fleet) post(path, body string, phrases ...string) {
	f.Helper()
	f.kubectl(body, "create --raw /apis/farhub.io/v1/"+path+" -f -", phrases...)
}

func has(text string, phrases ...string) error {
	squeezed := strings.Join(strings.Fields(text), " ")
	for _, phrase := range phrases {
		if !strings.Contains(squeezed, phrase) {
			return fmt.Errorf("%q is missing from:\n%s", phrase, text)
		}
	}
	return nil
}

// config is a typed client's, with no limit on its rate.
func (f fleet) config() *rest.Config {
	config := must(clientcmd.BuildConfigFromFlags("", f.kubeconfig))
	config.APIPath, config.GroupVersion, config.QPS = "/apis", new(apis.Version("v1")), -1
	config.ContentType, config.NegotiatedSerializer = runtime.ContentTypeJSON, serializer.NewCodecFactory(apis.NewScheme()).WithoutConversion()
	return config
}

// node is an edge that notes what it acks, and refuses a body that has "bad" in it.
type node struct {
	mu      sync.Mutex
	got     []string
	lenient bool
}

func (f fleet) join(name string) *node {
	n := &node{}
	rig.Edge(f, edge.Config{
		Node: name, Token: f.joinToken, OnMessage: n.receive,
		OnCall: func(_ context.Context, m *edge.Message) ([]byte, error) {
			if m.Resource != "echo" {
				return nil, errors.New("no such method")
			}
			return m.Body, nil
		},
	}, f.hubs...)
	return n
}

func (n *node) receive(_ context.Context, m *edge.Message) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case m.Deleted:
		n.got = append(n.got, m.Resource+" deleted")
	case bytes.Contains(m.Body, []byte("bad")) && !n.lenient:
		return errors.New("disk <data> is full")
	default:
		n.got = append(n.got, m.Resource+"="+string(m.Body))
	}
	return nil
}

func (n *node) acceptAnything() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.lenient = true
}

// await waits until the node has acked exactly these, in order.
func (f fleet) await(n *node, want ...string) {
	f.Helper()
	rig.Eventually(f, "what a node got", func() error {
		n.mu.Lock()
		defer n.mu.Unlock()
		if !slices.Equal(n.got, want) {
			return fmt.Errorf("got %q, want %q", n.got, want)
		}
		return nil
	})
}

func manifest(kind, name, spec string) string {
	return fmt.Sprintf("apiVersion: farhub.io/v1\nkind: %s\nmetadata: {name: %s}\nspec: {%s}\n", kind, name, spec)
}
