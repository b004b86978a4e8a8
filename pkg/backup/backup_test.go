package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"

	"github.com/nats-io/nats.go"
	"go.uber.org/goleak"

	"github.com/farhub-io/farhub/pkg/bodies"
	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/broker/brokertest"
	"github.com/farhub-io/farhub/pkg/mailbox"
	"github.com/farhub-io/farhub/pkg/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func open(t testing.TB, url string) *mailbox.Store {
	store := must(mailbox.New(brokertest.Open(t, url), mailbox.Quota{}))
	t.Cleanup(store.Close)
	return store
}

func save(t testing.TB, store *mailbox.Store) []byte {
	var file bytes.Buffer
	if _, err := Save(t.Context(), store, &file); err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

func restore(t testing.TB, url string, file []byte, replace bool) error {
	conn := must(broker.Dial(broker.Config{URL: url}))
	defer conn.Close()
	_, err := Restore(t.Context(), conn, bytes.NewReader(file), Options{Replace: replace, Alone: true})
	return err
}

// bodyOf makes every tenth body large enough to be stored apart.
func bodyOf(seq uint64) []byte {
	if seq%10 == 0 {
		return bytes.Repeat(fmt.Append(nil, seq, ","), mailbox.SharedBytes/2)
	}
	return bytes.Repeat(fmt.Append(nil, seq, ","), 200)
}

func put(tx *mailbox.Tx, key, owner string) error {
	e := &wire.Envelope{Route: wire.Route{Operation: wire.OpUpdate, Resource: "r"}, Meta: wire.Meta{Key: key}, Body: bodyOf(tx.Last + 1)}
	_, err := tx.Put(&mailbox.Item{Envelope: e, Owner: owner})
	return err
}

// Each step adds 20 entries under new keys and ends the oldest, so queue and ledger pages keep being reclaimed, and at
// any one moment the queue is exactly the last 200 entries and the ledger has a key for each entry ever sent.
func TestNodesAreWholeWhileWritersRun(t *testing.T) {
	const kept = 200
	step := func(tx *mailbox.Tx) error {
		for range 20 {
			if err := put(tx, fmt.Sprint("key-", tx.Last+1), ""); err != nil {
				return err
			} else if tx.Last > kept {
				tx.End(tx.Last-kept, mailbox.Acked)
			}
		}
		return nil
	}
	url, nodes := brokertest.Server(t), []string{"a", "b.example", "c"}
	writing, reading := open(t, url), open(t, url)
	var stop atomic.Bool
	var warm, done sync.WaitGroup
	for _, node := range nodes {
		warm.Add(1)
		done.Go(func() {
			for i := 0; i <= 12 || !stop.Load(); i++ {
				if _, err := writing.Update(context.Background(), node, step); err != nil {
					t.Error(err)
				}
				if i == 12 {
					warm.Done()
				}
			}
		})
	}
	warm.Wait()
	var files [][]byte
	for range 3 {
		files = append(files, save(t, reading))
	}
	stop.Store(true)
	done.Wait()

	for _, file := range files {
		url := brokertest.Server(t)
		if err := restore(t, url, file, false); err != nil {
			t.Fatal(err)
		}
		store := open(t, url)
		for _, node := range nodes {
			err := store.View(t.Context(), node, func(tx *mailbox.Tx) error {
				if keys := len(must(tx.Ledger())); uint64(keys) != tx.Last || tx.Last < kept {
					t.Errorf("node %s has %d keys after %d entries", node, keys, tx.Last)
				}
				next := tx.Last - kept + 1
				err := tx.Each(0, func(e *mailbox.Entry) bool {
					body := e.Envelope.Body
					if e.Shared.ID != "" {
						body = must(bodies.Load(t.Context(), store.Conn(), e.Shared))
					}
					ok := bytes.Equal(body, bodyOf(next))
					next++
					return ok
				})
				if next != tx.Last+1 {
					t.Errorf("the queue of node %s goes wrong at entry %d of %d", node, next-1, tx.Last)
				}
				return err
			})
			if err != nil {
				t.Error(err)
			}
		}
	}
}

func TestRestoreTrustsNoOldPosition(t *testing.T) {
	old := open(t, brokertest.Server(t))
	before := must(old.Update(t.Context(), "a", func(tx *mailbox.Tx) error {
		tx.Claim(mailbox.Session{Hub: "gone"})
		return errors.Join(put(tx, "direct", ""), put(tx, "owned", "source"), put(tx, "", ""))
	}))
	url := brokertest.Server(t)
	if err := restore(t, url, save(t, old), false); err != nil {
		t.Fatal(err)
	}
	store := open(t, url)
	if was, is := old.Conn().Install, store.Conn().Install; is.ID != was.ID || is.Generation == was.Generation {
		t.Errorf("install %+v was restored as %+v", was, is)
	}
	root := must(store.Root(t.Context(), "a"))
	if root.Session.Open || root.Fill <= before.Fill {
		t.Errorf("session %+v, fill %d", root.Session, root.Fill)
	}
	for i, want := range []mailbox.Outcome{mailbox.Pending, mailbox.Superseded, mailbox.Pending} {
		if got := root.Outcome(uint64(i + 1)); got != want {
			t.Errorf("entry %d is %s, not %s", i+1, got, want)
		}
	}
}

func fileOf(m Manifest, lines ...line) []byte {
	var file bytes.Buffer
	w := must(newWriter(&file, m))
	for _, l := range lines {
		_ = w.line(l)
	}
	_ = w.zip.Close()
	return file.Bytes()
}

// zipped is a whole file with any text after its manifest.
func zipped(m Manifest, text string) []byte {
	var file bytes.Buffer
	w := must(newWriter(&file, m))
	must(w.zip.Write([]byte(text)))
	must(0, w.zip.Close())
	return file.Bytes()
}

func TestForeignMessagesDoNotSpoilABackup(t *testing.T) {
	store := open(t, brokertest.Server(t))
	must(store.Conn().APIStream(t.Context()))
	for _, subject := range []string{"farhub.meta.a*", "farhub.api.é", "farhub.meta.kept"} {
		must(store.Conn().JS.Publish(t.Context(), subject, nil))
	}
	var subjects []string
	_, err := read(iotest.OneByteReader(bytes.NewReader(save(t, store))), func(l line) error {
		subjects = append(subjects, l.Subject)
		return nil
	})
	if err != nil || !slices.Equal(subjects, []string{"farhub.meta.kept"}) {
		t.Errorf("the backup has %q, %v", subjects, err)
	}
}

func TestARefusedRestoreChangesNothing(t *testing.T) {
	url := brokertest.Server(t)
	store := open(t, url)
	good := save(t, store)
	must(store.Update(t.Context(), "later", func(tx *mailbox.Tx) error { return put(tx, "", "") }))
	manifest := must(Verify(bytes.NewReader(good)))
	newer, escaped, flipped := manifest, manifest, bytes.Clone(good)
	newer.Format++
	escaped.Install.ID = "\x1b[2J"
	ca := func(size int, header nats.Header) []byte {
		return fileOf(manifest, line{Subject: "farhub.meta.ca", Header: header, Data: make([]byte, size)})
	}
	flipped[len(flipped)-6] ^= 1

	if err := restore(t, url, good, false); !errors.Is(err, ErrInUse) {
		t.Errorf("without Replace: %v", err)
	}
	for want, file := range map[string][]byte{
		"backup: EOF":    nil,
		"invalid header": []byte("some other file"),
		"unexpected EOF": good[:len(good)-1],
		"checksum":       flipped,
		"format 2":       fileOf(newer),
		"subject":        fileOf(manifest, line{Subject: "$JS.API.STREAM.DELETE.OTHER"}),
		"meta.install":   fileOf(manifest, line{Subject: broker.InstallSubject}),
		"no install":     fileOf(escaped),
		"no shard 1024":  fileOf(manifest, line{Subject: "farhub.shard.1024.anchor"}),
		"shard.01":       fileOf(manifest, line{Subject: "farhub.shard.01.anchor"}),
		`meta.\x00`:      fileOf(manifest, line{Subject: "farhub.meta.\x00"}),
		"meta.xxx":       fileOf(manifest, line{Subject: "farhub.meta." + strings.Repeat("x", 5000)}),
		"Nats-Rollup":    ca(0, nats.Header{"Nats-Rollup": {"all"}}),
		"Farhub-Name":    ca(0, nats.Header{"Farhub-Name: x\r\nNats-Rollup": {"all"}}),
		"Farhub-Value":   ca(0, nats.Header{"Farhub-Value": {"x\r\nNats-Rollup: all"}}),
		"max_payload":    ca(int(store.Conn().NC.MaxPayload())+1, nil),
		"2 has over":     zipped(manifest, strings.Repeat(" ", maxLine+1)),
		"max depth":      zipped(manifest, strings.Repeat("[", 100_000)),
		"line 2: unexp":  zipped(manifest, `{"subject":"farhub.me`),
	} {
		if err := restore(t, url, file, true); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if must(store.Root(t.Context(), "later")).Last != 1 {
		t.Error("a refused restore changed the store")
	}

	if err := restore(t, url, good, true); err != nil {
		t.Fatal(err)
	} else if must(open(t, url).Root(t.Context(), "later")).Last != 0 {
		t.Error("Replace kept a node of the old store")
	}
}

func FuzzVerify(f *testing.F) {
	in := broker.Install{Layout: broker.Layout, ID: "id", Shards: 1, MaxBytes: 1}
	f.Add(fileOf(Manifest{Format: Format, Install: in}, line{Subject: "farhub.meta.ca", Data: []byte("x")}))
	f.Fuzz(func(t *testing.T, file []byte) {
		if _, err := Verify(bytes.NewReader(file)); err != nil {
			return
		} else if _, err := Verify(bytes.NewReader(file[:len(file)-1])); err == nil {
			t.Error("a backup that was cut short passes")
		}
	})
}

// FuzzLines gets past gzip's checksum, which stops nearly all that FuzzVerify makes.
func FuzzLines(f *testing.F) {
	f.Add(`{"subject":"farhub.shard.0.anchor","data":"eA=="}` + "\r\n" + `{"subject":"farhub.api.key.x","header":{"Farhub-Format":["1"]}}`)
	f.Add(`{"subject":"farhub.shard.1.anchor"}`)
	m := Manifest{Format: Format, Install: broker.Install{Layout: broker.Layout, ID: "id", Shards: 1, MaxBytes: 1}}
	streams := []string{"farhub.meta.", "farhub.body.", "farhub.api.", "farhub.shard.0."}
	f.Fuzz(func(t *testing.T, text string) {
		_, err := read(bytes.NewReader(zipped(m, text)), func(l line) error {
			if !slices.ContainsFunc(streams, func(prefix string) bool { return strings.HasPrefix(l.Subject, prefix) }) ||
				strings.ContainsAny(l.Subject, " \t\r\n*>") {
				t.Errorf("a restore would publish to %q", l.Subject)
			}
			return nil
		})
		if err != nil && !errors.Is(err, ErrDamaged) {
			t.Error(err)
		}
	})
}
