package watch_test

import (
	"fmt"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kwatch "k8s.io/apimachinery/pkg/watch"

	"github.com/farhub-io/farhub/pkg/watch"
)

// BenchmarkBroadcast sends the same events through this package and through
// apimachinery's Broadcaster, to one goroutine per watcher, losing none.
func BenchmarkBroadcast(b *testing.B) {
	const queue = 1000 // what client-go's event recorder uses
	event := kwatch.Event{Type: kwatch.Modified, Object: &metav1.Status{}}
	for _, watchers := range []int{1, 100, 1000} {
		b.Run(fmt.Sprintf("watchers=%d", watchers), func(b *testing.B) {
			ours := watch.New[kwatch.Event](queue, watch.WaitIfFull)
			ourRate := rate(b, watchers, func() error { return ours.Send(b.Context(), event) }, ours.Shutdown,
				func() func() bool {
					w := ours.Watch()
					return func() bool { _, err := w.Next(b.Context()); return err == nil }
				})
			theirs := kwatch.NewLongQueueBroadcaster(queue, kwatch.WaitIfChannelFull)
			theirRate := rate(b, watchers, func() error { return theirs.Action(event.Type, event.Object) }, theirs.Shutdown,
				func() func() bool {
					w, err := theirs.Watch()
					if err != nil {
						b.Fatal(err)
					}
					events := w.ResultChan()
					return func() bool { _, ok := <-events; return ok }
				})
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(ourRate, "events/s")
			b.ReportMetric(theirRate, "apimachinery-events/s")
			b.ReportMetric(ourRate/theirRate, "ratio")
		})
	}
}

func rate(b *testing.B, watchers int, send func() error, shutdown func(), join func() (next func() bool)) float64 {
	var wg sync.WaitGroup
	for range watchers {
		next := join()
		wg.Go(func() {
			seen := 0
			for next() {
				seen++
			}
			if seen != b.N {
				b.Errorf("a watcher saw %d of %d events", seen, b.N)
			}
		})
	}
	start := time.Now()
	for range b.N {
		if err := send(); err != nil {
			b.Fatal(err)
		}
	}
	shutdown()
	wg.Wait()
	return float64(b.N) / time.Since(start).Seconds()
}
