// Package backup_test loses a store and brings it back with the real programs, as an operator would.
package backup_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/edge"
	"github.com/farhub-io/farhub/pkg/wire"
	"github.com/farhub-io/farhub/test/e2e/rig"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// inbox keeps the bodies that a node was given.
type inbox struct {
	mu     sync.Mutex
	bodies []string
}

func (in *inbox) handle(_ context.Context, m *edge.Message) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.bodies = append(in.bodies, string(m.Body))
	return nil
}

func (in *inbox) await(t *testing.T, want ...string) {
	t.Helper()
	rig.Eventually(t, "deliveries", func() error {
		in.mu.Lock()
		defer in.mu.Unlock()
		if !slices.Equal(in.bodies, want) {
			return fmt.Errorf("got %.20q, want %.20q", in.bodies, want)
		}
		return nil
	})
}

func refuses(t *testing.T, p *rig.Process, says string) {
	t.Helper()
	if code := p.Wait(); code == 0 || !strings.Contains(p.Log(), says) {
		t.Fatalf("exit code %d, and the log should say %q", code, says)
	}
}

func TestAClusterComesBackFromABackup(t *testing.T) {
	t.Parallel()
	ctx, nats := t.Context(), rig.StartNATS(t, 3)
	hub, dispatcher, client := nats.Hubs(1)[0], nats.Dispatcher(), nats.Client()
	token, ended := nats.CLI("token", "create"), nats.CLI("token", "create")
	nats.CLI("token", "revoke", ended)
	config := must(clientcmd.RESTConfigFromKubeConfig([]byte(nats.CLI("kubeconfig", "--api-addr", dispatcher.API))))
	api := must(rest.HTTPClientFor(config))
	defer utilnet.CloseIdleConnectionsFor(api.Transport)
	rollouts := must(dynamic.NewForConfigAndClient(config, api)).Resource(schema.GroupVersionResource{Group: "farhub.io", Version: "v1", Resource: "rollouts"})

	var online inbox
	rig.Edge(t, edge.Config{Node: "online", Token: token, OnMessage: online.handle}, hub)
	must(client.Wait(ctx, must(client.Send(ctx, "online", dispatch.Message{Key: "direct", Version: 7, Body: []byte("v7")}))))
	created := must(rollouts.Create(ctx, &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "farhub.io/v1", "kind": "Rollout", "metadata": map[string]any{"name": "everywhere"},
		"spec": map[string]any{"selector": map[string]any{}, "resource": "config", "body": 1},
	}}, metav1.CreateOptions{}))
	online.await(t, "v7", "1")
	outcast := edge.Config{Node: "outcast", Token: token, Dir: t.TempDir(), Hubs: []string{hub.WS}, Enrol: []string{hub.Enrol}, OnMessage: new(inbox).handle}
	must(must(edge.New(outcast)).Enrol(ctx))
	nats.CLI("nodes", "revoke", "outcast")
	large := strings.Repeat("large ", 400_000)
	for _, body := range []string{"first", large} {
		must(client.Send(ctx, "away", dispatch.Message{Resource: "job", Body: []byte(body)}))
	}

	file := filepath.Join(t.TempDir(), "farhub.backup")
	nats.CLI("backup", file)
	if mode := must(os.Stat(file)).Mode(); mode != 0o600 {
		t.Errorf("the backup has mode %s", mode)
	}
	if _, err := rig.Run(t, "dispatcher", "", "restore", file, "--nats", nats.URL); err == nil || !strings.Contains(err.Error(), "--replace") {
		t.Fatalf("a restore over a store in use: %v", err)
	}
	// These take the positions that the restored store is going to use again.
	for _, body := range []string{"since-1", "since-2"} {
		must(client.Send(ctx, "online", dispatch.Message{Resource: "job", Body: []byte(body)}))
	}
	online.await(t, "v7", "1", "since-1", "since-2")

	for _, s := range nats.Servers {
		s.Kill()
		if err := os.RemoveAll(s.Dir); err != nil {
			t.Fatal(err)
		}
	}
	for _, s := range nats.Servers {
		s.Start()
	}
	refuses(t, hub.Process, "the store was lost")
	refuses(t, dispatcher.Process, "the store was lost")
	hub.Start()
	refuses(t, hub.Process, "dispatcher restore")

	nats.CLI("restore", file)
	hub.Start()
	dispatcher.Start()
	dispatcher.WaitReady()
	client = nats.Client()

	online.await(t, "v7", "1", "since-1", "since-2", "1") // with its old certificate, and refilled by the Rollout
	if _, err := client.Send(ctx, "online", dispatch.Message{Key: "direct", Version: 6}); !errors.Is(err, dispatch.ErrStale) {
		t.Errorf("a version below the ledger's: %v", err)
	}
	if restored := must(rollouts.Get(ctx, "everywhere", metav1.GetOptions{})); restored.GetUID() != created.GetUID() {
		t.Errorf("the Rollout came back as %v", restored)
	}

	var queued inbox
	rig.Edge(t, edge.Config{Node: "away", Token: token, OnMessage: func(ctx context.Context, m *edge.Message) error {
		if m.Key != "" {
			return nil
		}
		return queued.handle(ctx, m)
	}}, hub)
	queued.await(t, "first", large)

	outcast.Token = ""
	if err := must(edge.New(outcast)).Run(ctx); err == nil || !strings.Contains(err.Error(), string(wire.ReasonRevoked)) {
		t.Errorf("a revoked node: %v", err)
	}
	if tokens := must(client.Tokens(ctx)); len(tokens) != 1 || !strings.Contains(token, tokens[0].ID) {
		t.Errorf("tokens: %+v", tokens)
	}
}

