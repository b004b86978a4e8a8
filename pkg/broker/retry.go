package broker

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// RetryBudget outlasts several elections, which take 4 to 9 seconds each.
	RetryBudget    = 30 * time.Second
	attemptTimeout = 2 * time.Second
)

// ErrUnavailable means that the store did not answer in time. A write that fails this way may still have happened.
var ErrUnavailable = errors.New("store unavailable")

// errAgain marks a failure that the next attempt may not have.
var errAgain = errors.New("try again")

// Sleep waits for d, and reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	t := time.NewTimer(d)
	defer t.Stop()
	select {
	case <-t.C:
		return true
	case <-ctx.Done():
		return false
	}
}

// Pace is how long a background job that took so long should rest: a second when the store is quiet, and longer as it
// gets busy, so that the job never takes much from delivery.
func Pace(took time.Duration) time.Duration { return min(max(50*took, time.Second), 10*time.Second) }

// Retry runs try until it succeeds, fails for good, or RetryBudget is spent.
func (c *Conn) Retry(ctx context.Context, try func(context.Context) error) error {
	return c.retry(ctx, attemptTimeout, try)
}

func (c *Conn) retry(ctx context.Context, timeout time.Duration, try func(context.Context) error) error {
	start := time.Now()
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		attempt, cancel := context.WithTimeout(ctx, timeout)
		err := try(attempt)
		cancel()
		switch {
		case err == nil:
			return nil
		case c.ctx.Err() != nil:
			return fmt.Errorf("%w: %w", ErrUnavailable, context.Cause(c.ctx))
		case !transient(err):
			return err
		case time.Since(start) > RetryBudget:
			return fmt.Errorf("%w (is JetStream on, with a majority of its servers up?): %w", ErrUnavailable, err)
		case !Sleep(ctx, pause/2+rand.N(pause)):
			return fmt.Errorf("%w: %w", ErrUnavailable, context.Cause(ctx))
		}
	}
}

// Error codes of nats-server that nats.go has no name for.
const (
	codeNoPeers          jetstream.ErrorCode = 10005
	codeStreamOffline    jetstream.ErrorCode = 10118
	codeStoreFailed      jetstream.ErrorCode = 10077
	codeNoResources      jetstream.ErrorCode = 10023
	codeAccountFull      jetstream.ErrorCode = 10002
	codeDuplicateRunning jetstream.ErrorCode = 10158
	codeWriteInFlight    jetstream.ErrorCode = 10164
)

func apiCode(err error) jetstream.ErrorCode {
	if api, ok := errors.AsType[*jetstream.APIError](err); ok {
		return api.ErrorCode
	}
	return 0
}

func transient(err error) bool {
	if api, ok := errors.AsType[*jetstream.APIError](err); ok {
		switch api.ErrorCode {
		case codeNoPeers, codeStreamOffline, codeDuplicateRunning:
			return true
		case jetstream.JSErrCodeJetStreamNotEnabledForAccount:
			return false
		}
		return api.Code == 503 || api.Code == 429
	}
	// nats.go writes a large message on the caller's goroutine, and returns the socket's error as it is.
	if _, ok := errors.AsType[*net.OpError](err); ok {
		return true
	}
	for _, passing := range []error{
		errAgain, context.DeadlineExceeded, nats.ErrTimeout, nats.ErrNoResponders, nats.ErrReconnectBufExceeded,
		nats.ErrConnectionReconnecting, nats.ErrDisconnected,
	} {
		if errors.Is(err, passing) {
			return true
		}
	}
	return false
}
