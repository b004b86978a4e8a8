package revlog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/farhub-io/farhub/pkg/broker"
)

// History is kept for keepFor, or less where it would pass keepBytes or an
// eighth of the stream's limit.
const (
	compactEvery = time.Minute
	keepFor      = 5 * time.Minute
	keepBytes    = 128 << 20
)

// Compact purges what the last compaction made unreadable, and then has every
// replica forget the revisions before floor. A Log does this by itself.
func (l *Log) Compact(ctx context.Context, floor uint64) error {
	l.mu.RLock()
	last, garbage := l.state.get(floorKey, l.state.rev), l.state.garbage
	l.mu.RUnlock()
	purges, purgeCtx := errgroup.WithContext(ctx)
	purges.SetLimit(8)
	for subject, below := range garbage {
		purges.Go(func() error {
			_, err := l.stream.Purge(purgeCtx, subject, below-l.base)
			return err
		})
	}
	if err := purges.Wait(); err != nil {
		return fmt.Errorf("purge old revisions: %w", err)
	}
	_, err := l.Put(ctx, floorKey, last, strconv.AppendUint(nil, floor, 10), 0)
	return err
}

// compactRegularly needs no leader: whichever replica first finds a round due
// does it.
func (l *Log) compactRegularly(ctx context.Context) {
	for broker.Sleep(ctx, compactEvery) {
		_, _ = l.end(ctx) // for Size; a failure leaves the last figure
		if last := l.Get(floorKey); last != nil && time.Since(last.Written).Abs() < compactEvery {
			continue
		}
		err := l.Compact(ctx, l.dueFloor(time.Now()))
		if err != nil && !errors.Is(err, ErrConflict) && ctx.Err() == nil {
			l.conn.Log.Warn("cannot compact the API store", "error", err)
		}
	}
}

// expireRegularly deletes the keys whose time is up. Replicas may race to do so.
func (l *Log) expireRegularly(ctx context.Context) {
	for broker.Sleep(ctx, time.Second) {
		var due []*Revision
		now := time.Now()
		l.mu.RLock()
		for _, e := range l.state.expiries {
			if e.due.Before(now) {
				due = append(due, e.Revision)
			}
		}
		l.mu.RUnlock()
		for _, r := range due {
			if !Same(r, l.Get(r.Key)) {
				continue
			}
			if _, err := l.Delete(ctx, r); err != nil && !errors.Is(err, ErrConflict) {
				break // the next round tries again
			}
		}
	}
}

func (l *Log) dueFloor(now time.Time) uint64 {
	l.mu.RLock()
	defer l.mu.RUnlock()
	size, keep := 0, int(min(keepBytes, l.Limit()/8))
	for _, c := range slices.Backward(l.state.history) {
		if c.Old != nil {
			size += len(c.Old.Value)
		}
		if size > keep || c.New != nil && now.Sub(c.New.Written) > keepFor {
			return c.Rev
		}
	}
	return l.state.floor
}
