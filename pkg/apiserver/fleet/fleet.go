// Package fleet keeps the API's objects in step with what they describe: nodes,
// hubs, join tokens and the outcomes of messages. One dispatcher at a time does
// the writing. It keeps nothing that the next cannot work out again.
package fleet

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/farhub-io/farhub/pkg/apiserver/store"
	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/wire"
)

const (
	leaseRole = "api"
	leaseTTL  = 4 * time.Second
	// writers bounds the writes in flight, which NATS commits in groups.
	writers = 64
)

// A Job is work that the leader repeats.
type Job struct {
	Name  string
	Every time.Duration
	// Start returns the step for one term as leader, and what ends the term or nil.
	Start func() (step Step, end func())
}

// Step is one round of a Job.
type Step = func(context.Context) error

// Lead runs the jobs for as long as this is the longest-running replica, until
// ctx ends. Two may briefly overlap, which costs only a repeated write.
func Lead(ctx context.Context, conn *broker.Conn, jobs ...Job) {
	id := fmt.Sprintf("%016x%s", time.Now().UnixNano(), wire.NewID())
	var resign func()
	for ok := true; ok; ok = broker.Sleep(ctx, time.Second) {
		if first := isFirst(ctx, conn, id); first && resign == nil {
			resign = start(ctx, conn, jobs)
		} else if !first && resign != nil {
			resign()
			resign = nil
		}
	}
	if resign != nil {
		resign()
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = conn.DropLease(ctx, leaseRole, id) // it expires anyway
}

func isFirst(ctx context.Context, conn *broker.Conn, id string) bool {
	ctx, cancel := context.WithTimeout(ctx, leaseTTL)
	defer cancel()
	if conn.RenewLease(ctx, leaseRole, id, nil, leaseTTL) != nil {
		return false
	}
	live, err := conn.Leases(ctx, leaseRole)
	return err == nil && id == slices.Min(slices.AppendSeq([]string{id}, maps.Keys(live)))
}

func start(ctx context.Context, conn *broker.Conn, jobs []Job) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var wg sync.WaitGroup
	for _, job := range jobs {
		wg.Go(func() {
			step, end := job.Start()
			if end != nil {
				defer end()
			}
			for ok := true; ok; ok = broker.Sleep(ctx, job.Every) {
				if err := step(ctx); err != nil && ctx.Err() == nil {
					conn.Log.Warn("API status is out of date", "of", job.Name, "error", err)
					broker.Sleep(ctx, time.Second)
				}
			}
		})
	}
	return func() { cancel(); wg.Wait() }
}

// batch runs writes side by side. A lost race is no error: the next step looks again.
type batch struct{ group errgroup.Group }

func newBatch() *batch {
	b := &batch{}
	b.group.SetLimit(writers)
	return b
}

func (b *batch) do(write func() error) { b.group.Go(func() error { return store.IgnoreRace(write()) }) }

func (b *batch) wait(err error) error { return errors.Join(err, b.group.Wait()) }

// edit changes an object in a batch.
func edit[T store.Object](ctx context.Context, b *batch, table store.Table[T], obj T, change func(T)) {
	b.do(func() error {
		_, err := table.Edit(ctx, obj, change)
		return err
	})
}

// named returns the metadata of a new object.
func named(name string) metav1.ObjectMeta {
	meta := metav1.ObjectMeta{Name: name, Generation: 1}
	rest.FillObjectMetaSystemFields(&meta)
	return meta
}

// Time returns t as the API stores it, so that it compares equal once stored.
// The zero time is nil.
func Time(t time.Time) *metav1.Time {
	if t.IsZero() {
		return nil
	}
	return new(metav1.Unix(t.Unix(), 0))
}
