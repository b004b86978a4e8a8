//go:build linux

package faults

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/edge"
	"github.com/farhub-io/farhub/pkg/identity"
	"github.com/farhub-io/farhub/test/e2e/rig"
)

// source gives the dispatchers work that their faults can spoil: a Rollout of a number, to nodes that run pkg/edge.
type source struct {
	w     *world
	token string
	http  *http.Client
	held  map[string]*atomic.Int64 // by node: the number that its handler was last given
	// wentBack counts the times that a handler was given a lower number.
	wentBack atomic.Int64
}

func (w *world) newSource(dispatchers int) *source {
	t, client := w.t, w.nats.Client()
	for range dispatchers {
		w.dispatchers = append(w.dispatchers, w.nats.Dispatcher())
	}
	ca, err := identity.LoadCA(t.Context(), client.Conn())
	must(t, err)
	s := &source{w: w, token: w.nats.CLI("kubeconfig", "--token-only"), held: map[string]*atomic.Int64{}, http: &http.Client{
		Timeout: 5 * time.Second, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: ca.Pool()}, DisableKeepAlives: true},
	}}
	join := w.nats.CLI("token", "create")
	hubs, enrol := w.addresses()
	for i := range 3 {
		node, held := fmt.Sprint("site-", i), new(atomic.Int64)
		s.held[node] = held
		rig.Edge(t, edge.Config{Node: node, Hubs: hubs, Enrol: enrol, Token: join, OnMessage: func(_ context.Context, m *edge.Message) error {
			n, err := strconv.ParseInt(string(m.Body), 10, 64)
			if held.Swap(n) > n {
				s.wentBack.Add(1)
			}
			return err
		}})
		rig.Eventually(t, "label "+node, func() error {
			return s.request(http.MethodPatch, "edgenodes/"+node, "merge-patch+json", `{"metadata":{"labels":{"site":"yes"}}}`)
		})
	}
	s.converge(1)
	return s
}

// request tries each dispatcher until one accepts.
func (s *source) request(method, path, format, body string) (err error) {
	for _, d := range s.w.dispatchers {
		request, _ := http.NewRequestWithContext(s.w.t.Context(), method, "https://"+d.API+"/apis/farhub.io/v1/"+path, strings.NewReader(body))
		request.Header = http.Header{"Authorization": {"Bearer " + s.token}, "Content-Type": {"application/" + format}}
		response, failure := s.http.Do(request)
		if failure == nil {
			text, _ := io.ReadAll(response.Body)
			if _ = response.Body.Close(); response.StatusCode < http.StatusMultipleChoices {
				return nil
			}
			failure = fmt.Errorf("%s: %s", response.Status, text)
		}
		err = errors.Join(err, failure)
	}
	return err
}

// set raises the number. A request that timed out may still be applied much later, so it names the number that it
// expects to replace.
func (s *source) set(from, to int64) error {
	return s.request(http.MethodPatch, "rollouts/number", "json-patch+json",
		fmt.Sprintf(`[{"op":"test","path":"/spec/body","value":%d},{"op":"replace","path":"/spec/body","value":%d}]`, from, to))
}

// count keeps raising the number until ctx ends.
func (s *source) count(ctx context.Context) {
	for broker.Sleep(ctx, 500*time.Millisecond) {
		var highest int64
		for _, held := range s.held {
			highest = max(highest, held.Load())
		}
		_ = s.set(highest, highest+1) // it fails while a fault lasts, or until a node has the last one
	}
}

// converge sets the number whatever it was, and waits until every node has it.
func (s *source) converge(n int64) {
	s.w.t.Helper()
	rig.Eventually(s.w.t, "apply the Rollout", func() error {
		return s.request(http.MethodPatch, "rollouts/number?fieldManager=test&force=true", "apply-patch+yaml", fmt.Sprintf(
			`{"apiVersion":"farhub.io/v1","kind":"Rollout","metadata":{"name":"number"},
			"spec":{"selector":{"matchLabels":{"site":"yes"}},"resource":"site/config/number","body":%d}}`, n))
	})
	s.await(n)
}

func (s *source) await(n int64) {
	s.w.t.Helper()
	for node, held := range s.held {
		rig.Eventually(s.w.t, "the Rollout reaches "+node, func() error {
			if got := held.Load(); got != n {
				return fmt.Errorf("it has %d, want %d", got, n)
			}
			return nil
		})
	}
}
