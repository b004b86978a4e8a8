package reconcile

import (
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/util/workqueue"
)

func TestLagIsTheWaitOfTheFirstInLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l line
		queue := l.queue(workqueue.DefaultTypedItemBasedRateLimiter[string]())
		defer queue.ShutDown()
		for _, node := range []string{"a", "b", "a"} {
			queue.Add(node)
			time.Sleep(time.Second)
		}
		for _, want := range []time.Duration{3 * time.Second, 2 * time.Second, 0} {
			if got := l.lag(); got != want {
				t.Errorf("lag is %s, not %s", got, want)
			} else if want > 0 {
				queue.Get()
			}
		}
	})
}
