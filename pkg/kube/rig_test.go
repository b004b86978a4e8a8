package kube

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/farhub-io/farhub/pkg/broker/brokertest"
	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/mailbox"
	"github.com/farhub-io/farhub/pkg/wire"
)

// These tests script the API server, for what a real one cannot be made to do. test/e2e/kube has the real one.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	edgeName = "edge"
	patience = time.Minute
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type transport func(*http.Request) (*http.Response, error)

func (f transport) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func (f transport) config() *rest.Config {
	return &rest.Config{Host: "http://api.invalid", Transport: f}
}

// scripted answers with what reply returns: an object, a *apierrors.StatusError, or nil for not found.
func scripted(reply func(*http.Request) any) transport {
	return func(r *http.Request) (*http.Response, error) {
		w, body := httptest.NewRecorder(), reply(r)
		w.Header().Set("Content-Type", "application/json")
		if body == nil {
			body = apierrors.NewNotFound(schema.GroupResource{}, r.URL.Path)
		}
		if failure, ok := body.(*apierrors.StatusError); ok {
			status := failure.ErrStatus
			status.APIVersion, status.Kind = "v1", "Status"
			w.WriteHeader(int(status.Code))
			body = status
		}
		err := json.NewEncoder(w).Encode(body)
		return w.Result(), err
	}
}

// newBridge returns a bridge that does not run. Its graph has the Node edgeName, and whatever the test then adds.
func newBridge(t testing.TB, api transport) *Bridge {
	client, err := dispatch.New(brokertest.Open(t, brokertest.Server(t)), mailbox.Quota{})
	must(t, err)
	t.Cleanup(client.Close)
	b, err := New(client, api.config(), nil)
	must(t, err)
	t.Cleanup(b.core.reconciler.Close)
	t.Cleanup(b.devices.reconciler.Close)
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: edgeName, ResourceVersion: "1", Labels: map[string]string{edgeRole: ""}}}
	must(t, feedOf(b.core.graph, kindNode).Add(node))
	return b
}

// ask makes a request as edgeName.
func ask(t *testing.T, b *Bridge, source, operation, resource, content string) *wire.Envelope {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	reply, err := b.answer(ctx, &dispatch.Request{Node: edgeName, Envelope: &wire.Envelope{
		Route: wire.Route{Source: source, Group: "meta", Operation: operation, Resource: resource}, Body: []byte(content),
	}})
	must(t, err)
	return reply
}

func newDevice(name, node string) *unstructured.Unstructured {
	u := &unstructured.Unstructured{Object: map[string]any{
		"spec": map[string]any{"nodeName": node, "properties": []any{map[string]any{"name": "heat"}}},
	}}
	u.SetGroupVersionKind(kindDevice.info().gvk)
	u.SetNamespace("ns")
	u.SetName(name)
	u.SetResourceVersion("1")
	return u
}
