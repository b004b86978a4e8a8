package mailbox

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/wire"
)

const (
	// These bound the commits in flight for a shard. Beyond that changes wait, and so gather into larger commits.
	// A replicated shard syncs those in flight together. With one copy they would only queue inside NATS.
	replicatedWorkers = 128
	singleCopyWorkers = 8

	commitOps   = 1024
	commitBytes = 4 << 20
)

// Store reads and changes nodes' roots. It is safe for concurrent use.
type Store struct {
	conn  *broker.Conn
	quota Quota

	shardWorkers int

	writer  uint64 // this process, in marks
	commits atomic.Uint64
	lanes   []lane // one per shard, so that a shard without a leader holds up no other
	garbage chan garbage
	yields  *nats.Subscription

	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
	purgers sync.WaitGroup
}

type lane struct {
	yields yields

	mu      sync.Mutex
	boxes   map[string]*box // nodes with changes waiting or in flight
	ready   []*box
	workers int
	closed  bool
}

type box struct {
	node string
	ops  []*op
	last *Root // belongs to the worker that has the box
}

// op is one change. apply may run several times; done runs once, after the last.
type op struct {
	ctx   context.Context
	size  int
	hint  *Root
	apply func(*Tx) error
	done  func(error)
	err   error
}

// New returns a Store. Close it before the Conn.
func New(conn *broker.Conn, quota Quota) (*Store, error) {
	s := &Store{
		conn: conn, quota: Quota{cmp.Or(quota.Entries, 100_000), cmp.Or(quota.Bytes, 256<<20)},
		writer: rand.Uint64N(1 << 35), lanes: make([]lane, len(conn.Shards)), garbage: make(chan garbage, 4096),
	}
	if s.shardWorkers = replicatedWorkers; conn.Install.Replicas == 1 {
		s.shardWorkers = singleCopyWorkers
	}
	var err error
	if s.yields, err = conn.NC.Subscribe(broker.YieldSubject, s.onYield); err != nil {
		return nil, err
	}
	s.ctx, s.cancel = context.WithCancel(conn.Context())
	for range 16 {
		s.purgers.Go(s.purge)
	}
	return s, nil
}

// Conn returns the connection that the Store uses.
func (s *Store) Conn() *broker.Conn { return s.conn }

// Close gives the changes in progress two seconds, and then fails them.
func (s *Store) Close() {
	_ = s.yields.Unsubscribe()
	for i := range s.lanes {
		s.lanes[i].mu.Lock()
		s.lanes[i].closed = true
		s.lanes[i].mu.Unlock()
	}
	defer time.AfterFunc(2*time.Second, s.cancel).Stop()
	s.workers.Wait()
	close(s.garbage)
	s.purgers.Wait()
	s.cancel()
}

// Send enqueues an item, and calls done once that is durable or has failed. Items for one node keep the order of the
// calls. done must not block. If ctx ends before the item's turn, it is not sent.
func (s *Store) Send(ctx context.Context, node string, it *Item, done func(Receipt, error)) {
	var receipt Receipt
	s.submit(node, &op{
		ctx: ctx, size: len(it.Envelope.Body),
		apply: func(tx *Tx) (err error) { receipt, err = tx.Put(it); return err },
		done: func(err error) {
			if err != nil {
				receipt = Receipt{}
			}
			done(receipt, err)
		},
	})
}

