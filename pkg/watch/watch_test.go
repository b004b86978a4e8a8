package watch_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/farhub-io/farhub/pkg/watch"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func Example() {
	ctx := context.Background()
	b := watch.New[string](16, watch.EndIfFull)
	w := b.Watch("already here")
	_ = b.Send(ctx, "new")
	b.Shutdown()
	for event, err := range w.All(ctx) {
		fmt.Printf("%q %v\n", event, err)
	}
	// Output:
	// "already here" <nil>
	// "new" <nil>
	// "" watch: the broadcaster has shut down
}

// model is a watcher as a plain queue of its own.
type model struct {
	*watch.Watcher[int]
	run, queue []int
	end        error
}

func TestMatchesAQueuePerWatcher(t *testing.T) {
	noWait, cancel := context.WithCancel(t.Context())
	cancel()
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.IntRange(1, 4).Draw(t, "size")
		policy := rapid.SampledFrom([]watch.Policy{watch.EndIfFull, watch.WaitIfFull, watch.DropIfFull}).Draw(t, "policy")
		b := watch.New[int](size, policy)
		models := []*model{{Watcher: b.Watch()}}
		pick := func() *model { return models[rapid.IntRange(0, len(models)-1).Draw(t, "watcher")] }
		full := func(m *model) bool { return m.end == nil && len(m.queue) == size }
		event := 0
		send := func(t *rapid.T) {
			event++
			blocked := policy == watch.WaitIfFull && slices.ContainsFunc(models, full)
			if err := b.Send(noWait, event); (err != nil) != blocked {
				t.Fatalf("Send = %v, want blocked = %v", err, blocked)
			}
			for _, m := range models {
				switch {
				case blocked || m.end != nil:
				case !full(m):
					m.queue = append(m.queue, event)
				case policy == watch.EndIfFull:
					m.end = watch.ErrTooSlow
				}
			}
		}
		read := func(t *rapid.T) {
			m := pick()
			if len(m.run) == 0 {
				m.run, m.queue = m.queue, nil
			}
			want, wantErr := 0, m.end
			if len(m.run) > 0 {
				want, wantErr, m.run = m.run[0], nil, m.run[1:]
			} else if wantErr == nil {
				wantErr = context.Canceled
			}
			if got, err := m.Next(noWait); got != want || !errors.Is(err, wantErr) {
				t.Fatalf("Next = %d, %v; want %d, %v", got, err, want, wantErr)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"send": send, "send more": send, "read": read, "read more": read,
			"watch": func(t *rapid.T) {
				prefix := rapid.SliceOfN(rapid.IntMax(-1), 0, 6).Draw(t, "prefix")
				models = append(models, &model{Watcher: b.Watch(prefix...), run: prefix})
			},
			"stop": func(*rapid.T) {
				m := pick()
				m.Stop()
				m.run, m.queue, m.end = nil, nil, watch.ErrStopped
			},
		})
	})
}

func TestSnapshotThenEventsHasNoGapOrRepeat(t *testing.T) {
	const total = 2000
	var (
		mu    sync.Mutex
		state []int
		wg    sync.WaitGroup
	)
	b := watch.New[int](8, watch.WaitIfFull)
	for i := range total {
		if i%100 == 0 {
			wg.Go(func() {
				mu.Lock()
				w := b.Watch(state...)
				mu.Unlock()
				want := 0
				for got, err := range w.All(t.Context()) {
					if err != nil && want == total {
						return
					}
					if err != nil || got != want {
						t.Errorf("got %d, %v; want %d", got, err, want)
						return
					}
					want++
				}
			})
		}
		mu.Lock()
		state = append(state, i)
		err := b.Send(t.Context(), i)
		mu.Unlock()
		if err != nil {
			t.Fatal(err)
		}
	}
	b.Shutdown()
	wg.Wait()
}

func TestBlockedCallsAreReleased(t *testing.T) {
	for _, tc := range []struct {
		name       string
		release    func(*watch.Broadcaster[int], *watch.Watcher[int])
		send, next error
	}{
		{"stop", func(_ *watch.Broadcaster[int], w *watch.Watcher[int]) { w.Stop(); w.Stop() }, nil, watch.ErrStopped},
		{"shutdown", func(b *watch.Broadcaster[int], _ *watch.Watcher[int]) { b.Shutdown() }, watch.ErrShutdown, watch.ErrShutdown},
	} {
		blocked := func(t *testing.T, want error, call func(*watch.Broadcaster[int], *watch.Watcher[int]) error) {
			b := watch.New[int](1, watch.WaitIfFull)
			w := b.Watch()
			done := make(chan error, 1)
			go func() { done <- call(b, w) }()
			synctest.Wait()
			if len(done) > 0 {
				t.Fatal("the call did not wait")
			}
			tc.release(b, w)
			if err := <-done; !errors.Is(err, want) {
				t.Errorf("%s: got %v, want %v", tc.name, err, want)
			}
		}
		synctest.Test(t, func(t *testing.T) {
			blocked(t, tc.send, func(b *watch.Broadcaster[int], _ *watch.Watcher[int]) error {
				return errors.Join(b.Send(t.Context(), 1), b.Send(t.Context(), 2))
			})
			blocked(t, tc.next, func(_ *watch.Broadcaster[int], w *watch.Watcher[int]) error {
				_, err := w.Next(t.Context())
				return err
			})
		})
	}
}

func TestDropsAreCounted(t *testing.T) {
	b := watch.New[int](2, watch.DropIfFull)
	w := b.Watch()
	for i := range 7 {
		if err := b.Send(t.Context(), i); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := w.Next(t.Context()); got != 0 || err != nil || w.Dropped() != 5 {
		t.Fatalf("Next = %d, %v with %d dropped; want 0 with 5 dropped", got, err, w.Dropped())
	}
}
