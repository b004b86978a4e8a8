package mailbox

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/farhub-io/farhub/pkg/bodies"
	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/broker/brokertest"
	"github.com/farhub-io/farhub/pkg/ledger"
	"github.com/farhub-io/farhub/pkg/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type harness struct {
	*Store
	t *testing.T
}

func open(t *testing.T, url string, quota Quota) harness {
	t.Helper()
	s, err := New(brokertest.Open(t, url), quota)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return harness{s, t}
}

func message(size int) *Item {
	return &Item{Envelope: &wire.Envelope{Body: bytes.Repeat([]byte{'x'}, size)}}
}

func state(key, op string, version uint64) *Item {
	return &Item{Envelope: &wire.Envelope{
		Header: wire.Header{ResourceVersion: strconv.FormatUint(version, 10)}, Route: wire.Route{Operation: op}, Meta: wire.Meta{Key: key},
	}}
}

func (h harness) send(node string, it *Item) (r Receipt, err error) {
	done := make(chan struct{})
	h.Send(h.t.Context(), node, it, func(got Receipt, e error) { r, err = got, e; close(done) })
	<-done
	return r, err
}

func (h harness) mustSend(node string, it *Item) uint64 {
	h.t.Helper()
	r, err := h.send(node, it)
	if err != nil {
		h.t.Fatal(err)
	}
	return r.Seq
}

func (h harness) update(node string, change func(*Tx)) *Root {
	h.t.Helper()
	root, err := h.Update(h.t.Context(), node, func(tx *Tx) error { change(tx); return nil })
	if err != nil {
		h.t.Fatal(err)
	}
	return root
}

func (h harness) entries(node string) (all []*Entry) {
	h.t.Helper()
	err := h.View(h.t.Context(), node, func(tx *Tx) error {
		all = nil
		return tx.Each(0, func(e *Entry) bool { all = append(all, e); return true })
	})
	if err != nil {
		h.t.Fatal(err)
	}
	return all
}

// stored counts the node's records, once nothing unused is left.
func (h harness) stored(node string) int {
	h.t.Helper()
	if _, err := h.CollectPages(h.t.Context()); err != nil {
		h.t.Fatal(err)
	}
	shard := h.conn.Shards[h.conn.Place(node).Shard]
	state, err := shard.State(h.t.Context(), shard.Prefix+">")
	if err != nil {
		h.t.Fatal(err)
	}
	maps.DeleteFunc(state.Subjects, func(subject string, _ uint64) bool { return broker.NodeOf(subject) != node })
	return len(state.Subjects)
}

// The queue and the ledger, with all their paging, behave like a list and a map.
func TestAgainstModel(t *testing.T) {
	h, nodes := open(t, brokertest.Server(t), Quota{}), 0
	rapid.Check(t, func(rt *rapid.T) {
		nodes++
		node := fmt.Sprint("model.", nodes)
		outcomes, versions, latest := map[uint64]Outcome{}, map[string]uint64{}, map[string]uint64{}
		type step struct{ kind, n int }
		steps := rapid.Custom(func(t *rapid.T) step {
			return step{rapid.IntRange(0, 3).Draw(t, "kind"), rapid.IntRange(0, 199).Draw(t, "n")}
		})
		for _, batch := range rapid.SliceOfN(rapid.SliceOfN(steps, 1, 120), 1, 4).Draw(rt, "commits") {
			var once sync.Once // nothing else writes, so a second run of the change would be a recheck that changes nothing
			h.update(node, func(tx *Tx) {
				once.Do(func() {
					tx.Touch()
					for _, s := range batch {
						switch seq := uint64(s.n)%(tx.Last+1) + 1; s.kind {
						case 0:
							r, _ := tx.Put(message(s.n * 40))
							outcomes[r.Seq] = Pending
						case 1, 2:
							key, version := fmt.Sprint("key ", s.n%80), uint64(s.n/20+s.kind)
							r, err := tx.Put(state(key, wire.OpUpdate, version))
							if errors.Is(err, ledger.ErrStale) != (version <= versions[key]) {
								t.Errorf("version %d after %d: %v", version, versions[key], err)
							} else if err == nil {
								if old := latest[key]; old != 0 && outcomes[old] == Pending {
									outcomes[old] = Superseded
								}
								outcomes[r.Seq], versions[key], latest[key] = Pending, version, r.Seq
							}
						case 3:
							if tx.End(seq, Acked); seq <= tx.Last {
								outcomes[seq] = Acked
							}
						}
					}
				})
			})
		}
		var want, got []uint64
		root := h.update(node, func(*Tx) {})
		for seq := uint64(1); seq <= root.Last; seq++ {
			if root.Outcome(seq) != outcomes[seq] {
				rt.Fatalf("entry %d is %s, want %s", seq, root.Outcome(seq), outcomes[seq])
			} else if outcomes[seq] == Pending {
				want = append(want, seq)
			}
		}
		for _, e := range h.entries(node) {
			got = append(got, e.Envelope.Meta.Seq)
		}
		if !slices.Equal(got, want) || root.Backlog().Pending != len(want) {
			rt.Fatalf("queue %v with backlog %d, want %v", got, root.Backlog().Pending, want)
		}
		records, err := h.begin(t.Context(), root).Ledger()
		if err != nil || !maps.EqualFunc(records, versions, func(r ledger.Record, v uint64) bool { return r.Version == v }) {
			rt.Fatalf("ledger %v (%v), want %v", records, err, versions)
		}
	})
}

