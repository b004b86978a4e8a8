package bodies

import (
	"context"
	"crypto/rand"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/wire"
)

const (
	// InlineLimit is the largest body that goes in the NATS message itself.
	InlineLimit = 896 << 10

	headerID   = "Farhub-Body"
	headerSize = "Farhub-Body-Size"
)

// pack makes a NATS message of an envelope. A large body is left out, and given an ID that nothing else shares.
func pack(subject string, e *wire.Envelope) (msg *nats.Msg, id string) {
	msg = &nats.Msg{Subject: subject, Header: nats.Header{}}
	if len(e.Body) <= InlineLimit {
		msg.Data = e.AppendNative(make([]byte, 0, 320+len(e.Body)))
		return msg, ""
	}
	id, head := rand.Text(), *e
	head.Body = nil
	msg.Data = head.AppendNative(nil)
	msg.Header.Set(headerID, id)
	msg.Header.Set(headerSize, strconv.Itoa(len(e.Body)))
	return msg, id
}

// Pack makes a message to store of an envelope of any size. A large body is stored apart, and is returned.
func Pack(ctx context.Context, c *broker.Conn, subject string, e *wire.Envelope) (*nats.Msg, *Body, error) {
	msg, id := pack(subject, e)
	if id == "" {
		return msg, nil, nil
	}
	body := &Body{data: e.Body, id: id}
	return msg, body, body.Keep(ctx, c, time.Now())
}

// RefOf names the body of a packed message. Its ID is empty if the body is inline.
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
