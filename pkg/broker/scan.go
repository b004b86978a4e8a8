package broker

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	// ScanLimit is how many subjects the filters of one Scan may match.
	ScanLimit = 1024
	// scanBytes bounds one reply, so that the replies in flight stay under the 64 MiB at which NATS drops a client.
	scanBytes = 2 << 20
	// scanRecords bounds it too, because a replica applies no writes while it builds one.
	scanRecords = 128
)

// ErrTooMany means that a Scan matched over ScanLimit subjects.
var ErrTooMany = errors.New("too many subjects for one read")

// Scan reads, from any replica, the values that match filters and have a sequence above after. The replica had
// applied every write up to the sequence that Scan returns, which is 0 if no subject matched.
func (s *Stream) Scan(ctx context.Context, filters []string, after uint64) (records []Record, upTo uint64, err error) {
	for first := true; ; first = false {
		page, err := s.readPage(ctx, scanRequest{Filters: filters, Seq: after + 1})
		if err != nil {
			return nil, 0, err
		}
		records = append(records, page.records...)
		if first || page.upTo < upTo {
			upTo = page.upTo
		}
		if !page.more || len(page.records) == 0 {
			return records, upTo, nil
		}
		after = records[len(records)-1].Seq
	}
}

// Since reads, in the order written, the values that match filter and have a sequence above after, up to barrier at
// least. Its cost follows the number of writes since, where Scan's follows the number of subjects.
func (s *Stream) Since(ctx context.Context, filter string, after, barrier uint64) (records []Record, err error) {
	for ; ; after = records[len(records)-1].Seq {
		page, err := s.readPage(ctx, scanRequest{NextFor: filter, Seq: after + 1})
		if err != nil {
			return nil, err
		}
		if records = append(records, page.records...); len(page.records) > 0 {
			if !page.more && records[len(records)-1].Seq >= barrier {
				return records, nil
			}
			continue
		}
		// Either the replica is behind, or the last writes do not match.
		reply, err := s.api(ctx, "MSG.GET", apiRequest{NextFor: filter, Seq: after + 1})
		if apiCode(err) == jetstream.JSErrCodeMessageNotFound {
			return records, nil
		} else if err != nil {
			return nil, err
		}
		records = append(records, reply.Message)
	}
}

// List reads every value that matches filter, however many there are.
func (s *Stream) List(ctx context.Context, filter string) ([]Record, error) {
	state, err := s.State(ctx, filter)
	if err != nil {
		return nil, err
	}
	var all []Record
	for subjects := range slices.Chunk(slices.Sorted(maps.Keys(state.Subjects)), ScanLimit) {
		err := s.conn.retry(ctx, RetryBudget, func(ctx context.Context) error {
			records, upTo, err := s.Scan(ctx, subjects, 0)
			if err == nil && upTo < state.LastSeq {
				// Either the replica is behind, or these have all just been removed.
				if _, err = s.Latest(ctx, subjects[0]); err == nil || upTo > 0 {
					return errAgain
				} else if errors.Is(err, ErrNotFound) {
					return nil
				}
			}
			all = append(all, records...)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}

// scanRequest has either Filters or NextFor.
type scanRequest struct {
	Filters  []string `json:"multi_last,omitempty"`
	NextFor  string   `json:"next_by_subj,omitempty"`
	Seq      uint64   `json:"seq"`
	MaxBytes int      `json:"max_bytes"`
	Batch    int      `json:"batch"`
}

func (s *Stream) readPage(ctx context.Context, req scanRequest) (page *scanReply, err error) {
	req.MaxBytes, req.Batch = scanBytes, scanRecords
	request, err := json.Marshal(req)
	if err != nil {
		return nil, err
	}
	// With Filters, the other 404 means that a record could not be loaded.
	none := "No Results"
	if req.NextFor != "" {
		none = "Message Not Found"
	}
	err = s.conn.Retry(ctx, func(ctx context.Context) (err error) {
		page, err = s.ask(ctx, request, none)
		return err
	})
	return page, err
}

func (s *Stream) ask(ctx context.Context, request []byte, none string) (*scanReply, error) {
	inbox, reply := s.conn.replies.expect(none)
	defer s.conn.replies.forget(inbox)
	if err := s.conn.NC.PublishRequest("$JS.API.DIRECT.GET."+s.Name, inbox, request); err != nil {
		return nil, err
	}
	select {
	case err := <-reply.done:
		return reply, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
