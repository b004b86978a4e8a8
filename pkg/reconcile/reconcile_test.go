package reconcile

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/farhub-io/farhub/pkg/mailbox"
	"github.com/farhub-io/farhub/pkg/wire"
)

func setUp(t *testing.T) (*picture, *Reconciler) {
	t.Parallel()
	source := &picture{}
	return source, sole(t, newStore(t, mailbox.Quota{}), "test", source)
}

func update(t *testing.T, store *mailbox.Store, change func(*mailbox.Tx) error) {
	t.Helper()
	_, err := store.Update(t.Context(), "n", change)
	check(t, err)
}

func TestSendsTheDifference(t *testing.T) {
	source, r := setUp(t)
	source.set(2, item("~secret", "s", 1), item("pod", "a", 2))
	expect(t, r, "insert ~secret s 1", "insert pod a 2")
	expect(t, r)
	source.set(3, item("~secret", "s", 1), item("pod", "a", 3))
	expect(t, r, "update pod a 3")
	source.set(5, item("~secret", "s", 1), item("pod", "b", 5))
	expect(t, r, "delete pod a 3", "insert pod b 5")
	source.set(6)
	expect(t, r, "delete pod b 6", "delete ~secret s 1")
	source.set(7, item("~secret", "s", 1), item("pod", "c", 7))
	expect(t, r, "insert ~secret s 1", "insert pod c 7")

	update(t, r.store, func(tx *mailbox.Tx) error { tx.Refill(); return nil })
	expect(t, r, "insert ~secret s 1", "insert pod c 7")
	source.set(8, Item{Key: "~secret", Hold: true}, Item{Key: "pod", Hold: true})
	expect(t, r)
	update(t, r.store, (*mailbox.Tx).Delete)
	source.set(9, item("pod", "c", 9))
	expect(t, r)
}

func TestStaysAnInsertUntilAcked(t *testing.T) {
	source, r := setUp(t)
	source.set(1, item("pod", "a", 1))
	_, err := r.reconcile(t.Context(), "n")
	check(t, err)
	source.set(2, item("pod", "a", 2))
	expect(t, r, "insert pod a 2")
}

func TestAfterWaitsForTheAck(t *testing.T) {
	source, r := setUp(t)
	device := item("device", "d", 2)
	device.After = "~model"
	source.set(2, item("~model", "m", 1), device)
	_, err := r.reconcile(t.Context(), "n")
	check(t, err)
	expect(t, r, "insert ~model m 1")
	expect(t, r, "insert device d 2")
}

func TestLoad(t *testing.T) {
	source, r := setUp(t)
	broken := errors.New("broken")
	failing := Item{Key: "~bad", Version: 1, Derived: true, Load: func(context.Context) error { return broken }}
	lazy := Item{Key: "~secret", Version: 1, Derived: true, Load: func(context.Context) error {
		source.set(2, failing, item("~secret", "s", 1), item("pod", "a", 2))
		return nil
	}}
	source.set(2, failing, lazy, item("pod", "a", 2))
	if _, err := r.reconcile(t.Context(), "n"); !errors.Is(err, broken) {
		t.Fatalf("error %v, want the load's", err)
	}
	await(t, r.store, "n", "insert ~secret s 1", "insert pod a 2")
}

func TestFullQueueIsFinishedLater(t *testing.T) {
	t.Parallel()
	source := &picture{nodes: []string{"n"}}
	source.set(3, item("a", "a", 1), item("b", "b", 2), item("c", "c", 3))
	r, _ := run(t, newStore(t, mailbox.Quota{Entries: 2}), source)
	await(t, r.store, "n", "insert a a 1", "insert b b 2", "insert c c 3")
}

func TestOwners(t *testing.T) {
	source, r := setUp(t)
	otherSource := &picture{}
	other := sole(t, r.store, "other", otherSource)
	otherSource.set(90, item("theirs", "x", 90))
	expect(t, other, "insert theirs x 90")
	update(t, r.store, func(tx *mailbox.Tx) error {
		_, err := tx.Put(&mailbox.Item{Envelope: &wire.Envelope{Header: wire.Header{ResourceVersion: "70"}, Meta: wire.Meta{Key: "direct"}}})
		return err
	})
	take(t, r.store, "n")
	expect(t, r)

	source.set(2, item("theirs", "a", 1), item("direct", "b", 2))
	expect(t, r, "insert direct b 2")
	otherSource.set(91)
	expect(t, other, "delete theirs x 91")
	expect(t, r, "insert theirs a 1")
}

func TestReplies(t *testing.T) {
	source, r := setUp(t)
	reply := func(r *Reconciler, key, tag string, version uint64) {
		t.Helper()
		_, err := r.Replying(t.Context(), "n", Reply{key, tag, version})
		check(t, err)
		age(t, r.store, "n", -time.Hour) // Not due, however slow the machine.
	}
	landed := func() { age(t, r.store, "n", time.Hour+landing) }
	source.set(1, item("pod", "a", 1))
	expect(t, r, "insert pod a 1")

	// One that has what the node should hold needs nothing, but is no delivery either.
	reply(r, "pod", "a", 2)
	source.set(2, item("pod", "a", 2))
	expect(t, r, "update pod a 2")
	landed()
	expect(t, r)

	// It crosses a newer version.
	reply(r, "pod", "a", 2)
	source.set(3, item("pod", "a", 3))
	expect(t, r, "update pod a 3")
	landed()
	expect(t, r, "update pod a 3")
	expect(t, r)
	if _, err := r.Replying(t.Context(), "n", Reply{"pod", "a", 2}); !errors.Is(err, ErrOvertaken) {
		t.Fatalf("an old reply got %v", err)
	}
	check(t, r.Repeat(t.Context(), "n", "pod"))
	expect(t, r, "update pod a 3")

	// It crosses a delete, and the replica that made it dies.
	reply(sole(t, r.store, "test", source), "pod", "a", 3)
	source.set(4)
	expect(t, r, "delete pod a 4")
	age(t, r.store, "n", time.Hour+abandoned)
	expect(t, r, "delete pod a 4")

	// It has something that was never queued, and that this replica hears of only afterwards.
	reply(r, "mirror", "m", 5)
	landed()
	expect(t, r)
	source.set(6)
	expect(t, r, "delete mirror m 6")
	expect(t, r)
}

