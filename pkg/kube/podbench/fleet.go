// Package podbench measures a KubeEdge-compatible cloud side from both ends:
// it writes to Kubernetes and watches what reaches simulated stock edges.
//
// Each measurement makes its own namespace and Nodes, and removes them. The
// Nodes are tainted, so that no other work is scheduled on them.
package podbench

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/kubernetes"

	"github.com/farhub-io/farhub/pkg/bench"
	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/kube/hollow"
	"github.com/farhub-io/farhub/pkg/wire"
)

const (
	runLabel = "farhub.io/bench"
	// writers is how many requests are made at a time.
	writers = 32
)

// Target is a cloud side and its cluster.
type Target struct {
	Client kubernetes.Interface
	Enrol  string
	Token  string
	// Hubs are WebSocket addresses, as host:port like Enrol. Nodes are spread evenly over them.
	Hubs []string
	// PIDs are the cloud side's processes on this machine. With none, CPU and memory are not reported.
	PIDs bench.Processes
}

// fleet is the nodes and the namespace of one measurement.
type fleet struct {
	Target
	name     string
	nodes    []hollow.Node
	links    []*hollow.Link
	ackDelay time.Duration
	joined   bool // something has been made in Kubernetes
	awaited  atomic.Pointer[arrivals]
}

// measure runs one measurement on enrolled nodes that are not yet connected.
func (t Target) measure(ctx context.Context, nodes int, run func(*fleet) ([]bench.Figure, error)) ([]bench.Figure, error) {
	if nodes < 1 || len(t.Hubs) == 0 {
		return nil, errors.New("a measurement needs at least one node and one hub")
	}
	for _, pid := range t.PIDs {
		if (bench.Processes{pid}).Usage().RSS == 0 {
			return nil, fmt.Errorf("cannot read the usage of process %d", pid)
		}
	}
	f := &fleet{Target: t, name: "bench-" + rand.String(6), nodes: make([]hollow.Node, nodes), links: make([]*hollow.Link, nodes)}
	err := bench.Each(ctx, nodes, writers, func(ctx context.Context, i int) (err error) {
		n := &f.nodes[i]
		n.Name = fmt.Sprintf("%s-%d", f.name, i)
		n.Push = func(l *hollow.Link, e *wire.Envelope) { f.push(l, n.Name, e) }
		n.TLS, err = hollow.Enrol(ctx, t.Enrol, t.Token, n.Name)
		return err
	})
	if err != nil {
		return nil, err
	}
	figures, err := run(f)
	return figures, errors.Join(err, f.remove(ctx))
}

func (f *fleet) connect(ctx context.Context) error {
	return bench.Each(ctx, len(f.nodes), writers, func(ctx context.Context, i int) (err error) {
		f.links[i], err = f.nodes[i].Dial(ctx, f.Hubs[i%len(f.Hubs)])
		return err
	})
}

func (f *fleet) disconnect() {
	for _, l := range f.links {
		if l != nil {
			l.Close()
		}
	}
}

// join makes the namespace and the Nodes, and connects. One pod each then shows
// that the cloud side is serving every node.
func (f *fleet) join(ctx context.Context, configMap *corev1.ConfigMap) error {
	core := f.Client.CoreV1()
	f.joined = true
	if _, err := core.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: f.name}}, metav1.CreateOptions{}); err != nil {
		return err
	}
	_, err := core.ServiceAccounts(f.name).Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}}, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return err
	}
	if configMap != nil {
		if _, err := core.ConfigMaps(f.name).Create(ctx, configMap, metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	err = bench.Each(ctx, len(f.nodes), writers, func(ctx context.Context, i int) error {
		_, err := core.Nodes().Create(ctx, &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: f.nodes[i].Name, Labels: map[string]string{"node-role.kubernetes.io/edge": "", runLabel: f.name}},
			Spec:       corev1.NodeSpec{Taints: []corev1.Taint{{Key: runLabel, Effect: corev1.TaintEffectNoSchedule}}},
		}, metav1.CreateOptions{})
		return err
	})
	if err = errors.Join(err, f.connect(ctx)); err != nil {
		return err
	}
	if err := pause(ctx, settle); err != nil {
		return err
	}
	if _, err := f.deliver(ctx, "first", len(f.nodes), configMap); err != nil {
		return err
	}
	return pause(ctx, settle)
}

func (f *fleet) remove(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Minute)
	defer cancel()
	defer f.disconnect() // Last, so that the deletes are acked.
	if !f.joined {
		return nil
	}
	core, now := f.Client.CoreV1(), *metav1.NewDeleteOptions(0)
	err := bench.Each(ctx, len(f.nodes), writers, func(ctx context.Context, i int) error { // All in one request can outlast its timeout.
		return core.Pods(f.name).DeleteCollection(ctx, now, metav1.ListOptions{FieldSelector: "spec.nodeName=" + f.nodes[i].Name})
	})
	if err := core.Namespaces().Delete(ctx, f.name, now); err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	return errors.Join(err, pause(ctx, settle), core.Nodes().DeleteCollection(ctx, now, metav1.ListOptions{LabelSelector: runLabel + "=" + f.name}))
}

// settle is the quiet time between setting something up and timing what follows.
const settle = time.Second

func pause(ctx context.Context, d time.Duration) error {
	broker.Sleep(ctx, d)
	return ctx.Err()
}

func (f *fleet) push(l *hollow.Link, node string, e *wire.Envelope) {
	ack := func() {
		if l.Ack(context.Background(), e) == nil {
			f.awaited.Load().note(node, e)
		}
	}
	if f.ackDelay > 0 {
		time.AfterFunc(f.ackDelay, ack)
	} else {
		ack()
	}
}

// arrivals records when each of the awaited objects is first acked by its node.
type arrivals struct {
	want  int
	match func(*wire.Envelope) bool
	done  chan struct{}

	mu   sync.Mutex
	at   map[delivery]time.Time
	last time.Time
}

type delivery struct{ node, resource string }

func (f *fleet) await(want int, match func(*wire.Envelope) bool) *arrivals {
	a := &arrivals{want: want, match: match, done: make(chan struct{}), at: map[delivery]time.Time{}}
	f.awaited.Store(a)
	return a
}

func (a *arrivals) note(node string, e *wire.Envelope) {
	if a == nil || e.Route.Operation == wire.OpDelete || !a.match(e) {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	d := delivery{node, e.Route.Resource}
	if _, again := a.at[d]; again || len(a.at) == a.want {
		return
	}
	a.last = time.Now()
	if a.at[d] = a.last; len(a.at) == a.want {
		close(a.done)
	}
}

// wait returns the time of the last arrival. It fails after a minute without one.
func (a *arrivals) wait(ctx context.Context) (time.Time, error) {
	for before := -1; ; {
		select {
		case <-a.done:
			return a.last, nil
		case <-ctx.Done():
			return time.Time{}, ctx.Err()
		case <-time.After(time.Minute):
		}
		a.mu.Lock()
		got := len(a.at)
		a.mu.Unlock()
		if got == before {
			return time.Time{}, fmt.Errorf("only %d of %d objects reached their nodes", got, a.want)
		}
		before = got
	}
}
