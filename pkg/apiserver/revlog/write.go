package revlog

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/farhub-io/farhub/pkg/broker"
)

// partSize keeps a message under NATS's default payload limit.
const partSize = 512 << 10

// Reserve returns broker.ErrStoreFull unless n more bytes fit in the stream's
// share of the store. Put itself refuses nothing, since it takes writes to make room.
func (l *Log) Reserve(ctx context.Context, n int) error { return l.stream.Reserve(ctx, n) }

// Put sets key to value, if old is still its value (nil for none), and returns
// the new revision. Otherwise it returns ErrConflict. Either way this replica
// has by then seen the write that won. With a ttl, the key is deleted that long
// afterwards unless it has been written again.
func (l *Log) Put(ctx context.Context, key string, old *Revision, value []byte, ttl time.Duration) (uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, broker.RetryBudget)
	defer cancel()
	msg := newMsg(keySubject(key), value)
	if ttl > 0 {
		msg.Header.Set(ttlHeader, ttl.String())
	}
	if len(value) > partSize {
		id, count := rand.Text(), 0
		for part := range slices.Chunk(value, partSize) {
			if _, err := l.publish(ctx, newMsg(fmt.Sprintf("%s%s.%d", partSubjects, id, count), part)); err != nil {
				return 0, err
			}
			count++
		}
		msg.Data = nil
		msg.Header.Set(partsHeader, id+"."+strconv.Itoa(count))
	}
	return l.swap(ctx, key, old, msg)
}

// Delete removes old's key on the same terms as Put.
func (l *Log) Delete(ctx context.Context, old *Revision) (uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, broker.RetryBudget)
	defer cancel()
	msg := newMsg(keySubject(old.Key), nil)
	msg.Header.Set(deletedHeader, "true")
	return l.swap(ctx, old.Key, old, msg)
}

// newMsg gives the message an ID, so that a repeat does not write twice.
func newMsg(subject string, data []byte) *nats.Msg {
	header := nats.Header{formatHeader: {format}, jetstream.MsgIDHeader: {rand.Text()}}
	return &nats.Msg{Subject: subject, Data: data, Header: header}
}

func (l *Log) swap(ctx context.Context, key string, old *Revision, msg *nats.Msg) (uint64, error) {
	var expect uint64
	if old != nil {
		expect = old.Rev - l.base
	}
	for {
		msg.Header.Set(jetstream.ExpectedLastSubjSeqHeader, strconv.FormatUint(expect, 10))
		rev, err := l.publish(ctx, msg)
		if err == nil {
			return rev, l.await(ctx, rev)
		}
		if !errors.Is(err, broker.ErrConflict) {
			return 0, err
		}
		// The subject's last message may be a tombstone or a stray, neither of
		// which changes the value.
		if expect, err = l.lastWrite(ctx, key); err != nil {
			return 0, err
		}
		if err := l.await(ctx, l.base+expect); err != nil {
			return 0, err
		}
		if rev := l.writtenAs(key, msg.Header.Get(jetstream.MsgIDHeader)); rev != 0 {
			return rev, nil
		} else if !Same(l.Get(key), old) {
			return 0, ErrConflict
		}
	}
}

// writtenAs returns the revision that a message made, or 0. A conflict does not
// rule that out: it may answer a repeat, or come from a deposed leader.
func (l *Log) writtenAs(key, id string) uint64 {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if v, ok := l.state.keys.Get(&versions{key: key}); ok {
		for _, r := range slices.Backward(v.list) {
			if r.id == id {
				return r.Rev
			}
		}
	}
	return 0
}

// Same reports whether a and b, either of which may be nil, are one revision.
func Same(a, b *Revision) bool {
	return a == b || a != nil && b != nil && a.Rev == b.Rev
}

func (l *Log) publish(ctx context.Context, msg *nats.Msg) (rev uint64, err error) {
	seq, err := l.stream.Publish(ctx, msg)
	return l.base + seq, err
}
