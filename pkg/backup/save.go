package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/farhub-io/farhub/pkg/bodies"
	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/mailbox"
)

const (
	// readers bounds the queues that are in memory at once.
	readers = 8
	// apiBudget is under the minute that the API's log leaves between purging a value and purging its deletion, so a
	// reading that ends in time cannot bring an object back.
	apiBudget = 50 * time.Second
)

// Summary says what a backup has.
type Summary struct {
	Manifest
	Nodes, Entries int
}

type saver struct {
	store   *mailbox.Store
	conn    *broker.Conn
	out     *writer
	entries atomic.Int64

	mu     sync.Mutex
	bodies map[string]func() error // each saves its body once
}

// Save writes a backup, while the store stays in use. After an error, what was written fails Verify.
func Save(ctx context.Context, store *mailbox.Store, w io.Writer) (Summary, error) {
	s := &saver{store: store, conn: store.Conn(), bodies: map[string]func() error{}}
	summary := Summary{Manifest: Manifest{Format: Format, Taken: time.Now().UTC(), Install: s.conn.Install}}
	var err error
	if s.out, err = newWriter(w, summary.Manifest); err != nil {
		return summary, err
	}
	// Nodes go first. A ledger that was ahead of its source would refuse what the source sends after a restore, and a
	// token that was behind its nodes would get its uses back.
	if summary.Nodes, err = s.nodes(ctx); err != nil {
		return summary, err
	} else if err := s.api(ctx); err != nil {
		return summary, fmt.Errorf("read the API's objects: %w", err)
	} else if err := s.meta(ctx); err != nil {
		return summary, fmt.Errorf("read the CA and tokens: %w", err)
	}
	summary.Entries = int(s.entries.Load())
	return summary, s.out.zip.Close()
}

func (s *saver) nodes(ctx context.Context) (int, error) {
	roots, err := s.store.Changed(ctx, &mailbox.Cursor{}, nil)
	if err != nil {
		return 0, err
	}
	newest := make(map[string]*mailbox.Root, len(roots))
	for _, root := range roots { // one that changes during the reading comes again, later
		newest[root.Node] = root
	}
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(readers)
	for node, root := range newest {
		g.Go(func() error {
			if err := s.node(ctx, root); err != nil {
				return fmt.Errorf("node %s: %w", node, err)
			}
			return nil
		})
	}
	return len(newest), g.Wait()
}

func (s *saver) node(ctx context.Context, root *mailbox.Root) error {
again:
	for {
		snapshot, err := s.store.Snapshot(ctx, root)
		if err != nil {
			return err
		}
		for seq, ref := range snapshot.Bodies {
			if err := s.body(ctx, ref); err == nil {
				continue
			} else if !errors.Is(err, bodies.ErrMissing) {
				return err
			}
			if root, err = s.store.Root(ctx, root.Node); err != nil {
				return err
			} else if outcome := root.Outcome(seq); outcome != mailbox.Pending && outcome != mailbox.SetAside {
				continue again // the entry has ended since, and its body was collected
			}
			s.conn.Log.Warn("the store has lost the body of an entry, so the backup lacks it too", "node", root.Node, "seq", seq)
		}
		s.entries.Add(int64(snapshot.Entries))
		return s.out.records(snapshot.Records)
	}
}

func (s *saver) body(ctx context.Context, ref bodies.Ref) error {
	s.mu.Lock()
	save := s.bodies[ref.ID]
	if save == nil {
		save = sync.OnceValue(func() error {
			chunks, err := s.conn.Bodies.List(ctx, s.conn.Bodies.Prefix+ref.ID+".*")
			size := 0
			for _, chunk := range chunks {
				size += len(chunk.Data)
			}
			if err != nil {
				return err
			} else if size == ref.Size {
				return s.out.records(chunks)
			}
			s.mu.Lock()
			defer s.mu.Unlock()
			delete(s.bodies, ref.ID) // a later send may store it again
			return bodies.ErrMissing
		})
		s.bodies[ref.ID] = save
	}
	s.mu.Unlock()
	return save()
}

func (s *saver) meta(ctx context.Context) error {
	records, err := s.conn.Meta.List(ctx, s.conn.Meta.Prefix+">")
	if err != nil {
		return err
	}
	return s.out.records(slices.DeleteFunc(records, func(r broker.Record) bool {
		return r.Subject == broker.InstallSubject || s.foreign(line{Subject: r.Subject})
	}))
}

// foreign reports a message that Farhub did not write, and for which a restore would refuse the whole file.
func (s *saver) foreign(l line) bool {
	err := l.check(len(s.conn.Shards))
	if err != nil {
		s.conn.Log.Warn("leaving a foreign message out of the backup", "error", err)
	}
	return err != nil
}

// api copies the log in order. It reads all before it writes any, so that a slow disk does not count against apiBudget.
func (s *saver) api(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, apiBudget)
	defer cancel()
	stream, err := s.conn.APIStream(ctx)
	if err != nil {
		return err
	}
	state, err := stream.State(ctx, "")
	if err != nil || state.Msgs == 0 {
		return err
	}
	consumer, err := s.conn.JS.OrderedConsumer(ctx, stream.Name, jetstream.OrderedConsumerConfig{InactiveThreshold: 10 * time.Second, MaxResetAttempts: 3})
	if err != nil {
		return err
	}
	messages, err := consumer.Messages(jetstream.PullMaxBytes(16<<20), jetstream.PullHeartbeat(time.Second))
	if err != nil {
		return err
	}
	defer messages.Stop()
	var log []line
	// Stopping at LastSeq could miss a key whose value was replaced and purged meanwhile, so catch up.
	for caughtUp := false; !caughtUp; {
		msg, err := messages.Next(jetstream.NextContext(ctx))
		if err != nil {
			return err
		}
		meta, err := msg.Metadata()
		if err != nil {
			return err
		}
		header := msg.Headers()
		maps.DeleteFunc(header, func(name string, _ []string) bool { return !strings.HasPrefix(name, ownHeaders) })
		log = append(log, line{Subject: msg.Subject(), Header: header, Data: msg.Data()})
		caughtUp = meta.NumPending == 0 && meta.Sequence.Stream >= state.LastSeq
	}
	for _, l := range slices.DeleteFunc(log, s.foreign) {
		if err := s.out.line(l); err != nil {
			return err
		}
	}
	return nil
}
