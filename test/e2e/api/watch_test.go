package api

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/transport"

	v1 "github.com/farhub-io/farhub/pkg/apis/v1"
	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/test/e2e/rig"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// inform runs an informer of EdgeNodes until the test ends, and returns once it has synced.
func inform(tb testing.TB, config *rest.Config, handler cache.ResourceEventHandlerFuncs) {
	source := cache.NewListWatchFromClient(must(rest.RESTClientFor(config)), "edgenodes", "", fields.Everything())
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{ListerWatcher: source, ObjectType: &v1.EdgeNode{}, Handler: handler})
	var wg sync.WaitGroup
	wg.Go(func() { informer.RunWithContext(tb.Context()) })
	tb.Cleanup(wg.Wait)
	rig.Eventually(tb, "the informer", func() error {
		if !informer.HasSynced() {
			return errors.New("has not synced")
		}
		return nil
	})
}

func TestAWatchSurvivesItsDispatcherAndANATSServer(t *testing.T) {
	t.Parallel()
	f := start(t, 3, 1, 2)
	survivor := f.via(f.dispatchers[1])
	writer := must(rest.RESTClientFor(survivor.config()))
	must(0, writer.Post().Resource("edgenodes").Body(&v1.EdgeNode{ObjectMeta: metav1.ObjectMeta{Name: "n"}}).Do(t.Context()).Error())
	before := f.kubectl("", "get edgenode n -o jsonpath={.metadata.resourceVersion}")

	// The informer reaches the first dispatcher that is up, as through a balancer.
	config := f.config()
	config.Dial = func(ctx context.Context, network, _ string) (conn net.Conn, err error) {
		for _, d := range f.dispatchers {
			if conn, err = new(net.Dialer).DialContext(ctx, network, d.API); err == nil {
				break
			}
		}
		return conn, err
	}
	var listings atomic.Int32
	config.Wrap(transport.WrapperFunc(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if q := r.URL.Query(); !q.Has("watch") || q.Has("sendInitialEvents") {
				listings.Add(1)
			}
			return next.RoundTrip(r)
		})
	}))
	var mu sync.Mutex
	var seen, want []string
	inform(t, config, cache.ResourceEventHandlerFuncs{UpdateFunc: func(_, obj any) {
		mu.Lock()
		defer mu.Unlock()
		seen = append(seen, obj.(*v1.EdgeNode).Labels["step"])
	}})
	write := func(steps int) {
		for range steps {
			want = append(want, strconv.Itoa(len(want)))
			patch := fmt.Appendf(nil, `{"metadata":{"labels":{"step":%q}}}`, want[len(want)-1])
			rig.Eventually(t, "a write", func() error {
				return writer.Patch("application/merge-patch+json").Resource("edgenodes").Name("n").Body(patch).Do(t.Context()).Error()
			})
		}
	}
	caughtUp := func() {
		rig.Eventually(t, "the informer", func() error {
			mu.Lock()
			defer mu.Unlock()
			if !slices.Equal(seen, want) {
				return fmt.Errorf("saw %v of %d steps", seen, len(want))
			}
			return nil
		})
	}
	write(10)
	caughtUp()
	write(20)
	f.dispatchers[0].Kill()
	write(30)
	leader := must(f.nats.Client().Conn().JS.Stream(t.Context(), "FARHUB_API")).CachedInfo().Cluster.Leader
	f.nats.Servers[slices.IndexFunc(f.nats.Servers, func(s *rig.Server) bool { return s.Name == leader })].Kill()
	write(30)
	caughtUp()
	if n := listings.Load(); n != 1 {
		t.Errorf("the informer listed %d times", n)
	}

	// The dead dispatcher was the one that kept the statuses.
	survivor.join("joined")
	survivor.until("get edgenodes", "joined Online")

	// A dispatcher that starts now has the same past.
	replay := rig.Start(t, kubectlPath(), append(f.via(f.nats.Dispatcher()).flags(),
		"get", "--raw", "/apis/farhub.io/v1/edgenodes?watch=1&fieldSelector=metadata.name=n&resourceVersion="+before)...)
	rig.Eventually(t, "a replay", func() error {
		if n := strings.Count(replay.Log(), `{"type":"MODIFIED"`); n != len(want) {
			return fmt.Errorf("has %d of %d events", n, len(want))
		}
		return nil
	})
}

func TestTrafficIsNoWatchEvent(t *testing.T) {
	t.Parallel()
	f := start(t, 1, 1, 1)
	f.join("n")
	f.until("get edgenodes", "n Online")
	var updates atomic.Int32
	inform(t, f.config(), cache.ResourceEventHandlerFuncs{UpdateFunc: func(_, _ any) { updates.Add(1) }})
	heard := func() string { return f.kubectl("", "get edgenodes -o jsonpath={.items[0].status.lastHeartbeatTime}") }
	first, client, acks := heard(), f.nats.Client(), 0
	for began := time.Now(); time.Since(began) < 3*time.Second || heard() == first; acks++ {
		must(client.Wait(t.Context(), must(client.Send(t.Context(), "n", dispatch.Message{Resource: "x"}))))
	}
	if n := updates.Load(); n > 1 { // one if the machine stalls for long enough to make a real backlog
		t.Errorf("%d acks made %d events", acks, n)
	}
}

func TestTheAPIWaitsOutItsStore(t *testing.T) {
	t.Parallel()
	f := start(t, 1, 1, 1)
	f.nats.Servers[0].Kill()
	f.until("get --raw /apis/farhub.io/v1/hubs", "ServiceUnavailable", "cannot check the token")
	f.nats.Servers[0].Start()
	f.join("n")
	f.until("get edgenodes", "n Online")
}
