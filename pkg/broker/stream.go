package broker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

var (
	// ErrNotFound means that a subject has no value.
	ErrNotFound = errors.New("not found")
	// ErrConflict means that a subject's value is not the one that a Swap expected. Rarely the write has happened all
	// the same: a deposed leader that does not know it yet can refuse before the real one answers.
	ErrConflict = errors.New("changed meanwhile")
	// ErrMaybeMine is an ErrConflict after an attempt went unanswered: the change may be the Swap's own.
	ErrMaybeMine = fmt.Errorf("%w, possibly by this write", ErrConflict)
	// ErrStoreFull means that there is no room for a write.
	ErrStoreFull = errors.New("store full")
)

// Record is a subject's value.
type Record struct {
	Subject string
	Seq     uint64
	Data    []byte
}

// Stream is one JetStream stream.
type Stream struct {
	Name string
	// Prefix starts each of its subjects, and ends in a dot.
	Prefix string

	conn  *Conn
	gets  getQueue
	usage usage
	acked atomic.Uint64 // the highest sequence that a write of ours has been given
}

func (c *Conn) stream(name, subject string) *Stream {
	return &Stream{conn: c, Name: "FARHUB_" + name, Prefix: "farhub." + subject + "."}
}

// Anchor is a subject that every shard has a value for. A Scan that includes it always learns how far its replica is.
func (s *Stream) Anchor() string { return s.Prefix + "anchor" }

// Put sets a subject's value, and returns once that is durable.
func (s *Stream) Put(ctx context.Context, subject string, data []byte) (uint64, error) {
	return s.Publish(ctx, &nats.Msg{Subject: subject, Data: data})
}

// Swap is Put if the subject's value still has sequence old, where 0 stands for no value.
func (s *Stream) Swap(ctx context.Context, subject string, data []byte, old uint64) (uint64, error) {
	header := nats.Header{jetstream.ExpectedLastSubjSeqHeader: {strconv.FormatUint(old, 10)}}
	seq, err := s.Publish(ctx, &nats.Msg{Subject: subject, Data: data, Header: header})
	if errors.Is(err, ErrStoreFull) && s.conn.Install.Replicas > 1 {
		// It is one server's word, and another may have stored the write.
		err = fmt.Errorf("%w: %s", ErrUnavailable, err.Error())
	}
	return seq, err
}

// Publish stores a message with any headers, and returns its sequence.
func (s *Stream) Publish(ctx context.Context, msg *nats.Msg) (uint64, error) {
	var ack struct {
		Error *jetstream.APIError `json:"error"`
		Seq   uint64              `json:"seq"`
		// Duplicate comes with the sequence of an earlier message.
		Duplicate bool `json:"duplicate"`
	}
	tries, before := 0, s.acked.Load()
	err := s.conn.Retry(ctx, func(ctx context.Context) error {
		tries++
		reply, err := s.conn.NC.RequestMsgWithContext(ctx, msg)
		if err != nil {
			return err
		}
		ack.Error, ack.Seq = nil, 0
		if err := json.Unmarshal(reply.Data, &ack); err != nil || ack.Error == nil && ack.Seq == 0 {
			return fmt.Errorf("%w: the answer to a write is not JetStream's", errAgain)
		}
		if ack.Error == nil {
			return nil
		}
		switch code := ack.Error.ErrorCode; {
		case code == codeWriteInFlight && tries > 1:
			return errAgain // it may be our own earlier attempt, so wait for it to settle
		case code == jetstream.JSErrCodeStreamWrongLastSequence && tries > 1:
			return ErrMaybeMine
		case code == jetstream.JSErrCodeStreamWrongLastSequence, code == codeWriteInFlight:
			return ErrConflict
		case code == codeNoResources, code == codeAccountFull, code == codeStoreFailed && !strings.Contains(ack.Error.Description, "closed"):
			if tries > 1 { // ErrStoreFull would promise that nothing was stored
				return fmt.Errorf("%w: %s", ErrUnavailable, ack.Error.Description)
			}
			return fmt.Errorf("%w: %s", ErrStoreFull, ack.Error.Description)
		}
		return ack.Error
	})
	if err == nil && !ack.Duplicate {
		err = s.noteAck(before, ack.Seq)
	}
	return ack.Seq, err
}

