// Package revlog is a key-value store with revisions, kept in one JetStream
// stream: the part of etcd that a Kubernetes API server needs.
//
// Every write is a compare-and-set message on its key's subject, and its
// stream sequence is its revision. Each replica replays the whole stream into
// memory, so all of them, even one just started, agree on every recent
// revision and can list at it or watch from it. Older revisions are purged,
// which leaves one message per key. Copying the messages in order, with their
// headers, to a store of another generation is a complete restore.
package revlog

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/watch"
)

const (
	// originSubject holds the origin record.
	originSubject = "farhub.meta.api.origin"

	// watchQueue is how far a watcher may lag before it has to resume.
	watchQueue = 1 << 15
)

var (
	// ErrConflict means that the key changed since it was read.
	ErrConflict = errors.New("the key has been modified")
	// ErrCompacted means that the revision asked for is no longer kept.
	ErrCompacted = errors.New("the revision has been compacted")
)

// Revision is one value of a key. It never changes.
type Revision struct {
	Key     string
	Rev     uint64
	Value   []byte
	Written time.Time
	// Decoded lets readers share one parsed form of Value.
	Decoded atomic.Value

	deleted bool
	parts   string // the ID of the messages that hold a large Value
	id      string // of its message
}

// Change is one step of the log. Old is nil for a creation and New for a
// deletion.
type Change struct {
	Key      string
	Rev      uint64
	Old, New *Revision
}

// Log is one replica's view of the stream. It is safe for concurrent use.
type Log struct {
	conn   *broker.Conn
	stream *broker.Stream
	base   uint64 // revision minus sequence
	stop   context.CancelFunc
	done   sync.WaitGroup
	size   atomic.Int64 // of the stream, when its leader was last asked

	mu       sync.RWMutex
	state    *state
	changes  *watch.Broadcaster[Change]
	advanced chan struct{} // closed and replaced when state.rev rises
}

// Open reads the stream, which it creates if need be, and then follows and
// compacts it until Close.
func Open(ctx context.Context, conn *broker.Conn) (*Log, error) {
	stream, err := conn.APIStream(ctx)
	if err != nil {
		return nil, err
	}
	base, err := readOrigin(ctx, conn)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", originSubject, err)
	}
	l := &Log{
		conn: conn, stream: stream, base: base,
		changes:  watch.New[Change](watchQueue, watch.EndIfFull),
		advanced: make(chan struct{}),
	}
	feed, err := l.load(ctx)
	if err != nil { // a consumer cannot be made during an election
		feed, err = l.reload(ctx, err)
	}
	if err != nil {
		return nil, fmt.Errorf("read stream %s: %w", stream.Name, err)
	}
	ctx, l.stop = context.WithCancel(context.WithoutCancel(ctx))
	l.done.Go(func() { l.follow(ctx, feed) })
	l.done.Go(func() { l.compactRegularly(ctx) })
	l.done.Go(func() { l.expireRegularly(ctx) })
	return l, nil
}

// origin is where revisions start in one generation of the store. It is the time
// in microseconds, and writes come far slower than that, so every revision from
// before a restore is below it: too old, and never mistaken for a new one.
type origin struct {
	Generation string `json:"generation"`
	Revision   uint64 `json:"revision"`
}

func readOrigin(ctx context.Context, conn *broker.Conn) (uint64, error) {
	var o origin
	_, err := conn.Meta.Update(ctx, originSubject, func(old []byte) ([]byte, error) {
		if o = (origin{}); json.Unmarshal(old, &o) != nil || o.Generation != conn.Install.Generation {
			o = origin{conn.Install.Generation, max(o.Revision+1, uint64(time.Now().UnixMicro()))}
		}
		return json.Marshal(o)
	})
	return o.Revision, err
}

// Close ends the watches and stops following the stream.
func (l *Log) Close() {
	l.stop()
	l.done.Wait()
	l.changes.Shutdown()
}

// Bounds returns the oldest revision that can be read and the newest that this
// replica has seen.
func (l *Log) Bounds() (oldest, newest uint64) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.state.floor, l.state.rev
}

// Size returns the stream's size as of the last minute.
func (l *Log) Size() int64 { return l.size.Load() }

// Limit returns the size at which Reserve refuses.
func (l *Log) Limit() int64 { return l.stream.Limit() }

// Sync waits until this replica has seen every write completed before the call.
func (l *Log) Sync(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, broker.RetryBudget)
	defer cancel()
	end, err := l.end(ctx)
	if err != nil {
		return err
	}
	return l.await(ctx, end)
}

// Get returns the newest value of key that this replica has seen, or nil.
func (l *Log) Get(key string) *Revision {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.state.get(key, l.state.rev)
}

// Span selects one key or, if it ends in a slash and Prefix is set, all below it.
type Span struct {
	Key    string
	Prefix bool
}

// Contains reports whether key is in the span.
func (s Span) Contains(key string) bool {
	return key == s.Key || s.Prefix && strings.HasPrefix(key, s.Key)
}

// Range returns the values in span from key from on, in key order, as they were
// at rev, which this replica must have seen. Zero means the newest revision;
// the one used is returned.
func (l *Log) Range(span Span, from string, rev uint64) ([]*Revision, uint64, error) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if rev == 0 {
		rev = l.state.rev
	}
	if rev < l.state.floor {
		return nil, 0, ErrCompacted
	}
	return l.state.scan(span, from, rev), rev, nil
}

// Watch returns every change after rev, which this replica must have seen. The
// watcher ends if it lags or the replica has to read the stream anew; watching
// again from the last revision received continues without a gap.
func (l *Log) Watch(rev uint64) (*watch.Watcher[Change], error) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if rev < l.state.floor {
		return nil, ErrCompacted
	}
	return l.changes.Watch(l.state.history[l.state.after(rev):]...), nil
}

// end asks the stream's leader for the newest revision.
func (l *Log) end(ctx context.Context) (uint64, error) {
	state, err := l.stream.State(ctx, "")
	if err == nil {
		l.size.Store(state.Bytes)
	}
	return l.base + state.LastSeq, err
}

func (l *Log) await(ctx context.Context, rev uint64) error {
	for {
		l.mu.RLock()
		seen, advanced := l.state.rev, l.advanced
		l.mu.RUnlock()
		if seen >= rev {
			return nil
		}
		select {
		case <-advanced:
		case <-ctx.Done():
			return fmt.Errorf("wait for revision %d at %d: %w", rev, seen, ctx.Err())
		}
	}
}
