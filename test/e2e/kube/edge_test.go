package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/farhub-io/farhub/pkg/kube/hollow"
	"github.com/farhub-io/farhub/pkg/wire"
)

// edge behaves as edgecore v1.23 does below its kubelet: 30 messages a second
// upward, room for 100 downward, rows in which the last write wins, and pods
// that are known by UID.
type edge struct {
	hollow.Node
	t    testing.TB
	hubs []string

	link     atomic.Pointer[hollow.Link]
	unacked  atomic.Int32
	withhold atomic.Pointer[func(*wire.Envelope) bool] // pushes not to ack
	stop     func()

	mu     sync.Mutex
	rows   map[string][]byte
	pods   map[types.UID]*corev1.Pod
	pushes []*wire.Envelope
	latest map[string]delivery // by resource
}

type delivery struct {
	link *hollow.Link
	id   string
}

func (f *farhub) newEdge(t testing.TB, name string) *edge {
	t.Helper()
	e := &edge{t: t, hubs: f.ws, rows: map[string][]byte{}, pods: map[types.UID]*corev1.Pod{}, latest: map[string]delivery{}, stop: func() {}}
	e.Node = hollow.Node{Name: name, Limiter: rate.NewLimiter(30, 60), Push: e.push}
	t.Cleanup(func() { e.stop() })
	return e
}

// join enrols a node, connects it and registers it.
func (f *farhub) join(t testing.TB, prefix string) *edge {
	t.Helper()
	e := f.enrolled(t, unique(prefix), f.token)
	e.connect()
	check(t, e.register())
	return e
}

// connect keeps the edge connected to any hub until stop.
func (e *edge) connect() {
	ctx, cancel := context.WithCancel(e.t.Context())
	var wg sync.WaitGroup
	e.stop = func() { cancel(); wg.Wait(); e.link.Store(nil) }
	wg.Go(func() {
		for i := rand.N(len(e.hubs)); ctx.Err() == nil; i++ {
			if link, err := e.Dial(ctx, e.hubs[i%len(e.hubs)]); err == nil {
				e.link.Store(link)
				select {
				case <-link.Done():
				case <-ctx.Done():
					link.Close()
				}
			}
			time.Sleep(50 * time.Millisecond)
		}
	})
	eventually(e.t, e.Name+" connects", func() bool { return e.link.Load() != nil })
}

func (e *edge) push(link *hollow.Link, m *wire.Envelope) {
	e.mu.Lock()
	defer e.mu.Unlock()
	// A busy machine makes acks late and the hub resend, which no test's count of pushes should see.
	if d := (delivery{link, m.Header.ID}); e.latest[m.Route.Resource] != d {
		e.latest[m.Route.Resource], e.pushes = d, append(e.pushes, m)
	}
	if m.Route.Group != wire.GroupResource {
		return
	}
	row, deleted := m.Route.Resource, m.Route.Operation == wire.OpDelete
	var pod corev1.Pod
	if strings.Contains(row, "/pod/") {
		if err := json.Unmarshal(m.Body, &pod); err != nil || pod.Spec.NodeName != e.Name || pod.Kind != "Pod" {
			e.t.Errorf("%s would ignore %s: %s", e.Name, row, m.Body)
		}
		if e.pods[pod.UID] = &pod; deleted {
			delete(e.pods, pod.UID)
		}
	}
	if !deleted {
		e.rows[row] = m.Body
	} else if strings.Contains(string(e.rows[row]), string(pod.UID)) {
		delete(e.rows, row)
	}
	if withhold := e.withhold.Load(); withhold != nil && (*withhold)(m) {
		return
	}
	if e.unacked.Add(1) > 100 {
		e.t.Errorf("%s has been sent more than its buffer holds", e.Name)
	}
	go func() {
		defer e.unacked.Add(-1)
		_ = link.Ack(e.t.Context(), m)
	}()
}

// got lists the pushes whose resource contains part, as "operation resource".
func (e *edge) got(part string) (lines []string) {
	for _, m := range e.pushed(part) {
		lines = append(lines, m.Route.Operation+" "+m.Route.Resource)
	}
	return lines
}

func (e *edge) pushed(part string) []*wire.Envelope {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(e.pushes), func(m *wire.Envelope) bool { return !strings.Contains(m.Route.Resource, part) })
}

func (e *edge) row(resource string) string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return string(e.rows[resource])
}

func (e *edge) save(resource string, value []byte) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.rows[resource] = value
}

func (e *edge) pod(uid types.UID) *corev1.Pod {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.pods[uid]
}

// awaitRow waits until a row exists and contains text.
func (e *edge) awaitRow(resource, text string) {
	e.t.Helper()
	eventually(e.t, fmt.Sprintf("%s has %q in %s", e.Name, text, resource), func() bool {
		row := e.row(resource)
		return row != "" && strings.Contains(row, text)
	})
}

func (e *edge) awaitGone(resource string) {
	e.t.Helper()
	eventually(e.t, e.Name+" drops "+resource, func() bool { return e.row(resource) == "" })
}

func (e *edge) ask(route wire.Route, content any) (*wire.Envelope, error) {
	link := e.link.Load()
	if link == nil {
		return nil, hollow.ErrClosed
	}
	body, err := json.Marshal(content)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(e.t.Context(), time.Minute)
	defer cancel()
	reply, err := link.Ask(ctx, route, body)
	if err != nil {
		return nil, err
	}
	if route.Source == "edged" && route.Operation != "patch" && route.Operation != wire.OpDelete {
		go func() { _ = link.Ack(e.t.Context(), reply) }()
	}
	if reply.Route.Group != wire.GroupResource && reply.Route.Group != "twin" {
		return nil, fmt.Errorf("an edge drops a reply in group %q", reply.Route.Group)
	}
	return reply, nil
}

// askWrapped decodes {"Object":…,"Err":…}, and stores the object in row unless that is empty.
func (e *edge) askWrapped(operation, resource string, content any, row string, into any) error {
	reply, err := e.ask(hollow.Kubelet(operation, resource), content)
	if err != nil {
		return err
	}
	var wrap struct {
		Object json.RawMessage
		Err    apierrors.StatusError
	}
	if err := json.Unmarshal([]byte(reply.Text()), &wrap); err != nil {
		return fmt.Errorf("%s: %w", reply.Text(), err)
	}
	if wrap.Err.ErrStatus != (metav1.Status{}) {
		return &wrap.Err
	}
	if len(wrap.Object) == 0 || string(wrap.Object) == "null" {
		e.t.Errorf("edgecore would panic on %s", reply.Body)
	}
	if row != "" {
		e.save(row, wrap.Object)
	}
	if into == nil {
		return nil
	}
	return json.Unmarshal(wrap.Object, into)
}

// askBare decodes an object alone. Like edgecore, it takes any JSON for one, and keeps it unless it is a wrapped failure.
func (e *edge) askBare(resource string, content, into any) error {
	reply, err := e.ask(hollow.Kubelet("query", resource), content)
	if err != nil {
		return err
	}
	if !reply.Failed() && !strings.HasPrefix(reply.Text(), `{"Object":`) {
		e.save(reply.Route.Resource, []byte(reply.Text()))
	}
	if err := json.Unmarshal([]byte(reply.Text()), into); err != nil {
		return errors.New(reply.Text())
	}
	return nil
}

// askOK is for requests that are answered with the string OK.
func (e *edge) askOK(route wire.Route, content any) error {
	reply, err := e.ask(route, content)
	if err == nil && reply.Text() != "OK" {
		err = errors.New(reply.Text())
	}
	return err
}