func TestRacingWritersKeepOrderAndTheExactQuota(t *testing.T) {
	const writers, each, quota = 4, 1000, 3000
	url := brokertest.Server(t)
	var wg sync.WaitGroup
	var mu sync.Mutex
	accepted := map[uint64]string{}
	for w := range writers {
		h := open(t, url, Quota{Entries: quota})
		wg.Add(each)
		go func() {
			for i := range each {
				it := message(300)
				it.Envelope.Header.ID = fmt.Sprintf("%d/%04d", w, i)
				h.Send(t.Context(), "busy", it, func(r Receipt, err error) {
					defer wg.Done()
					mu.Lock()
					defer mu.Unlock()
					if err == nil {
						accepted[r.Seq] = r.ID
					} else if !errors.Is(err, ErrQueueFull) {
						t.Error(err)
					}
				})
			}
		}()
	}
	wg.Wait()
	h, last := open(t, url, Quota{}), map[byte]string{}
	entries := h.entries("busy")
	if len(entries) != quota || len(accepted) != quota {
		t.Fatalf("%d stored and %d accepted, want %d", len(entries), len(accepted), quota)
	}
	for _, e := range entries {
		id := e.Envelope.Header.ID
		if accepted[e.Envelope.Meta.Seq] != id || id <= last[id[0]] {
			t.Fatalf("entry %d is %s, after %s", e.Envelope.Meta.Seq, id, last[id[0]])
		}
		last[id[0]] = id
	}
	if root := h.update("busy", func(*Tx) {}); root.Totals.Refused[CauseQueueFull] != writers*each-quota {
		t.Errorf("refusals: %+v", root.Totals.Refused)
	}

	// One entry that never ends keeps its own page and nothing else.
	h.update("busy", func(tx *Tx) {
		for seq := uint64(2); seq <= quota; seq++ {
			tx.End(seq, Acked)
		}
	})
	if n := h.stored("busy"); n > 2 {
		t.Errorf("%d records for one entry", n)
	}
}

func TestTheLedgerOutlivesAcksAndDeletes(t *testing.T) {
	h := open(t, brokertest.Server(t), Quota{Entries: 1})
	const key = "any key: *.>\x00\n"
	h.mustSend("n", state(key, wire.OpUpdate, 4))
	seq := h.mustSend("n", state(key, wire.OpUpdate, 5)) // a full queue still takes a replacement
	h.update("n", func(tx *Tx) { tx.End(seq, Acked) })
	for _, step := range []struct {
		op      string
		version uint64
		repeat  bool
		want    error
	}{
		{wire.OpUpdate, 4, true, ledger.ErrStale}, {wire.OpUpdate, 5, false, ledger.ErrStale}, {wire.OpUpdate, 5, true, nil},
		{wire.OpDelete, 5, false, nil}, {wire.OpUpdate, 5, false, ledger.ErrStale}, {wire.OpUpdate, 6, false, nil},
	} {
		it := state(key, step.op, step.version)
		it.Repeat = step.repeat
		if _, err := h.send("n", it); !errors.Is(err, step.want) {
			t.Errorf("%+v: %v", step, err)
		}
	}
}

