package broker

import (
	"context"
	"errors"
	"sync"
)

// getQueue merges the Gets that arrive while a read is in flight into the next read.
type getQueue struct {
	mu      sync.Mutex
	batches []*getBatch
	running bool
}

type getBatch struct {
	subjects []string
	done     chan struct{}
	found    map[string]Record
	err      error
}

// Get reads one literal subject from any replica, so the answer may be a moment old. Concurrent Gets share a request.
func (s *Stream) Get(ctx context.Context, subject string) (Record, error) {
	q := &s.gets
	q.mu.Lock()
	if n := len(q.batches); n == 0 || len(q.batches[n-1].subjects) == 256 {
		q.batches = append(q.batches, &getBatch{done: make(chan struct{})})
	}
	batch := q.batches[len(q.batches)-1]
	batch.subjects = append(batch.subjects, subject)
	if !q.running {
		q.running = true
		go s.runGets() // ends when the queue is empty, which closing the Conn brings about
	}
	q.mu.Unlock()

	select {
	case <-batch.done:
	case <-ctx.Done():
		return Record{}, context.Cause(ctx)
	}
	record, ok := batch.found[subject]
	if !ok && batch.err == nil {
		return record, ErrNotFound
	}
	return record, batch.err
}

// GetFixed reads a value that never changes. Only the leader can say that it does not exist.
func (s *Stream) GetFixed(ctx context.Context, subject string) (Record, error) {
	record, err := s.Get(ctx, subject)
	if errors.Is(err, ErrNotFound) {
		return s.Latest(ctx, subject)
	}
	return record, err
}

func (s *Stream) runGets() {
	for q := &s.gets; ; {
		q.mu.Lock()
		if len(q.batches) == 0 {
			q.batches, q.running = nil, false
			q.mu.Unlock()
			return
		}
		batch := q.batches[0]
		q.batches[0], q.batches = nil, q.batches[1:]
		q.mu.Unlock()

		var records []Record
		records, _, batch.err = s.Scan(s.conn.ctx, batch.subjects, 0)
		batch.found = make(map[string]Record, len(records))
		for _, r := range records {
			batch.found[r.Subject] = r
		}
		close(batch.done)
	}
}
