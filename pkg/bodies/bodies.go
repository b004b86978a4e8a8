// Package bodies stores large bodies apart from whatever refers to them, in chunks that fit a NATS message. A body
// that goes to many nodes is stored once.
//
// Nothing counts references. A collector lists the bodies, waits for Grace, finds what is referred to, and removes the
// rest as it was when listed. That is safe because a writer calls Keep again after storing a reference: either the
// reference was stored within lease of an upload, so the collector's search finds it, or the body is uploaded again,
// after the listing.
package bodies

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/wire"
)

const (
	// Grace is how long a collector waits between listing bodies and searching for references.
	Grace = 30 * time.Second
	lease = 20 * time.Second
	chunk = 512 << 10
)

// ErrMissing means that a body is not where its Ref says.
var ErrMissing = errors.New("the body is missing")

// Ref names a stored body.
type Ref struct {
	ID   string
	Size int
}

// Body is bytes on their way into the store. Share one between sends of the same bytes, and do not change them.
type Body struct {
	data []byte

	mu       sync.Mutex
	id       string
	reserved bool      // there is room for the next upload
	uploaded time.Time // when the last finished upload began
}

// New names data by its hash.
func New(data []byte) *Body { return &Body{data: data} }

// Bytes returns the data, which must not be changed.
func (b *Body) Bytes() []byte { return b.data }

// Ref is valid after a Reserve or a Keep.
func (b *Body) Ref() Ref { return Ref{ID: b.id, Size: len(b.data)} }

// Reserve is the part of Keep that can be refused and writes nothing.
func (b *Body) Reserve(ctx context.Context, c *broker.Conn, at time.Time) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.reserve(ctx, c, at)
}

func (b *Body) reserve(ctx context.Context, c *broker.Conn, at time.Time) error {
	if b.id == "" {
		sum := sha256.Sum256(b.data)
		b.id = hex.EncodeToString(sum[:24])
	}
	if b.reserved || b.kept(at) {
		return nil
	}
	err := c.Bodies.Reserve(ctx, len(b.data))
	b.reserved = err == nil
	return err
}

func (b *Body) kept(at time.Time) bool { return !b.uploaded.IsZero() && at.Sub(b.uploaded) < lease }

// Keep makes sure that a reference stored at or before the given time keeps the body.
func (b *Body) Keep(ctx context.Context, c *broker.Conn, at time.Time) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	began := time.Now()
	if err := b.reserve(ctx, c, at); err != nil || b.kept(at) {
		return err
	}
	err := eachChunk(ctx, len(b.data), func(ctx context.Context, from, to int) error {
		_, err := c.Bodies.Put(ctx, chunkSubject(c, b.id, from), b.data[from:to])
		return err
	})
	if b.reserved = false; err == nil {
		b.uploaded = began
	}
	return err
}

// Load reads a body.
func Load(ctx context.Context, c *broker.Conn, ref Ref) ([]byte, error) {
	return assemble(ctx, ref, func(ctx context.Context, from int) ([]byte, error) {
		record, err := c.Bodies.GetFixed(ctx, chunkSubject(c, ref.ID, from))
		if errors.Is(err, broker.ErrNotFound) {
			err = ErrMissing
		}
		return record.Data, err
	})
}

// assemble makes a body of the chunks that read finds at each offset.
func assemble(ctx context.Context, ref Ref, read func(ctx context.Context, from int) ([]byte, error)) ([]byte, error) {
	if ref.Size < 0 || ref.Size > wire.MaxBody || ref.ID == "" || strings.ContainsAny(ref.ID, ".*> \t\r\n") {
		return nil, ErrMissing
	}
	data := make([]byte, ref.Size)
	return data, eachChunk(ctx, ref.Size, func(ctx context.Context, from, to int) error {
		part, err := read(ctx, from)
		if copy(data[from:to], part); err == nil && len(part) != to-from {
			return ErrMissing
		}
		return err
	})
}

func chunkSubject(c *broker.Conn, id string, from int) string {
	return c.Bodies.Prefix + id + "." + strconv.Itoa(from/chunk)
}

func eachChunk(ctx context.Context, size int, do func(ctx context.Context, from, to int) error) error {
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(4)
	for from := 0; from < size; from += chunk {
		g.Go(func() error { return do(ctx, from, min(from+chunk, size)) })
	}
	return g.Wait()
}

// Listing is the bodies that were stored at one moment.
type Listing struct {
	IDs  map[string]bool
	upTo uint64
}

// List is a collector's first step.
func List(ctx context.Context, c *broker.Conn) (Listing, error) {
	state, err := c.Bodies.State(ctx, c.Bodies.Prefix+"*.*")
	l := Listing{IDs: map[string]bool{}, upTo: state.LastSeq}
	for subject := range state.Subjects {
		id, _, _ := strings.Cut(subject[len(c.Bodies.Prefix):], ".")
		l.IDs[id] = true
	}
	return l, err
}

// Remove deletes the bodies left in l.IDs, except what has been uploaded again since the listing.
func (l Listing) Remove(ctx context.Context, c *broker.Conn) error {
	for id := range l.IDs {
		if _, err := c.Bodies.Purge(ctx, c.Bodies.Prefix+id+".*", l.upTo+1); err != nil {
			return fmt.Errorf("remove an unused body: %w", err)
		}
	}
	return nil
}