func TestARecreatedObjectFollowsItsDeleteAndStaysAnInsert(t *testing.T) {
	h := open(t, brokertest.Server(t), Quota{})
	for i, step := range [][2]string{{wire.OpInsert, "a"}, {wire.OpDelete, "a"}, {wire.OpInsert, "b"}, {wire.OpUpdate, "b"}} {
		it := state("pod", step[0], uint64(i+1))
		it.Tag = step[1]
		h.mustSend("n", it)
	}
	var got []string
	for _, e := range h.entries("n") {
		got = append(got, e.Envelope.Route.Operation+e.Envelope.Header.ResourceVersion)
	}
	if !slices.Equal(got, []string{"delete2", "insert4"}) {
		t.Errorf("queue: %v", got)
	}
}

func TestOutcomesAreToldApart(t *testing.T) {
	h := open(t, brokertest.Server(t), Quota{})
	short := message(9000) // in a page
	short.TTL = time.Hour
	want := map[uint64]Outcome{h.mustSend("n", short): Expired, h.mustSend("n", state("k", wire.OpUpdate, 1)): Superseded}
	acked, aside := h.mustSend("n", state("k", wire.OpUpdate, 2)), h.mustSend("n", message(1))
	want[acked], want[aside] = Acked, SetAside
	root := h.update("n", func(tx *Tx) {
		tx.Now = tx.Now.Add(2 * time.Hour)
		if err := tx.Expire(); err != nil {
			t.Error(err)
		}
		tx.End(acked, Acked)
		tx.Fail(Trouble{aside, 10, "no"}, true)
	})
	for seq, outcome := range want {
		if root.Outcome(seq) != outcome {
			t.Errorf("entry %d is %s, want %s", seq, root.Outcome(seq), outcome)
		}
	}
	if root := h.update("n", func(tx *Tx) { tx.Retry() }); root.Outcome(aside) != Pending || root.Trouble(aside).Tries != 0 {
		t.Errorf("after a retry: %s", root.Outcome(aside))
	}
}

// A bounded history may forget, but never gives a wrong answer.
func TestHistoryNeverLies(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var h history
		truth := map[uint64]Outcome{}
		for range rapid.IntRange(1, 1500).Draw(t, "steps") {
			seq := rapid.Uint64Range(1, 2000).Draw(t, "seq")
			truth[seq] = rapid.SampledFrom([]Outcome{Acked, Sent, Superseded, Expired}).Draw(t, "outcome")
			if h.set(seq, truth[seq]); h.get(seq) != truth[seq] {
				t.Fatalf("%d was just set to %s, and is %s", seq, truth[seq], h.get(seq))
			}
		}
		for seq, want := range truth {
			if got := h.get(seq); got != want && got != Forgotten || len(h.runs) > maxRuns+1 {
				t.Fatalf("%d is %s, want %s; %d runs", seq, got, want, len(h.runs))
			}
		}
	})
}

func TestAFailedUpdateChangesNothing(t *testing.T) {
	h, refuse := open(t, brokertest.Server(t), Quota{}), errors.New("no")
	_, err := h.Update(t.Context(), "n", func(tx *Tx) error {
		_, err := tx.Put(state("k", wire.OpUpdate, 9))
		return errors.Join(err, refuse)
	})
	if !errors.Is(err, refuse) || h.mustSend("n", state("k", wire.OpUpdate, 1)) != 1 {
		t.Errorf("the failed update left a trace: %v", err)
	}
}

