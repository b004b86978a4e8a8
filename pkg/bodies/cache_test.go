package bodies_test

import (
	"bytes"
	"context"
	"errors"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/farhub-io/farhub/pkg/bodies"
	"github.com/farhub-io/farhub/pkg/broker/brokertest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestBulkyBodiesOnSlowLinksHoldUpNoSmallOne(t *testing.T) {
	const budget = 16 << 20
	conn := brokertest.Open(t, brokertest.Server(t))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	cache := bodies.NewCache(conn, budget)
	store := func(fill byte, size int) *bodies.Body {
		body := bodies.New(bytes.Repeat([]byte{fill}, size))
		if err := body.Keep(ctx, conn, time.Now()); err != nil {
			t.Fatal(err)
		}
		return body
	}
	hold := func(body *bodies.Body) (release func()) {
		t.Helper()
		data, release, err := cache.Get(ctx, body.Ref())
		if err != nil || !bytes.Equal(data, body.Bytes()) {
			t.Fatalf("got %d of %d bytes: %v", len(data), len(body.Bytes()), err)
		}
		return release
	}

	slow, next, small := store(1, budget*3/4), store(2, budget/4), store(3, 1<<20)
	release := hold(slow)
	brief, stop := context.WithTimeout(ctx, time.Second)
	defer stop()
	waited := make(chan error)
	go func() {
		_, _, err := cache.Get(brief, next.Ref())
		waited <- err
	}()
	hold(small)()
	if err := <-waited; !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("a second bulky body did not wait: %v", err)
	}
	hold(small)()

	// Neither the wait that was given up nor the release has leaked any of the budget.
	release()
	hold(slow)()
}
