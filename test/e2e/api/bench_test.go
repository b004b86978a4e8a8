package api

import (
	"context"
	"flag"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	v1 "github.com/farhub-io/farhub/pkg/apis/v1"
	"github.com/farhub-io/farhub/pkg/edge"
	"github.com/farhub-io/farhub/test/e2e/rig"
)

var servers = flag.Int("nats-servers", 1, "NATS servers for the benchmarks")

// bench is a fleet of connected edges that ack at once.
type bench struct {
	fleet
	api    *rest.RESTClient
	nodes  int
	got    atomic.Int64
	serial atomic.Int64
}

func nodeName(i int) string { return fmt.Sprintf("edge-%05d", i) }

func newBench(b *testing.B, nodes int) *bench {
	s := &bench{fleet: start(b, *servers, 1, 1), nodes: nodes}
	s.api = must(rest.RESTClientFor(s.config()))
	joining := make(chan struct{}, 64)
	for i := range nodes {
		joining <- struct{}{}
		rig.Edge(b, edge.Config{
			Node: nodeName(i), Token: s.joinToken, OnConnect: func(string) { once(joining) },
			OnMessage: func(context.Context, *edge.Message) error { s.got.Add(1); return nil },
			OnCall:    func(context.Context, *edge.Message) ([]byte, error) { return nil, nil },
		}, s.hubs...)
	}
	rig.Eventually(b, "the nodes", func() error {
		var list v1.EdgeNodeList
		must(0, s.api.Get().Resource("edgenodes").Param("fieldSelector", "status.phase=Online").Do(b.Context()).Into(&list))
		if len(list.Items) < nodes {
			return fmt.Errorf("%d are online", len(list.Items))
		}
		return nil
	})
	return s
}

func once(slots chan struct{}) {
	select {
	case <-slots:
	default:
	}
}

func body(size int) *v1.JSON { return &v1.JSON{Raw: []byte(`"` + strings.Repeat("x", size-2) + `"`)} }

func (s *bench) message(size int) v1.MessageSpec {
	return v1.MessageSpec{Node: nodeName(int(s.serial.Add(1)) % s.nodes), Payload: v1.Payload{Resource: "r", Body: body(size)}}
}

func (s *bench) create(b *testing.B, size int) *v1.Message {
	m := &v1.Message{ObjectMeta: metav1.ObjectMeta{GenerateName: "m-"}, Spec: s.message(size)}
	must(0, s.api.Post().Resource("messages").Body(m).Do(b.Context()).Into(m))
	return m
}

// awaitObject watches one object from a version on, until done.
func awaitObject[T metav1.Object](b *testing.B, s *bench, resource string, obj T, done func(T) bool) {
	w := must(s.api.Get().Resource(resource).Param("watch", "1").Param("resourceVersion", obj.GetResourceVersion()).
		Param("fieldSelector", "metadata.name="+obj.GetName()).Param("timeoutSeconds", "120").Watch(b.Context()))
	defer w.Stop()
	for event := range w.ResultChan() {
		if done(event.Object.(T)) {
			return
		}
	}
	b.Fatalf("%s %s did not finish", resource, obj.GetName())
}

// rollout times from the create until its status says that every node has acked.
func (s *bench) rollout(b *testing.B, size int) {
	var dispatcher, hub float64
	for b.Loop() {
		dispatcher, hub = dispatcher-cpu(s.dispatchers[0].Metrics), hub-cpu(s.hubs[0].Metrics)
		name := fmt.Sprint("r", s.serial.Add(1))
		r := &v1.Rollout{ObjectMeta: metav1.ObjectMeta{Name: name}}
		r.Spec.Selector, r.Spec.Resource, r.Spec.Body = &metav1.LabelSelector{}, name, body(size)
		before := s.got.Load()
		must(0, s.api.Post().Resource("rollouts").Body(r).Do(b.Context()).Into(r))
		awaitObject(b, s, "rollouts", r, func(r *v1.Rollout) bool { return int(r.Status.Acked) == s.nodes })

		b.StopTimer()
		dispatcher, hub = dispatcher+cpu(s.dispatchers[0].Metrics), hub+cpu(s.hubs[0].Metrics)
		if got := s.got.Load() - before; int(got) < s.nodes {
			b.Fatalf("the status has %d acks for %d receipts", s.nodes, got)
		}
		must(s.api.Delete().Resource("rollouts").Name(name).DoRaw(b.Context()))
		s.settle(b, before+2*int64(s.nodes))
		b.StartTimer()
	}
	b.ReportMetric(dispatcher/float64(b.N), "dispatcher-cpu-s/op")
	b.ReportMetric(hub/float64(b.N), "hub-cpu-s/op")
}

