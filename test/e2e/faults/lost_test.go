//go:build linux

package faults

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/edge"
	"github.com/farhub-io/farhub/pkg/identity"
	"github.com/farhub-io/farhub/test/e2e/rig"
)

// witness is a pkg/edge node that stays up while the store is lost, and so remembers positions that the store does not.
type witness struct {
	w   *world
	mu  sync.Mutex
	got []string
}

func (w *world) newWitness() *witness {
	e := &witness{w: w}
	rig.Edge(w.t, edge.Config{Node: "witness", Token: w.nats.CLI("token", "create"), OnMessage: func(_ context.Context, m *edge.Message) error {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.got = append(e.got, string(m.Body))
		return nil
	}}, w.hubs...)
	return e
}

// deliver sends a few messages, and requires that each is acked and reached the handler.
func (e *witness) deliver(label string) (last dispatch.Receipt) {
	t, client := e.w.t, e.w.nats.Client()
	t.Helper()
	defer client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	defer cancel()
	for i := range 5 {
		body := fmt.Sprint(label, " ", i)
		receipt, err := client.Send(ctx, "witness", dispatch.Message{Resource: "note", Body: []byte(body)})
		must(t, err)
		outcome, err := client.Wait(ctx, receipt)
		e.mu.Lock()
		handled := slices.Contains(e.got, body)
		e.mu.Unlock()
		if last = receipt; err != nil || outcome != dispatch.Acked || !handled {
			t.Fatalf("%q: outcome %s, error %v, given to the handler: %t", body, outcome, err, handled)
		}
	}
	return last
}

// requireForgotten fails if a receipt from before a loss is taken for whatever has its position now.
func (w *world) requireForgotten(receipt dispatch.Receipt) {
	w.t.Helper()
	if outcome, err := w.nats.Client().Status(w.t.Context(), receipt); err != nil || outcome != dispatch.Forgotten {
		w.t.Errorf("a receipt from before the loss is %s (%v), want forgotten", outcome, err)
	}
}

// requireRefusal waits for each replica to exit, saying why.
func (w *world) requireRefusal(says string) {
	w.t.Helper()
	for _, p := range w.replicas() {
		code, lines := p.Wait(), strings.Split(strings.TrimSpace(p.Log()), "\n")
		if last := lines[len(lines)-1]; code == 0 || !strings.Contains(last, says) {
			w.t.Fatalf("%s exited with %d and %q, want a failure that says %q", filepath.Base(p.Path), code, last, says)
		}
	}
}

func (w *world) wipeStore() {
	kill(w.servers()...)
	for _, s := range w.nats.Servers {
		must(w.t, wipe(s))
	}
	must(w.t, start(w.servers()...))
}

func TestWipedStoreIsReportedAndGetsNoNewCA(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 2)
	w.dispatchers = append(w.dispatchers, w.nats.Dispatcher())
	old, err := identity.LoadCA(t.Context(), w.nats.Client().Conn())
	must(t, err)

	w.wipeStore()
	w.requireRefusal("the store was lost")
	for _, p := range w.replicas() {
		p.Start()
	}
	w.requireRefusal("--start-afresh")
	if _, err := broker.Open(t.Context(), broker.Config{URL: w.nats.URL}); !errors.Is(err, broker.ErrNoStore) {
		t.Fatalf("opening the store: %v; want it left empty", err)
	}

	for _, p := range w.replicas() {
		p.Args = append(p.Args, "--start-afresh")
	}
	must(t, start(w.replicas()...))
	fresh, err := identity.LoadCA(t.Context(), w.nats.Client().Conn())
	if must(t, err); fresh.Cert.Equal(old.Cert) {
		t.Error("a store that was started afresh has the old CA")
	}
	w.newWitness().deliver("afresh")
}

func TestOlderBackupIsRestoredAndRefilled(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 2)
	s, e, backup := w.newSource(1), w.newWitness(), filepath.Join(t.TempDir(), "backup")
	e.deliver("before the backup")
	w.nats.CLI("backup", backup)
	s.converge(2)
	gone := e.deliver("after the backup")

	w.wipeStore()
	w.requireRefusal("the store was lost")
	w.nats.CLI("restore", backup)
	must(t, start(w.replicas()...))

	// The ledger says that the nodes have 1, which is what the restored Rollout wants. They have 2.
	s.await(1)
	e.deliver("after the restore")
	w.requireForgotten(gone)
}

// A snapshot of the servers' disks brings back the same install and generation, with every position set back.
func TestDisksPutBackFromASnapshot(t *testing.T) {
	t.Parallel()
	for name, hubsRunning := range map[string]bool{"under running hubs": true, "with everything stopped": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, 2)
			e, snapshot := w.newWitness(), t.TempDir()
			e.deliver("before the snapshot")
			kill(w.servers()...)
			for _, s := range w.nats.Servers {
				must(t, os.CopyFS(filepath.Join(snapshot, s.Name), os.DirFS(s.Dir)))
			}
			must(t, start(append(w.servers(), w.replicas()...)...))
			gone := e.deliver("after the snapshot")

			if kill(w.servers()...); !hubsRunning {
				kill(w.replicas()...)
			}
			for _, s := range w.nats.Servers {
				must(t, errors.Join(wipe(s), os.CopyFS(s.Dir, os.DirFS(filepath.Join(snapshot, s.Name)))))
			}
			if must(t, start(w.servers()...)); hubsRunning {
				w.requireRefusal("the store was lost")
			}
			must(t, start(w.replicas()...))
			if e.deliver("after the rollback"); hubsRunning {
				w.requireForgotten(gone)
			}
		})
	}
}