// Update replaces a subject's value with what change makes of it, until no other writer gets in between.
// change is given nil if there is no value, and must be safe to apply to its own result.
func (s *Stream) Update(ctx context.Context, subject string, change func(old []byte) ([]byte, error)) ([]byte, error) {
	var data []byte
	err := s.conn.retry(ctx, RetryBudget, func(ctx context.Context) error {
		old, err := s.Latest(ctx, subject)
		if err != nil && !errors.Is(err, ErrNotFound) {
			return err
		}
		if data, err = change(old.Data); err != nil || string(data) == string(old.Data) {
			return err
		}
		if _, err = s.Swap(ctx, subject, data, old.Seq); errors.Is(err, ErrConflict) {
			return errAgain
		}
		return err
	})
	return data, err
}

// Latest reads from the stream's leader, so it sees every finished write. The subject may have wildcards.
func (s *Stream) Latest(ctx context.Context, subject string) (Record, error) {
	reply, err := s.api(ctx, "MSG.GET", apiRequest{LastFor: subject})
	if apiCode(err) == jetstream.JSErrCodeMessageNotFound {
		return Record{}, ErrNotFound
	}
	return reply.Message, err
}

// Purge removes the messages that match filter and have a sequence below before. Zero means all of them.
func (s *Stream) Purge(ctx context.Context, filter string, before uint64) (purged uint64, err error) {
	reply, err := s.api(ctx, "PURGE", apiRequest{Filter: filter, Seq: before})
	return reply.Purged, err
}

// State is the leader's view of a stream.
type State struct {
	Msgs     uint64 `json:"messages"`
	Bytes    int64  `json:"bytes"`
	FirstSeq uint64 `json:"first_seq"`
	LastSeq  uint64 `json:"last_seq"`
	// FirstTime is when the oldest message was stored.
	FirstTime time.Time `json:"first_ts"`
	// Copies counts the replicas that are up to date.
	Copies int `json:"-"`
	// Subjects counts the messages of each subject that matches the filter.
	Subjects map[string]uint64 `json:"subjects"`
}

// State asks the leader. With an empty filter it lists no subjects.
func (s *Stream) State(ctx context.Context, filter string) (State, error) {
	all := map[string]uint64{}
	for offset := 0; ; {
		reply, err := s.api(ctx, "INFO", apiRequest{SubjectsFilter: filter, Offset: offset})
		if err != nil {
			return State{}, err
		}
		for subject, n := range reply.State.Subjects {
			all[subject] = n
		}
		if offset += len(reply.State.Subjects); offset >= reply.Total || len(reply.State.Subjects) == 0 {
			reply.State.Subjects, reply.State.Copies = all, reply.copies()
			return reply.State, nil
		}
	}
}

type apiRequest struct {
	LastFor        string `json:"last_by_subj,omitempty"`
	NextFor        string `json:"next_by_subj,omitempty"`
	Filter         string `json:"filter,omitempty"`
	Seq            uint64 `json:"seq,omitempty"`
	SubjectsFilter string `json:"subjects_filter,omitempty"`
	Offset         int    `json:"offset,omitempty"`
}

type apiReply struct {
	Error   *jetstream.APIError `json:"error"`
	Message Record              `json:"message"`
	Purged  uint64              `json:"purged"`
	State   State               `json:"state"`
	Total   int                 `json:"total"`
	Cluster *struct {
		Leader   string               `json:"leader"`
		Replicas []jetstream.PeerInfo `json:"replicas"`
	} `json:"cluster"`
}

func (r *apiReply) copies() int {
	n := 1
	if r.Cluster != nil {
		for _, peer := range r.Cluster.Replicas {
			// Under load a healthy follower is often a write or two behind.
			if !peer.Offline && (peer.Current || peer.Active > 0 && peer.Active < 3*time.Second && peer.Lag < 1000) {
				n++
			}
		}
	}
	return n
}

// api calls JetStream by hand: nats.go needs a round trip for a stream handle first, and then reads from any replica.
func (s *Stream) api(ctx context.Context, verb string, req apiRequest) (reply apiReply, err error) {
	data, err := json.Marshal(req)
	if err != nil {
		return reply, err
	}
	err = s.conn.Retry(ctx, func(ctx context.Context) error {
		msg, err := s.conn.NC.RequestWithContext(ctx, "$JS.API.STREAM."+verb+"."+s.Name, data)
		if err != nil {
			return err
		}
		reply = apiReply{}
		switch err := json.Unmarshal(msg.Data, &reply); {
		case err != nil:
			return fmt.Errorf("answer from stream %s: %w", s.Name, err)
		case reply.Error != nil:
			return reply.Error
		case reply.Cluster != nil && reply.Cluster.Leader == "":
			return fmt.Errorf("%w: stream %s has no leader", errAgain, s.Name) // a follower's view may be behind
		}
		return nil
	})
	return reply, err
}
