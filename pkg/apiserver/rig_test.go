package apiserver_test

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"

	"github.com/farhub-io/farhub/pkg/apiserver"
	"github.com/farhub-io/farhub/pkg/apiserver/access"
	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/broker/brokertest"
	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/identity"
	"github.com/farhub-io/farhub/pkg/mailbox"
)

func TestMain(m *testing.M) {
	// k8s.io/apiserver starts this once for the process.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("k8s.io/apiserver/pkg/server/healthz.(*log).Check.func1.1"))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

const (
	v1Path    = "/apis/farhub.io/v1/"
	alphaPath = "/apis/farhub.io/v1alpha1/"
)

// api is a server on a store of its own, with no hub, and one caller of it.
type api struct {
	*testing.T
	client      *dispatch.Client
	addr, token string
	tls         *tls.Config
	http        *http.Client
	metrics     *prometheus.Registry
}

func start(t *testing.T) api { return startSized(t, 0) }

func startSized(t *testing.T, storeBytes int64) api {
	t.Parallel()
	conn := must(broker.Open(t.Context(), broker.Config{URL: brokertest.Server(t), Create: true, MaxBytes: storeBytes}))
	t.Cleanup(conn.Close)
	ca := must(must(identity.NewCA()).Adopt(t.Context(), conn))
	client := must(dispatch.New(conn, mailbox.Quota{Entries: 5}))
	t.Cleanup(client.Close)
	tracker := must(client.Track(t.Context()))
	t.Cleanup(tracker.Close)
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	metrics := prometheus.NewRegistry()
	server := must(apiserver.New(t.Context(), apiserver.Config{Client: client, Tracker: tracker, Listener: listener, Metrics: metrics}))
	done := make(chan error)
	go func() { done <- server.Run(t.Context()) }()
	a := api{T: t, client: client, addr: listener.Addr().String(), tls: &tls.Config{RootCAs: ca.Pool()}, metrics: metrics}
	a.http = &http.Client{Transport: &http.Transport{TLSClientConfig: a.tls}}
	t.Cleanup(func() {
		a.http.CloseIdleConnections()
		if err := <-done; err != nil {
			t.Error(err)
		}
		server.Close()
	})
	return a.as(access.Admin)
}

func (a api) as(role access.Role) api {
	a.token = must(access.Issue(a.Context(), a.client.Conn(), "test", role, time.Hour))
	return a
}

// request takes a path below v1 unless it starts with a slash. A method may be
// followed by a space and a content type.
func (a api) request(ctx context.Context, method, path string, body io.Reader) *http.Request {
	if !strings.HasPrefix(path, "/") {
		path = v1Path + path
	}
	method, contentType, _ := strings.Cut(method, " ")
	r := must(http.NewRequestWithContext(ctx, method, "https://"+a.addr+path, body))
	r.Header.Set("Authorization", "Bearer "+a.token)
	r.Header.Set("Content-Type", contentType)
	return r
}

const (
	mergePatch     = "PATCH application/merge-patch+json"
	strategicPatch = "PATCH application/strategic-merge-patch+json"
	apply          = "PATCH application/apply-patch+yaml"
)

func (a api) send(r *http.Request) (code int, text string) {
	response, err := a.http.Do(r)
	must(0, err)
	defer func() { _ = response.Body.Close() }()
	return response.StatusCode, string(must(io.ReadAll(response.Body)))
}

// want makes a request, and checks its status and that its response has each phrase.
func (a api) want(code int, method, path, body string, phrases ...string) string {
	a.Helper()
	got, text := a.send(a.request(a.Context(), method, path, strings.NewReader(body)))
	if got != code {
		a.Fatalf("%s %.80s: got %d, want %d: %.500s", method, path, got, code, text)
	}
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			a.Errorf("%s %.80s: %q is missing from %.800s", method, path, phrase, text)
		}
	}
	return text
}

// until waits for a get to have a phrase.
func (a api) until(path, phrase string) {
	a.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		_, text := a.send(a.request(a.Context(), http.MethodGet, path, nil))
		if strings.Contains(text, phrase) {
			return
		} else if time.Now().After(deadline) {
			a.Fatalf("%s never had %q: %.800s", path, phrase, text)
		}
	}
}

// firstEvent returns the first line of a watch.
func (a api) firstEvent(path string) string {
	response, err := a.http.Do(a.request(a.Context(), http.MethodGet, path, nil))
	must(0, err)
	defer func() { _ = response.Body.Close() }()
	var event json.RawMessage
	must(0, json.NewDecoder(response.Body).Decode(&event))
	return string(event)
}

func (a api) accepted(node string) uint64 { return must(a.client.Node(a.Context(), node)).Accepted }

func parse[T any](text string) (value T) {
	must(0, json.Unmarshal([]byte(text), &value))
	return value
}

func object(kind, name, spec string) string {
	return `{"apiVersion":"farhub.io/v1","kind":"` + kind + `","metadata":{"name":"` + name + `"},"spec":{` + spec + `}}`
}
