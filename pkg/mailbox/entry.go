package mailbox

import (
	"fmt"
	"time"

	"github.com/farhub-io/farhub/pkg/bodies"
	"github.com/farhub-io/farhub/pkg/internal/binenc"
	"github.com/farhub-io/farhub/pkg/wire"
)

// Entry is a stored state or message.
type Entry struct {
	// Envelope has Meta filled in. Its Body is nil if Shared is set.
	Envelope wire.Envelope
	Shared   bodies.Ref
	Accepted time.Time
	// Expires is zero for never.
	Expires time.Time
	Aside   bool
}

// Size is the length of the body.
func (e *Entry) Size() int { return len(e.Envelope.Body) + e.Shared.Size }

// slot is an entry as the queue handles it: what is needed to count, expire and page it, and the rest unread.
type slot struct {
	seq               uint64
	accepted, expires time.Time
	shared            int // the size of a body stored apart
	aside             bool
	data              []byte
}

// weight is what the slot counts for in the node's quota.
func (s slot) weight() int { return len(s.data) + s.shared }

func (s slot) encode(w *binenc.Writer) {
	w.Uint(s.seq)
	w.Time(s.accepted)
	w.Time(s.expires)
	w.Int(s.shared)
	w.Bool(s.aside)
	w.Bytes(s.data)
}

func decodeSlot(r *binenc.Reader) slot {
	return slot{seq: r.Uint(), accepted: r.Time(), expires: r.Time(), shared: r.Int(), aside: r.Bool(), data: r.Bytes()}
}

// packEntry makes a slot's data. If bodyID is set, it stands in for the body.
func packEntry(e *wire.Envelope, bodyID string) []byte {
	body := e.Body
	if bodyID != "" {
		body = nil
	}
	w := make(binenc.Writer, 0, 96+len(e.Route.Resource)+len(e.Meta.Key)+len(body))
	for _, field := range [...]string{
		e.Header.ID, e.Header.ResourceVersion, e.Meta.Key,
		e.Route.Source, e.Route.Group, e.Route.Operation, e.Route.Resource, bodyID,
	} {
		w.Text(field)
	}
	w.Uint(uint64(e.Header.Timestamp))
	w.Bytes(body)
	return w
}

func (s slot) entry() (*Entry, error) {
	r := binenc.NewReader(s.data)
	e := &Entry{Accepted: s.accepted, Expires: s.expires, Aside: s.aside}
	env := &e.Envelope
	env.Header.ID, env.Header.ResourceVersion = r.Text(), r.Text()
	env.Meta = wire.Meta{Kind: wire.KindMessage, Seq: s.seq, Key: r.Text()}
	if env.Meta.Key != "" {
		env.Meta.Kind = wire.KindState
	}
	env.Route = wire.Route{Source: r.Text(), Group: r.Text(), Operation: r.Text(), Resource: r.Text()}
	e.Shared = bodies.Ref{ID: r.Text(), Size: s.shared}
	env.Header.Timestamp, env.Body = int64(r.Uint()), r.Bytes()
	if r.Err() != nil {
		return nil, fmt.Errorf("entry %d: %w", s.seq, r.Err())
	}
	return e, nil
}