func TestReplicaThatIsBehindStartsNothing(t *testing.T) {
	source, r := setUp(t)
	source.set(3, item("q", "q", 3))
	expect(t, r, "insert q q 3")
	source.set(1, item("p", "p", 1)) // It was deleted at 2, before anyone sent it.
	expect(t, r)
}

// Replicas that all think they own the node make passes from any point in the source's history.
func TestLaggingReplicasNeverTakeANodeBack(t *testing.T) {
	source, r := setUp(t)
	nodes := 0
	rapid.Check(t, func(t *rapid.T) {
		nodes++
		node := "n" + strconv.Itoa(nodes)
		history, pods, secret := [][]Item{nil}, map[string]Item{}, item("~secret", "s", 0)
		for version := range uint64(rapid.IntRange(1, 8).Draw(t, "changes")) {
			version++
			key := rapid.SampledFrom([]string{"p", "q"}).Draw(t, "key")
			switch change := rapid.SampledFrom([]string{"create", "update", "delete", "rotate"}).Draw(t, "change"); {
			case change == "rotate":
				secret = item("~secret", "s", version)
			case change == "delete":
				delete(pods, key)
			case change == "update" && pods[key].Tag != "":
				pods[key] = item(key, pods[key].Tag, version)
			default:
				pods[key] = item(key, fmt.Sprint("uid", version), version)
			}
			items := slices.Collect(maps.Values(pods))
			if _, uses := pods["p"]; uses {
				items = append(items, secret)
			}
			history = append(history, items)
		}

		holds, highest := map[string]string{}, map[string]int{}
		points := rapid.SliceOfN(rapid.IntRange(0, len(history)-1), 1, 6).Draw(t, "points")
		for _, at := range append(points, len(history)-1) {
			source.set(uint64(at), history[at]...)
			_, err := r.reconcile(t.Context(), node)
			check(t, err)
			for _, line := range take(t, r.store, node) {
				f := strings.Fields(line)
				operation, key, tag := f[0], f[1], f[2]
				version, _ := strconv.Atoi(f[3])
				if version < highest[key] {
					t.Fatalf("%q follows version %d", line, highest[key])
				}
				highest[key] = version
				old, _, _ := strings.Cut(holds[key], " ")
				if (operation == wire.OpInsert) != (old == "") || old != "" && old != tag {
					t.Fatalf("%q while the node holds %q", line, holds[key])
				}
				if holds[key] = tag + " " + f[3]; operation == wire.OpDelete {
					delete(holds, key)
				}
			}
			if (holds["p"] == "") != (holds["~secret"] == "") {
				t.Fatalf("the node holds %v: the secret must come and go with its pod", holds)
			}
		}
		want := map[string]string{}
		for _, it := range history[len(history)-1] {
			want[it.Key] = fmt.Sprint(it.Tag, " ", it.Version)
		}
		if !maps.Equal(holds, want) {
			t.Fatalf("the node holds %v, want %v", holds, want)
		}
	})
}

func TestReplicasShareNodesAndTakeOver(t *testing.T) {
	t.Parallel()
	store, source := newStore(t, mailbox.Quota{}), &picture{}
	for i := range 40 {
		source.nodes = append(source.nodes, "n"+strconv.Itoa(i))
	}
	// A replica that dies: its lease is never renewed.
	check(t, store.Conn().RenewLease(t.Context(), "reconcile-test", "dead", nil, leaseTTL))
	source.set(1, item("pod", "a", 1))
	a, stopA := run(t, store, source)
	b, _ := run(t, store, source)
	for _, node := range source.nodes {
		await(t, store, node, "insert pod a 1")
	}
	eventually(t, func() bool {
		return slices.ContainsFunc(source.nodes, a.Owns) && slices.ContainsFunc(source.nodes, b.Owns) &&
			!slices.ContainsFunc(source.nodes, func(node string) bool { return a.Owns(node) == b.Owns(node) })
	})

	source.set(2)
	stopA() // Nobody has been told of the change.
	for _, node := range source.nodes {
		await(t, store, node, "delete pod a 2")
	}
	source.set(3, item("pod", "b", 3))
	b.Changed("n0")
	await(t, store, "n0", "insert pod b 3")
	_, err := store.Update(t.Context(), "n0", func(tx *mailbox.Tx) error { tx.Refill(); return nil })
	check(t, err)
	await(t, store, "n0", "insert pod b 3")

	// No notice tells of a dropped entry.
	source.set(4, item("pod", "b", 4))
	b.Changed("n0")
	eventually(t, func() bool {
		root, err := store.Update(t.Context(), "n0", func(tx *mailbox.Tx) error { tx.End(tx.Last, mailbox.Dropped); return nil })
		check(t, err)
		return root.Totals.Ended[mailbox.Dropped] > 0
	})
	await(t, store, "n0", "insert pod b 4")
}