func TestReplaceStopsReplicasThatStillRun(t *testing.T) {
	t.Parallel()
	nats := rig.StartNATS(t, 1)
	hub := nats.Hubs(1)[0]
	file := filepath.Join(t.TempDir(), "farhub.backup")
	nats.CLI("backup", file)
	nats.CLI("send", "later", "--resource", "job", "--data", "1")
	nats.CLI("restore", "--replace", file)
	refuses(t, hub.Process, "the store was lost")
	hub.Start()
	hub.WaitReady()
	if nodes := nats.CLI("nodes"); strings.Contains(nodes, "later") {
		t.Errorf("the old store's node is still there:\n%s", nodes)
	}
}

func TestTheEmbeddedStoreComesBackThroughAPipe(t *testing.T) {
	t.Parallel()
	hub := rig.StartHub(t, "")
	hub.WaitReady()
	cli := func(stdin string, args ...string) (string, error) {
		return rig.Run(t, "dispatcher", stdin, append(args, "--data-dir", hub.Dir)...)
	}
	token := must(cli("", "token", "create"))
	must(cli("", "send", "a", "--resource", "job", "--data", "kept"))
	file := filepath.Join(t.TempDir(), "farhub.backup")
	must(cli("", "backup", file))
	saved := string(must(os.ReadFile(file)))
	if _, err := cli(saved, "restore", "-"); err == nil || !strings.Contains(err.Error(), "stop the hub") {
		t.Errorf("a restore under a running hub: %v", err)
	}

	hub.Stop()
	must(0, os.RemoveAll(filepath.Join(hub.Dir, "jetstream")))
	if _, err := cli("", "backup", file); err == nil || string(must(os.ReadFile(file))) != saved {
		t.Errorf("a backup that cannot be taken must fail and leave the last one: %v", err)
	}
	if _, err := cli(saved[:len(saved)-1], "restore", "--check", "-"); err == nil {
		t.Error("--check passes a backup that was cut short")
	}
	must(cli(saved, "restore", "--check", "-"))
	must(cli(saved, "restore", "-"))
	hub.Start()
	var in inbox
	rig.Edge(t, edge.Config{Node: "a", Token: token, OnMessage: in.handle}, hub)
	in.await(t, "kept")
}
