package revlog

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/watch"
)

// feed is the stream's messages in order.
type feed struct {
	jetstream.MessagesContext
}

func (f feed) next(ctx context.Context) (jetstream.Msg, *jetstream.MsgMetadata, error) {
	msg, err := f.Next(jetstream.NextContext(ctx))
	if err != nil {
		return nil, nil, err
	}
	meta, err := msg.Metadata()
	return msg, meta, err
}

// load replaces the state by reading the stream from its start, and returns the
// feed of what follows.
func (l *Log) load(ctx context.Context) (feed, error) {
	for {
		before, err := l.lastWrite(ctx, floorKey)
		if err != nil {
			return feed{}, err
		}
		s, f, err := l.replay(ctx)
		if err != nil {
			return feed{}, err
		}
		after, err := l.lastWrite(ctx, floorKey)
		if err == nil && after == before {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.changes.Shutdown()
			l.state, l.changes = s, watch.New[Change](watchQueue, watch.EndIfFull)
			l.announce()
			return f, nil
		}
		// A compaction meanwhile may have purged a deletion ahead of us.
		f.Stop()
		if err != nil {
			return feed{}, err
		}
	}
}

func (l *Log) replay(ctx context.Context) (*state, feed, error) {
	end, err := l.end(ctx)
	if err != nil {
		return nil, feed{}, err
	}
	// A reset heeds no context, so without a limit Close would wait for ever for a store that is gone.
	consumer, err := l.conn.JS.OrderedConsumer(ctx, l.stream.Name, jetstream.OrderedConsumerConfig{InactiveThreshold: 30 * time.Second, MaxResetAttempts: 2})
	if err != nil {
		return nil, feed{}, err
	}
	// The heartbeat bounds how long the loss of the consumer's server goes unnoticed.
	messages, err := consumer.Messages(jetstream.PullMaxBytes(16<<20), jetstream.PullHeartbeat(time.Second))
	if err != nil {
		return nil, feed{}, err
	}
	s, f := newState(l.base), feed{messages}
	for s.rev < end {
		msg, meta, err := f.next(ctx)
		if err != nil {
			f.Stop()
			return nil, feed{}, err
		}
		l.apply(s, msg, meta)
	}
	return s, f, nil
}

// follow keeps the state current until ctx ends.
func (l *Log) follow(ctx context.Context, f feed) {
	for {
		err := l.tail(ctx, f)
		f.Stop()
		if f, err = l.reload(ctx, err); err != nil {
			return
		}
	}
}

// reload follows a failure. It tries load until that works, or ctx or the connection ends.
func (l *Log) reload(ctx context.Context, err error) (f feed, _ error) {
	for err != nil && ctx.Err() == nil && l.conn.Context().Err() == nil {
		if l.conn.Log.Warn("reading the API store anew", "error", err); broker.Sleep(ctx, time.Second) {
			f, err = l.load(ctx)
		}
	}
	return f, err
}

func (l *Log) tail(ctx context.Context, f feed) error {
	for {
		msg, meta, err := f.next(ctx)
		if err != nil {
			return err
		}
		if _, rev := l.Bounds(); l.base+meta.Sequence.Stream != rev+1 {
			return fmt.Errorf("%w: fell behind at %d", ErrCompacted, rev)
		}
		l.mu.Lock()
		if change := l.apply(l.state, msg, meta); change != nil {
			err = l.changes.Send(ctx, *change)
		}
		l.announce()
		l.mu.Unlock()
		if err != nil {
			return err
		}
	}
}

func (l *Log) apply(s *state, msg jetstream.Msg, meta *jetstream.MsgMetadata) *Change {
	change, err := s.apply(l.base+meta.Sequence.Stream, meta.Timestamp, msg.Subject(), msg.Headers(), msg.Data())
	if err != nil {
		l.conn.Log.Warn("ignoring a message in the API store", "sequence", meta.Sequence.Stream, "error", err)
	}
	return change
}

func (l *Log) announce() {
	close(l.advanced)
	l.advanced = make(chan struct{})
}

// lastWrite asks the stream's leader for the sequence of the last message on
// the key's subject, which is 0 if there is none.
func (l *Log) lastWrite(ctx context.Context, key string) (uint64, error) {
	record, err := l.stream.Latest(ctx, keySubject(key))
	if errors.Is(err, broker.ErrNotFound) {
		return 0, nil
	}
	return record.Seq, err
}