// Update changes a node atomically, and returns its Root afterwards. change runs again whenever another writer got in
// first, so it must have no other effect, and it must not call the Store. If it fails, nothing changes. If it changes
// nothing, it saw the newest Root. If ctx ends first, the change may still happen.
func (s *Store) Update(ctx context.Context, node string, change func(*Tx) error) (*Root, error) {
	type result struct {
		root *Root
		err  error
	}
	results := make(chan result, 1)
	s.UpdateAsync(ctx, node, nil, change, func(root *Root, err error) { results <- result{root, err} })
	select {
	case r := <-results:
		return r.root, r.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// UpdateAsync is Update in order with Sends, calling done at the end. A recent Root as hint saves a read.
func (s *Store) UpdateAsync(ctx context.Context, node string, hint *Root, change func(*Tx) error, done func(*Root, error)) {
	var last *Tx
	s.submit(node, &op{
		ctx: ctx, hint: hint,
		apply: func(tx *Tx) error { last = tx; return tx.try(change) },
		done: func(err error) {
			if err != nil {
				done(nil, err)
			} else {
				done(last.Root, nil)
			}
		},
	})
}

func (s *Store) submit(node string, o *op) {
	if err := wire.CheckNode(node); err != nil {
		o.done(err)
		return
	}
	l := &s.lanes[s.conn.Place(node).Shard]
	l.mu.Lock()
	if l.closed {
		l.mu.Unlock()
		o.done(nats.ErrConnectionClosed)
		return
	}
	defer l.mu.Unlock()
	b := l.boxes[node]
	if b == nil {
		if b = (&box{node: node}); l.boxes == nil {
			l.boxes = map[string]*box{}
		}
		l.boxes[node], l.ready = b, append(l.ready, b)
		if l.workers < s.shardWorkers {
			l.workers++
			s.workers.Go(func() { s.work(l) })
		}
	}
	b.ops = append(b.ops, o)
}

// work commits nodes in turn, so one with a long line of changes does not starve the rest.
func (s *Store) work(l *lane) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.ready) > 0 {
		b := l.ready[0]
		l.ready[0], l.ready = nil, l.ready[1:]
		n := 0
		for size := 0; n < len(b.ops) && n < commitOps && size < commitBytes; n++ {
			size += b.ops[n].size
		}
		ops := b.ops[:n:n]
		b.ops = b.ops[n:]
		l.mu.Unlock()

		if s.giveWay(l, b.node) {
			b.last = nil
		}
		b.last = s.commit(b.node, b.last, ops)
		clear(ops)

		l.mu.Lock()
		if len(b.ops) == 0 {
			delete(l.boxes, b.node)
			continue
		}
		if len(l.ready) > 0 {
			b.last = nil // by its next turn the node's hub will have written
		}
		l.ready = append(l.ready, b)
	}
	l.workers--
}

// Root reads a node's record from the leader, so it shows every finished change.
func (s *Store) Root(ctx context.Context, node string) (*Root, error) {
	if err := wire.CheckNode(node); err != nil {
		return nil, err
	}
	return s.read(ctx, node, (*broker.Stream).Latest)
}

// RecentRoot is cheaper than Root, and may be a moment old.
func (s *Store) RecentRoot(ctx context.Context, node string) (*Root, error) {
	if err := wire.CheckNode(node); err != nil {
		return nil, err
	}
	return s.read(ctx, node, (*broker.Stream).Get)
}

func (s *Store) read(ctx context.Context, node string, get func(*broker.Stream, context.Context, string) (broker.Record, error)) (*Root, error) {
	place := s.conn.Place(node)
	record, err := get(s.conn.Shards[place.Shard], ctx, place.Queue+broker.LiveRoot)
	if errors.Is(err, broker.ErrNotFound) {
		return &Root{Node: node}, nil
	} else if err != nil {
		return nil, err
	}
	return DecodeRoot(node, record.Seq, record.Data)
}

// View runs look on a node's newest Root, again if the queue moves meanwhile. Changes that it makes are discarded.
func (s *Store) View(ctx context.Context, node string, look func(*Tx) error) error {
	for rev := uint64(0); ; {
		root, err := s.Root(ctx, node)
		if err != nil {
			return err
		}
		if err := look(s.begin(ctx, root)); !errors.Is(err, ErrMoved) {
			return err
		} else if root.Rev == rev {
			return errPageLost
		}
		rev = root.Rev
	}
}

// Page reads one of a node's queue pages, for Root.Entries.
func (s *Store) Page(ctx context.Context, node string, id uint64) ([]byte, error) {
	place := s.conn.Place(node)
	return s.page(ctx, place, pageSubject(queuePrefix(place), id))
}

func (s *Store) page(ctx context.Context, place broker.Place, subject string) ([]byte, error) {
	record, err := s.conn.Shards[place.Shard].GetFixed(ctx, subject)
	if errors.Is(err, broker.ErrNotFound) {
		return nil, ErrMoved
	}
	return record.Data, err
}
