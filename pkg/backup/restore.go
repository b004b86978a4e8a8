package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/mailbox"
)

const (
	// fence is how long a replica that is still running takes to find its store empty and stop.
	fence = 8 * time.Second
	// writers bounds the writes in flight, which a stream syncs together.
	writers = 32
)

// ErrInUse means that the NATS to restore into has a store.
var ErrInUse = errors.New("this NATS holds a store already")

// Options say how to restore.
type Options struct {
	// Replace deletes the store that is there.
	Replace bool
	// Replicas is the number of copies. Zero means 3 on a cluster and 1 on a single server.
	Replicas int
	// Alone promises that nothing else is connected to this NATS, which saves waiting for old replicas to stop.
	Alone bool
}

// Restore makes a store from a backup, with the same install ID and a new generation. conn is from broker.Dial.
//
// Nothing is touched unless the whole file is good. The install record is written last, so no replica uses a store
// that is half restored, and a Restore that failed can be run again.
func Restore(ctx context.Context, conn *broker.Conn, file io.ReadSeeker, opts Options) (summary Summary, err error) {
	limit := conn.NC.MaxPayload()
	summary.Manifest, err = read(file, func(l line) error {
		if size := l.msg().Size() - len(l.Subject); int64(size) > limit {
			return fmt.Errorf("the backup has a message of %d bytes, and this NATS takes %d: raise its max_payload", size, limit)
		}
		return nil
	})
	if err != nil {
		return summary, err
	} else if _, err := file.Seek(0, io.SeekStart); err != nil {
		return summary, err
	}
	if err := vacate(ctx, conn, opts); err != nil {
		return summary, err
	} else if err := conn.CreateStreams(ctx, summary.Install, opts.Replicas); err != nil {
		return summary, err
	} else if err := fill(ctx, conn, file); err != nil {
		return summary, err
	} else if err := reopen(ctx, conn, &summary); err != nil {
		return summary, err
	}
	err = conn.CommitInstall(ctx)
	if errors.Is(err, broker.ErrConflict) {
		return summary, fmt.Errorf("%w: a hub made a new one during the restore; stop the hubs, and restore again", ErrInUse)
	}
	return summary, err
}

// vacate leaves no stream of Farhub's, and no replica that would write what it remembers into the new ones.
func vacate(ctx context.Context, conn *broker.Conn, opts Options) error {
	switch _, err := conn.Meta.Latest(ctx, broker.InstallSubject); {
	case err == nil && !opts.Replace:
		return ErrInUse
	case err == nil:
		if _, err := conn.Meta.Purge(ctx, broker.InstallSubject, 0); err != nil {
			return err
		}
	case !errors.Is(err, broker.ErrNotFound) && !errors.Is(err, jetstream.ErrStreamNotFound):
		return err
	}
	if !opts.Alone {
		if conn.Log.Info("giving replicas of the old store time to stop", "wait", fence); !broker.Sleep(ctx, fence) {
			return context.Cause(ctx)
		}
		if _, err := conn.Meta.Latest(ctx, broker.InstallSubject); err == nil {
			return fmt.Errorf("%w: a hub has just made a new one; stop the hubs, and restore again", ErrInUse)
		}
	}
	var names []string
	err := conn.Retry(ctx, func(ctx context.Context) error {
		list := conn.JS.StreamNames(ctx)
		names = nil
		for name := range list.Name() {
			if strings.HasPrefix(name, "FARHUB_") {
				names = append(names, name)
			}
		}
		return list.Err()
	})
	if err != nil {
		return fmt.Errorf("list the streams: %w", err)
	}
	for _, name := range names {
		err := conn.Retry(ctx, func(ctx context.Context) error { return conn.JS.DeleteStream(ctx, name) })
		if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
			return fmt.Errorf("delete stream %s: %w", name, err)
		}
	}
	return nil
}

func fill(ctx context.Context, conn *broker.Conn, file io.Reader) error {
	api, err := conn.APIStream(ctx)
	if err != nil {
		return err
	}
	streams := append([]*broker.Stream{api, conn.Meta, conn.Bodies}, conn.Shards...)
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(writers)
	n := 0
	_, err = read(file, func(l line) error {
		i := slices.IndexFunc(streams, func(s *broker.Stream) bool { return strings.HasPrefix(l.Subject, s.Prefix) })
		if i < 0 {
			return fmt.Errorf("%w: no stream has subject %.80q", ErrDamaged, l.Subject)
		}
		msg := l.msg()
		if streams[i] != api {
			g.Go(func() error { _, err := streams[i].Publish(ctx, msg); return err })
			return ctx.Err()
		}
		// The API's log is the one place where order counts, and where a retried write would be stored twice.
		if n++; msg.Header == nil {
			msg.Header = nats.Header{}
		}
		msg.Header.Set(jetstream.MsgIDHeader, "restore-"+strconv.Itoa(n))
		_, err := api.Publish(ctx, msg)
		return err
	})
	if failed := g.Wait(); failed != nil {
		return failed
	}
	return err
}

// reopen marks every node as restored.
func reopen(ctx context.Context, conn *broker.Conn, summary *Summary) error {
	store, err := mailbox.New(conn, mailbox.Quota{})
	if err != nil {
		return err
	}
	defer store.Close()
	census := store.Census()
	if _, err := census.Refresh(ctx); err != nil {
		return err
	}
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(writers * len(conn.Shards))
	for name, node := range census.Nodes {
		summary.Nodes++
		summary.Entries += node.Backlog.Pending + node.Backlog.SetAside
		g.Go(func() error {
			if _, err := store.Update(ctx, name, (*mailbox.Tx).Restored); err != nil {
				return fmt.Errorf("node %s: %w", name, err)
			}
			return nil
		})
	}
	return g.Wait()
}
