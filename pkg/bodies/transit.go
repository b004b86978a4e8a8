package bodies

import (
	"context"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/wire"
)

const (
	// InlineLimit is the largest body that Pack puts in the NATS message itself.
	InlineLimit = 896 << 10

	headerID   = "Farhub-Body"
	headerSize = "Farhub-Body-Size"
)

// Pack makes a NATS message of an envelope of any size. A large body goes through the store, and is returned.
func Pack(ctx context.Context, c *broker.Conn, subject string, e *wire.Envelope) (*nats.Msg, *Body, error) {
	msg := &nats.Msg{Subject: subject, Header: nats.Header{}}
	if len(e.Body) <= InlineLimit {
		msg.Data = e.AppendNative(make([]byte, 0, 320+len(e.Body)))
		return msg, nil, nil
	}
	body, head := Private(e.Body), *e
	head.Body = nil
	msg.Data = head.AppendNative(nil)
	msg.Header.Set(headerID, body.id)
	msg.Header.Set(headerSize, strconv.Itoa(len(e.Body)))
	return msg, body, body.Keep(ctx, c, time.Now())
}

// RefOf returns the stored body of a packed message. Its ID is empty if the body is inline.
func RefOf(header nats.Header) Ref {
	size, _ := strconv.Atoi(header.Get(headerSize))
	return Ref{ID: header.Get(headerID), Size: size}
}

// Unpack undoes Pack.
func Unpack(ctx context.Context, c *broker.Conn, header nats.Header, data []byte) (*wire.Envelope, error) {
	e, err := wire.DecodeNative(data)
	if ref := RefOf(header); err == nil && ref.ID != "" {
		e.Body, err = Load(ctx, c, ref)
	}
	return e, err
}

// Take is Unpack for a message with one reader. It removes the stored body, which a collector would otherwise do later.
func Take(ctx context.Context, c *broker.Conn, msg *nats.Msg) (*wire.Envelope, error) {
	e, err := Unpack(ctx, c, msg.Header, msg.Data)
	// A hash is longer than a private ID, so a foreign message cannot have a shared body removed.
	if id := RefOf(msg.Header).ID; err == nil && id != "" && len(id) < 48 {
		_, _ = c.Bodies.Purge(ctx, c.Bodies.Prefix+id+".*", 0)
	}
	return e, err
}