func TestASharedBodyGoesWithItsLastReference(t *testing.T) {
	h := open(t, brokertest.Server(t), Quota{})
	ctx, census := t.Context(), h.Census()
	h.mustSend("a", message(1<<20))
	h.mustSend("b", message(1<<20))
	ref := h.entries("b")[0].Shared
	for _, node := range []string{"a", "b"} {
		if data, err := bodies.Load(ctx, h.conn, ref); err != nil || !bytes.Equal(data, message(1<<20).Envelope.Body) {
			t.Fatalf("before %s acks: %v", node, err)
		}
		h.update(node, func(tx *Tx) { tx.End(1, Acked) })
		listing, err := bodies.List(ctx, h.conn)
		if len(listing.IDs) != 1 {
			t.Errorf("%d bodies are stored", len(listing.IDs))
		}
		if err := errors.Join(err, census.Spare(ctx, listing.IDs), listing.Remove(ctx, h.conn)); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := bodies.Load(ctx, h.conn, ref); !errors.Is(err, bodies.ErrMissing) {
		t.Errorf("after both acked: %v", err)
	}
}

func TestAFullStoreRefusesSendsAndStillDrains(t *testing.T) {
	url := brokertest.Server(t)
	conn, err := broker.Open(t.Context(), broker.Config{URL: url, Create: true, MaxBytes: 1 << 20})
	if err != nil {
		t.Fatal(err)
	}
	conn.Close()
	h := open(t, url, Quota{})
	for i := 0; i < 100 && err == nil; i++ {
		_, err = h.send("n", message(10_000))
	}
	if !errors.Is(err, broker.ErrStoreFull) {
		t.Fatalf("got %v", err)
	}
	h.update("n", func(tx *Tx) { _ = tx.Delete() })
	if n := h.stored("n"); n != 1 {
		t.Errorf("%d records are left", n)
	}
	if _, err := open(t, url, Quota{}).send("n", message(10_000)); err != nil {
		t.Errorf("after draining: %v", err)
	}
}

func TestCensusListsMoreNodesThanOneReadHolds(t *testing.T) {
	h := open(t, brokertest.Server(t), Quota{})
	var wg sync.WaitGroup
	want := 0
	for i := 0; want < broker.ScanLimit+200; i++ {
		// Most are in one group, which no wildcard can split.
		if node := "n" + strconv.Itoa(i); i < 100 || strings.HasPrefix(h.conn.Place(node).Queue, "farhub.shard.0.q.0.0.") {
			want++
			wg.Add(1)
			h.Send(t.Context(), node, message(1), func(Receipt, error) { wg.Done() })
		}
	}
	wg.Wait()
	census := h.Census()
	if all, err := census.Refresh(t.Context()); err != nil || len(all) != want {
		t.Fatalf("%d nodes, want %d: %v", len(all), want, err)
	}
	h.mustSend("late", message(1))
	if changed, err := census.Refresh(t.Context()); err != nil || len(changed) != 1 || changed[0].Name != "late" {
		t.Errorf("changed: %v, %v", changed, err)
	}

	// A few changes among many nodes are found by reading the writes, of which the last here is no root.
	names, cursor := slices.Sorted(maps.Keys(census.Nodes)), Cursor{}
	crowd := slices.DeleteFunc(names, func(node string) bool { return h.conn.Place(node).Shard != 0 })
	for round, sent := range [][]string{crowd[1:], crowd[:140], nil} {
		if round > 0 {
			for _, node := range sent {
				h.mustSend(node, message(1))
			}
			if _, err := h.conn.Shards[0].Put(t.Context(), h.conn.Shards[0].Anchor(), nil); err != nil {
				t.Fatal(err)
			}
		}
		roots, err := h.Changed(t.Context(), &cursor, func() []string { return crowd[1:] })
		var got []string
		for _, root := range roots {
			got = append(got, root.Node)
		}
		want := slices.DeleteFunc(slices.Clone(sent), func(node string) bool { return node == crowd[0] })
		if slices.Sort(got); err != nil || !slices.Equal(got, want) {
			t.Errorf("round %d: %d nodes changed, want %d: %v", round, len(got), len(want), err)
		}
	}
}

func FuzzDecodeRoot(f *testing.F) {
	slots := []slot{{seq: 1, data: packEntry(state("k", wire.OpUpdate, 1).Envelope, "")}}
	ref, page, _ := paginate(slots)
	ref.id = 1
	f.Add((&Root{Last: 1, tail: slots, pages: []pageRef{ref}, history: history{runs: []run{{1, 2, Sent}}}}).encode(), page)
	f.Fuzz(func(t *testing.T, data, page []byte) {
		root, err := DecodeRoot("n", 1, data)
		if err != nil {
			return
		}
		root.Summary()
		_, _ = root.Entries(0, page)
		again, err := DecodeRoot("n", 1, root.encode())
		if err != nil || !bytes.Equal(again.encode(), root.encode()) {
			t.Fatalf("does not survive a round trip: %v", err)
		}
	})
}

func TestAFalseRefusalStoresNothingTwice(t *testing.T) {
	h := open(t, brokertest.Server(t), Quota{})
	brokertest.DeposedLeader(t, h.conn, h.conn.Place("n").Queue+broker.LiveRoot)
	const sends = 100
	for i := range uint64(sends) {
		if seq := h.mustSend("n", message(tailBytes/2)); seq != i+1 {
			t.Fatalf("send %d is entry %d", i+1, seq)
		}
	}
	if n := len(h.entries("n")); n != sends {
		t.Errorf("%d entries can be read, want %d", n, sends)
	}
}
