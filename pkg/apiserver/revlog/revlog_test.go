package revlog_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"
	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/farhub-io/farhub/pkg/apiserver/revlog"
	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/broker/brokertest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func connect(t *testing.T) *broker.Conn { return brokertest.Open(t, brokertest.Server(t)) }

func open(t *testing.T, conn *broker.Conn) *revlog.Log {
	l := must(revlog.Open(t.Context(), conn))
	t.Cleanup(l.Close)
	return l
}

// compactAll runs the rounds that it takes to purge everything old.
func compactAll(t *testing.T, l *revlog.Log) {
	for range 3 {
		_, newest := l.Bounds()
		if err := l.Compact(t.Context(), newest); err != nil {
			t.Fatal(err)
		}
	}
}

// Whatever has been written and compacted, a replica that starts now gives the
// same past as one that saw it happen, or says that it is gone.
func TestNewReplicaAgreesOnThePast(t *testing.T) {
	ctx, conn := t.Context(), connect(t)
	writer, run := open(t, conn), 0
	rapid.Check(t, func(t *rapid.T) {
		run++
		span := revlog.Span{Key: fmt.Sprintf("/%d/", run), Prefix: true}
		_, floor := writer.Bounds()
		now, past := map[string]string{}, map[uint64]map[string]string{}
		for i := range rapid.IntRange(1, 12).Draw(t, "steps") {
			key := span.Key + rapid.SampledFrom([]string{"a", "b.*", "c >\n"}).Draw(t, "key")
			switch old, step := writer.Get(key), rapid.IntRange(0, 2).Draw(t, "step"); {
			case step == 0 && old != nil:
				must(writer.Delete(ctx, old))
				delete(now, key)
			case step == 1:
				_, newest := writer.Bounds()
				floor = rapid.Uint64Range(floor, newest).Draw(t, "floor")
				must(0, writer.Compact(ctx, floor))
			default:
				now[key] = strconv.Itoa(i)
				must(writer.Put(ctx, key, old, []byte(now[key]), 0))
			}
			_, newest := writer.Bounds()
			past[newest] = maps.Clone(now)
		}
		replica := must(revlog.Open(ctx, conn))
		defer replica.Close()
		for rev, want := range past {
			found, _, err := replica.Range(span, "", rev)
			if rev < floor && errors.Is(err, revlog.ErrCompacted) {
				continue
			}
			got := map[string]string{}
			for _, r := range found {
				got[r.Key] = string(r.Value)
			}
			if err != nil || !maps.Equal(got, want) {
				t.Fatalf("at %d (floor %d): got %v, %v; want %v", rev, floor, got, err, want)
			}
		}
	})
}

func TestRacingReplicasLoseNoWrite(t *testing.T) {
	const each = 50
	ctx, conn := t.Context(), connect(t)
	replicas := []*revlog.Log{open(t, conn), open(t, conn), open(t, conn)}
	_, start := replicas[0].Bounds()
	var wg sync.WaitGroup
	for _, l := range replicas {
		wg.Go(func() {
			for done := 0; done < each; {
				old, value := l.Get("/n"), []byte{1}
				if old != nil {
					value[0] += old.Value[0]
				}
				if _, err := l.Put(ctx, "/n", old, value, 0); err == nil {
					done++
				} else if !errors.Is(err, revlog.ErrConflict) {
					t.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()
	changes := must(open(t, conn).Watch(start))
	defer changes.Stop()
	for want := range byte(each * len(replicas)) {
		if got := must(changes.Next(ctx)).New.Value[0]; got != want+1 {
			t.Fatalf("change %d has the value %d", want+1, got)
		}
	}
}

func TestCompactionLeavesOnlyLiveValues(t *testing.T) {
	ctx, conn := t.Context(), connect(t)
	l := open(t, conn)
	large := bytes.Repeat([]byte("0123456789"), 300_000)
	for _, key := range []string{"/kept", "/kept", "/gone"} {
		must(l.Put(ctx, key, l.Get(key), large, 0))
	}
	if _, err := l.Put(ctx, "/kept", nil, large, 0); !errors.Is(err, revlog.ErrConflict) {
		t.Fatalf("a second creation gave %v", err)
	}
	must(l.Delete(ctx, l.Get("/gone")))
	compactAll(t, l)

	if stored := must(must(conn.APIStream(ctx)).State(ctx, "")).Bytes; stored > int64(len(large))+4096 {
		t.Errorf("%d bytes are stored for one value of %d", stored, len(large))
	}
	replica := open(t, conn)
	if !bytes.Equal(replica.Get("/kept").Value, large) || replica.Get("/gone") != nil {
		t.Error("a new replica has other values")
	}
	must(replica.Put(ctx, "/gone", nil, nil, 0))
}

func TestStrayMessagesChangeNothing(t *testing.T) {
	ctx, conn := t.Context(), connect(t)
	l := open(t, conn)
	must(l.Put(ctx, "/k", nil, []byte("ours"), 0))
	const subject = "farhub.api.key.L2s"
	for _, stray := range []*nats.Msg{
		{Subject: subject, Data: []byte("theirs")},
		{Subject: subject, Header: nats.Header{"Farhub-Format": {"1"}, "Farhub-Parts": {"missing.2"}}},
		{Subject: "farhub.api.what.else", Header: nats.Header{"Farhub-Format": {"1"}}},
	} {
		must(conn.JS.PublishMsg(ctx, stray))
	}
	must(0, l.Sync(ctx))
	if got := string(l.Get("/k").Value); got != "ours" {
		t.Fatalf("the value became %q", got)
	}
	must(l.Put(ctx, "/k", l.Get("/k"), []byte("still ours"), 0))
}

func TestRestoreMakesOldRevisionsTooOld(t *testing.T) {
	ctx, conn, restored := t.Context(), connect(t), connect(t)
	l := open(t, conn)
	for i := range 5 {
		must(l.Put(ctx, "/k", l.Get("/k"), []byte{byte(i)}, 0))
	}
	compactAll(t, l)
	_, before := l.Bounds()

	copyStream(ctx, conn, restored, "FARHUB_API")
	origin := must(conn.Meta.Latest(ctx, "farhub.meta.api.origin"))
	must(restored.Meta.Put(ctx, origin.Subject, origin.Data))

	after := open(t, restored)
	if r := after.Get("/k"); r.Value[0] != 4 || r.Rev <= before {
		t.Errorf("restored %v at %d; want [4] after %d", r.Value, r.Rev, before)
	}
	if _, err := after.Watch(before); !errors.Is(err, revlog.ErrCompacted) {
		t.Errorf("a watch from before the restore gave %v", err)
	}
}

func copyStream(ctx context.Context, from, to *broker.Conn, name string) {
	source, target := must(from.JS.Stream(ctx, name)), must(to.APIStream(ctx))
	for seq := range source.CachedInfo().State.LastSeq {
		if msg, err := source.GetMsg(ctx, seq+1); err == nil {
			maps.DeleteFunc(msg.Header, func(key string, _ []string) bool { return strings.HasPrefix(key, "Nats-") })
			must(target.Publish(ctx, &nats.Msg{Subject: msg.Subject, Header: msg.Header, Data: msg.Data}))
		}
	}
}

func TestAFalseRefusalIsNoConflict(t *testing.T) {
	conn := connect(t)
	l := open(t, conn)
	brokertest.DeposedLeader(t, conn, "farhub.api.>")
	for i := range 50 {
		if _, err := l.Put(t.Context(), "k", l.Get("k"), []byte(strconv.Itoa(i)), 0); err != nil {
			t.Fatalf("write %d: %v", i, err)
		}
	}
}
