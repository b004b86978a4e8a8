// Package events stores what edges report, until every subscriber group has read it or Retention has passed.
//
// Each node has a quota, and a node at its quota, or a full store, is refused: nothing stored is dropped to make room.
package events

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/farhub-io/farhub/pkg/bodies"
	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/wire"
)

// Retention is how long an unread event is kept, and how long a group that nobody reads from goes on holding events.
const Retention = 24 * time.Hour

// ErrQuota means that a node has too many unread events.
var ErrQuota = errors.New("event quota reached")

// class limits a node's events of one size, since NATS can count messages per subject but not bytes.
type class struct {
	token string
	quota uint64
}

const sharedClass = "xl"

func classOf(size int) class {
	switch {
	case size <= 8<<10:
		return class{"s", broker.EventQuota}
	case size <= 128<<10:
		return class{"m", 1024}
	case size <= bodies.InlineLimit:
		return class{"l", 128}
	default:
		return class{sharedClass, 16}
	}
}

// Store keeps an event from node, and returns once it is durable. An ID that the node repeats within two minutes is
// stored once. Call it for one event of a node at a time.
func Store(ctx context.Context, c *broker.Conn, node string, e *wire.Envelope) error {
	class := classOf(len(e.Body))
	subject := c.Events.Prefix + broker.Token(node) + "." + class.token
	full := func() error {
		return fmt.Errorf("%w: node %s has %d unread events of this size", ErrQuota, node, class.quota)
	}
	if class.quota < broker.EventQuota {
		if state, err := c.Events.State(ctx, subject); err != nil {
			return err
		} else if state.Subjects[subject] >= class.quota {
			return full()
		}
	}
	if err := c.Events.Reserve(ctx, min(len(e.Body), bodies.InlineLimit)+256); err != nil {
		return err
	}
	msg, body, err := bodies.Pack(ctx, c, subject, e)
	if err != nil {
		return err
	}
	if e.Header.ID != "" {
		msg.Header.Set(jetstream.MsgIDHeader, fmt.Sprintf("%s/%q", node, e.Header.ID))
	}
	_, err = c.Events.Publish(ctx, msg)
	if errors.Is(err, broker.ErrStoreFull) && strings.Contains(err.Error(), "per subject") {
		return full()
	} else if err != nil || body == nil {
		return err
	}
	return body.Keep(ctx, c, time.Now())
}

// Trim removes the events that every group has read, and those older than retention. It returns how many of the
// latter there were: each was unread by some group, or there is no group.
func Trim(ctx context.Context, c *broker.Conn, retention time.Duration) (expired uint64, err error) {
	state, err := c.Events.State(ctx, "")
	if err != nil || state.Msgs == 0 {
		return 0, err
	}
	read, err := readByAll(ctx, c)
	if err == nil && read >= state.FirstSeq {
		_, err = c.Events.Purge(ctx, "", read+1)
	}
	cutoff := time.Now().Add(-retention)
	if err != nil || state.FirstTime.After(cutoff) {
		return 0, err
	}
	keep, err := firstAfter(ctx, c, cutoff, state.LastSeq)
	if err != nil {
		return 0, err
	}
	return c.Events.Purge(ctx, "", keep)
}

// readByAll returns the sequence up to which every group has read, or 0 if there is no group.
func readByAll(ctx context.Context, c *broker.Conn) (read uint64, err error) {
	stream, err := c.JS.Stream(ctx, c.Events.Name)
	if err != nil {
		return 0, err
	}
	groups, seen := stream.ListConsumers(ctx), 0
	for group := range groups.Info() {
		if seen++; seen == 1 || group.AckFloor.Stream < read {
			read = group.AckFloor.Stream
		}
	}
	if seen < stream.CachedInfo().State.Consumers {
		return 0, groups.Err() // a group that has no leader just now is left out of the list
	}
	return read, groups.Err()
}

// firstAfter finds the first event stored at or after t, given a sequence that the stream is known to have reached.
func firstAfter(ctx context.Context, c *broker.Conn, t time.Time, last uint64) (uint64, error) {
	request, err := json.Marshal(map[string]any{"start_time": t, "next_by_subj": c.Events.Prefix + ">"})
	if err != nil {
		return 0, err
	}
	var reply struct {
		Message broker.Record       `json:"message"`
		Error   *jetstream.APIError `json:"error"`
	}
	msg, err := c.NC.RequestWithContext(ctx, "$JS.API.STREAM.MSG.GET."+c.Events.Name, request)
	if err == nil {
		err = json.Unmarshal(msg.Data, &reply)
	}
	switch {
	case err != nil:
		return 0, err
	case reply.Error == nil:
		return max(reply.Message.Seq, 1), nil
	case reply.Error.ErrorCode == jetstream.JSErrCodeMessageNotFound:
		return last + 1, nil
	}
	return 0, reply.Error
}

// Spare removes from ids the bodies that some event refers to.
func Spare(ctx context.Context, c *broker.Conn, ids map[string]bool) error {
	state, err := c.Events.State(ctx, c.Events.Prefix+"*."+sharedClass)
	if err != nil || len(state.Subjects) == 0 {
		return err
	}
	reader, err := c.JS.OrderedConsumer(ctx, c.Events.Name, jetstream.OrderedConsumerConfig{
		FilterSubjects: []string{c.Events.Prefix + "*." + sharedClass}, HeadersOnly: true, InactiveThreshold: 5 * time.Second, MaxResetAttempts: 2,
	})
	if err != nil {
		return err
	}
	for left := reader.CachedInfo().NumPending; left > 0; {
		msg, err := reader.Next(jetstream.FetchMaxWait(5 * time.Second))
		if err != nil {
			return err
		}
		meta, err := msg.Metadata()
		if err != nil {
			return err
		}
		delete(ids, bodies.RefOf(msg.Headers()).ID)
		left = meta.NumPending
	}
	return nil
}