func cpu(metrics string) float64 { return must(rig.Metric(metrics, "process_cpu_seconds_total")) }

// settle waits until the edges have received a total, and the store has their acks.
func (s *bench) settle(b *testing.B, total int64) {
	rig.Eventually(b, "the edges", func() error {
		if got := s.got.Load(); got < total {
			return fmt.Errorf("have %d of %d", got, total)
		}
		text := must(s.api.Get().AbsPath("/ui/nodes").Param("only", "backlogged").DoRaw(b.Context()))
		return has(string(text), `"total":0`)
	})
}

// BenchmarkFleet times what grows with the number of nodes. Run it with -benchtime 3x or so.
func BenchmarkFleet(b *testing.B) {
	for _, nodes := range []int{100, 10_000} {
		b.Run(fmt.Sprint("nodes=", nodes), func(b *testing.B) {
			s := newBench(b, nodes)
			b.Run("list", func(b *testing.B) {
				for b.Loop() {
					var list v1.EdgeNodeList
					if must(0, s.api.Get().Resource("edgenodes").Do(b.Context()).Into(&list)); len(list.Items) != nodes {
						b.Fatalf("listed %d", len(list.Items))
					}
				}
			})
			b.Run("kubectl-get", func(b *testing.B) {
				s.kubectl("", "get hubs") // fills its discovery cache
				for b.Loop() {
					s.kubectl("", "get edgenodes", nodeName(nodes-1))
				}
			})
			b.Run("label-to-watch-event", func(b *testing.B) {
				events, began := make(chan struct{}, nodes), time.Now()
				inform(b, s.config(), cache.ResourceEventHandlerFuncs{UpdateFunc: func(_, _ any) { events <- struct{}{} }})
				synced := time.Since(began)
				for b.Loop() {
					patch := fmt.Appendf(nil, `{"metadata":{"labels":{"n":"%d"}}}`, s.serial.Add(1))
					must(s.api.Patch("application/merge-patch+json").Resource("edgenodes").Name(nodeName(0)).Body(patch).DoRaw(b.Context()))
					<-events
				}
				b.ReportMetric(synced.Seconds()*1000, "informer-sync-ms")
			})
			b.Run("create", func(b *testing.B) {
				for b.Loop() {
					s.create(b, 1024)
				}
			})
			b.Run("rollout", func(b *testing.B) { s.rollout(b, 1024) })
			b.Run("page-search", func(b *testing.B) {
				for b.Loop() {
					must(0, has(string(must(s.api.Get().AbsPath("/ui/nodes").Param("q", nodeName(nodes-1)).DoRaw(b.Context()))), `"total":1,`))
				}
			})
			b.Run("page-load", func(b *testing.B) {
				f := s.fleet
				f.TB = b
				tab := f.browse()
				for b.Loop() {
					tab.do(chromedp.Navigate(tab.url))
					tab.shows("link", "live")
					tab.shows("nodes", nodeName(0))
				}
			})
		})
	}
}

// BenchmarkBodies times each way of sending through the API, by the size of the body.
func BenchmarkBodies(b *testing.B) {
	s := newBench(b, 100)
	for _, size := range []int{100, 64 << 10, 4 << 20} {
		run := func(name string, once func(*testing.B)) {
			b.Run(fmt.Sprintf("%s/bytes=%d", name, size), func(b *testing.B) {
				for b.Loop() {
					once(b)
				}
				s.settle(b, 0)
			})
		}
		run("create", func(b *testing.B) { s.create(b, size) })
		run("create-to-acked", func(b *testing.B) {
			awaitObject(b, s, "messages", s.create(b, size), func(m *v1.Message) bool { return m.Status.Phase == "Acked" })
		})
		run("call", func(b *testing.B) {
			spec := s.message(size)
			call := &v1.Call{Spec: v1.CallSpec{Payload: spec.Payload}}
			must(s.api.Post().Resource("edgenodes").Name(spec.Node).SubResource("call").Body(call).DoRaw(b.Context()))
		})
		batch := &v1.MessageBatch{}
		for range min(10_000, (8<<20)/size) {
			batch.Messages = append(batch.Messages, s.message(size))
		}
		run(fmt.Sprint("batch-of-", len(batch.Messages)), func(b *testing.B) {
			must(0, has(string(must(s.api.Post().Resource("messagebatches").Body(batch).DoRaw(b.Context()))), `"refused":0`))
		})
		b.Run(fmt.Sprint("rollout-to-100/bytes=", size), func(b *testing.B) { s.rollout(b, size) })
	}
}
