package reconcile

import (
	"context"
	"hash/crc32"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/farhub-io/farhub/pkg/broker"
)

const (
	beat = time.Second
	// leaseTTL and one beat is how long a dead replica's nodes wait.
	leaseTTL = 5 * time.Second
)

// replicas shares nodes among those that run one source, by rendezvous hashing over their leases. Two may briefly
// both own a node, or neither; the ledger makes the first harmless, and the next beat ends both.
type replicas struct {
	conn     *broker.Conn
	role, id string
	view     atomic.Pointer[view]
}

type view struct {
	ids    []string
	hashes []uint64
	until  time.Time // when our own lease may have ended
}

// renew keeps our lease and reads the others. It reports whether nodes may have come to us.
func (r *replicas) renew(ctx context.Context) (changed bool, err error) {
	start := time.Now()
	ctx, cancel := context.WithTimeout(ctx, leaseTTL)
	defer cancel()
	if err := r.conn.RenewLease(ctx, r.role, r.id, nil, leaseTTL); err != nil {
		return false, err
	}
	live, err := r.conn.Leases(ctx, r.role)
	if err != nil {
		return false, err
	}
	live[r.id] = nil
	next := &view{ids: slices.Sorted(maps.Keys(live)), until: start.Add(leaseTTL)}
	old := r.view.Load()
	if old != nil && time.Now().After(old.until) {
		next.ids = nil // We were paused or cut off. Own nothing for a beat, while the source catches up.
	}
	for _, id := range next.ids {
		next.hashes = append(next.hashes, hash(id))
	}
	r.view.Store(next)
	return old == nil || !slices.Equal(old.ids, next.ids), nil
}

func (r *replicas) owns(node string) bool {
	v := r.view.Load()
	if v == nil || time.Now().After(v.until) {
		return false
	}
	var best uint64
	var owner string
	h := hash(node)
	for i, id := range v.ids {
		// A multiply and shift mixes the two, which a CRC, being linear, does not.
		score := (v.hashes[i]<<32 | h) * 0x9e3779b97f4a7c15
		if score = (score ^ score>>32) * 0xbf58476d1ce4e5b9; score >= best {
			best, owner = score, id
		}
	}
	return owner == r.id
}

func hash(s string) uint64 { return uint64(crc32.ChecksumIEEE([]byte(s))) }

// leave hands our nodes over at once.
func (r *replicas) leave(ctx context.Context) {
	r.view.Store(nil)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), beat)
	defer cancel()
	_ = r.conn.DropLease(ctx, r.role, r.id) // It expires anyway.
}
