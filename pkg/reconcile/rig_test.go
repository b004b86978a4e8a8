package reconcile

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/farhub-io/farhub/pkg/bodies"
	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/broker/embedded"
	"github.com/farhub-io/farhub/pkg/ledger"
	"github.com/farhub-io/farhub/pkg/mailbox"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type fataler interface {
	Helper()
	Fatal(...any)
}

func check(t fataler, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newStore(t *testing.T, quota mailbox.Quota) *mailbox.Store {
	t.Helper()
	server, err := embedded.Start(t.TempDir(), "127.0.0.1:0", slog.New(slog.DiscardHandler))
	check(t, err)
	t.Cleanup(server.Close)
	conn, err := broker.Open(t.Context(), broker.Config{URL: server.URL, Create: true})
	check(t, err)
	t.Cleanup(conn.Close)
	store, err := mailbox.New(conn, quota)
	check(t, err)
	t.Cleanup(store.Close)
	return store
}

// picture is a source as one replica sees it. Every node should hold its items.
type picture struct {
	mu      sync.Mutex
	nodes   []string
	items   []Item
	version uint64
}

func (p *picture) set(version uint64, items ...Item) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.version, p.items = version, items
}

func (p *picture) Nodes() []string { return p.nodes }

func (p *picture) Desired(string, map[string]ledger.Record) State {
	p.mu.Lock()
	defer p.mu.Unlock()
	version := p.version
	return State{Items: p.items, Delete: func(r ledger.Record) Item {
		d := item(r.Key, r.Tag, version)
		if d.Derived {
			d.Version = r.Version
		}
		return d
	}}
}

// item makes one whose body is its tag. A key that starts with "~" is derived.
func item(key, tag string, version uint64) Item {
	return Item{Key: key, Tag: tag, Version: version, Derived: strings.HasPrefix(key, "~"),
		Body: func() (*bodies.Body, error) { return bodies.New([]byte(tag)), nil }}
}

// sole returns a reconciler that believes it owns every node, and makes passes only when told to.
func sole(t *testing.T, store *mailbox.Store, owner string, source Source) *Reconciler {
	r := New(store, Config{Owner: owner, Source: source})
	t.Cleanup(r.Close)
	r.replicas.view.Store(&view{ids: []string{r.replicas.id}, hashes: []uint64{0}, until: time.Now().Add(time.Hour)})
	return r
}

func run(t *testing.T, store *mailbox.Store, source Source) (r *Reconciler, stop func()) {
	r = New(store, Config{Owner: "test", Source: source})
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	wg.Go(func() {
		if err := r.Run(ctx); err != nil {
			t.Error(err)
		}
	})
	stop = func() { cancel(); wg.Wait(); r.Close() }
	t.Cleanup(stop)
	return r, stop
}

// take acks a node's whole queue, and returns it as "operation key tag version".
func take(t fataler, store *mailbox.Store, node string) (got []string) {
	t.Helper()
	_, err := store.Update(context.Background(), node, func(tx *mailbox.Tx) error {
		got = nil
		var seqs []uint64
		err := tx.Each(0, func(entry *mailbox.Entry) bool {
			e := entry.Envelope
			got = append(got, fmt.Sprintf("%s %s %s %s", e.Route.Operation, e.Route.Resource, e.Body, e.Header.ResourceVersion))
			seqs = append(seqs, e.Meta.Seq)
			return true
		})
		for _, seq := range seqs {
			tx.End(seq, mailbox.Acked)
		}
		return err
	})
	check(t, err)
	return got
}

// expect makes a pass over node "n" and checks what that queued.
func expect(t *testing.T, r *Reconciler, want ...string) {
	t.Helper()
	_, err := r.reconcile(t.Context(), "n")
	check(t, err)
	if got := take(t, r.store, "n"); !slices.Equal(got, want) {
		t.Fatalf("queued %q, want %q", got, want)
	}
}

// await acks a node's queue until it has had as much as is wanted, and checks that.
func await(t *testing.T, store *mailbox.Store, node string, want ...string) {
	t.Helper()
	var got []string
	eventually(t, func() bool { got = append(got, take(t, store, node)...); return len(got) >= len(want) })
	if !slices.Equal(got, want) {
		t.Fatalf("%s got %q, want %q", node, got, want)
	}
}

func eventually(t *testing.T, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timed out")
		}
	}
}

// age makes node n's marks as old as they would be after d.
func age(t fataler, store *mailbox.Store, node string, d time.Duration) {
	_, err := store.Update(context.Background(), node, func(tx *mailbox.Tx) error {
		all, err := tx.Ledger()
		for _, key := range slices.Sorted(maps.Keys(all)) {
			if strings.HasPrefix(key, markPrefix) && err == nil {
				tx.Now = all[key].At.Add(-d)
				err = tx.Note(all[key])
			}
		}
		return err
	})
	check(t, err)
}
