package transport

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/farhub-io/farhub/pkg/wire"
)

// quicConn has one stream, opened by the edge, for the handshake and what is ordered. Each urgent envelope has a
// one-way stream to itself. A frame is its length in four bytes, big-endian, and then the envelope.
type quicConn struct {
	conn         *quic.Conn
	ordered      *quic.Stream
	server       bool
	patience     time.Duration
	writeTimeout time.Duration

	frames  chan []byte
	failed  chan error // holds the first
	writing sync.Mutex
	// One large urgent frame moves at a time each way, which bounds memory and leaves flow control to the small ones.
	largeOut, largeIn sync.Mutex
}

// start runs the readers, which end with the connection.
func (c *quicConn) start() *quicConn {
	c.frames, c.failed = make(chan []byte), make(chan error, 1)
	go func() {
		for c.pass(c.readFrame(c.ordered, nil)) {
		}
	}()
	go func() {
		for {
			stream, err := c.conn.AcceptUniStream(context.Background())
			if err != nil {
				c.pass(nil, err)
				return
			}
			go func() {
				_ = stream.SetReadDeadline(time.Now().Add(c.patience))
				c.pass(c.readFrame(stream, &c.largeIn))
				// Only now does the stream stop counting against the limit.
				if _, err := stream.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
					stream.CancelRead(0)
				}
			}()
		}
	}()
	return c
}

func (c *quicConn) pass(frame []byte, err error) bool {
	if err != nil {
		select {
		case c.failed <- err:
		default:
		}
		return false
	}
	select {
	case c.frames <- frame:
		return true
	case <-c.conn.Context().Done():
		return false
	}
}

type deadlineReader interface {
	io.Reader
	SetReadDeadline(time.Time) error
}

func (c *quicConn) readFrame(r deadlineReader, large *sync.Mutex) ([]byte, error) {
	var prefix [4]byte
	if _, err := io.ReadFull(r, prefix[:]); errors.Is(err, io.EOF) && large == nil {
		return nil, &wire.CloseError{Reason: wire.ReasonClosed}
	} else if err != nil {
		return nil, err
	}
	size := int64(binary.BigEndian.Uint32(prefix[:]))
	if size > wire.MaxFrame {
		return nil, errTooLarge
	} else if size > bufferSize && large != nil {
		large.Lock()
		defer large.Unlock()
	}
	extend := func() { _ = r.SetReadDeadline(time.Now().Add(c.patience)) }
	extend()
	frame, err := readAll(io.LimitReader(r, size), extend)
	if err == nil && int64(len(frame)) < size {
		err = &wire.CloseError{Reason: wire.ReasonBadFrame, Detail: "a frame is cut short"}
	}
	if large == nil {
		_ = r.SetReadDeadline(time.Time{}) // between frames, QUIC's own idle timeout applies
	}
	return frame, err
}

func (c *quicConn) Read() (*wire.Envelope, error) {
	select {
	case frame := <-c.frames:
		return decode(frame, false)
	case err := <-c.failed:
		return nil, c.explain(err, wire.ReasonKeepalive)
	}
}

func (c *quicConn) explain(err error, onTimeout wire.Reason) error {
	if closed, ok := errors.AsType[*quic.ApplicationError](err); ok {
		return parseClose(closed.ErrorMessage, c.server)
	}
	// The peer's silence also ends a write that is waiting, and is no fault of what was being written.
	if _, silent := errors.AsType[*quic.IdleTimeoutError](err); silent {
		onTimeout = wire.ReasonKeepalive
	}
	return broken(err, onTimeout)
}

func (c *quicConn) Write(envelopes ...*wire.Envelope) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	return c.explain(c.writeFrames(c.ordered, envelopes), wire.ReasonWriteTimeout)
}

func (c *quicConn) WriteUrgent(e *wire.Envelope) error {
	// By the frame's size, as the reader goes: streams that wait for it unread would use up the flow control.
	if len(e.Parts(nil, false)[0])+len(e.Body) > bufferSize {
		c.largeOut.Lock()
		defer c.largeOut.Unlock()
	}
	ctx, cancel := context.WithTimeout(context.Background(), c.writeTimeout)
	defer cancel()
	stream, err := c.conn.OpenUniStreamSync(ctx)
	if err == nil {
		err = c.writeFrames(stream, []*wire.Envelope{e})
		_ = stream.Close() // it fails only if the peer has cancelled a stream that it has finished with
	}
	return c.explain(err, wire.ReasonWriteTimeout)
}

func (c *quicConn) writeFrames(w deadlineWriter, envelopes []*wire.Envelope) error {
	pooled := buffers.Get().(*[]byte)
	defer buffers.Put(pooled)
	out := (*pooled)[:0]
	for _, e := range envelopes {
		start := len(out)
		out = e.Parts(append(out, 0, 0, 0, 0), false)[0]
		binary.BigEndian.PutUint32(out[start:], uint32(len(out)-start-4+len(e.Body)))
		if len(out)+len(e.Body) <= bufferSize/2 {
			out = append(out, e.Body...)
			continue
		}
		if err := writeAll(w, out, c.writeTimeout); err != nil {
			return err
		} else if err := writeAll(w, e.Body, c.writeTimeout); err != nil {
			return err
		}
		out = out[:0]
	}
	return writeAll(w, out, c.writeTimeout)
}

// Ping has nothing to do: QUIC sends its own.
func (*quicConn) Ping() error { return nil }

func (c *quicConn) Close(why *wire.CloseError) {
	if !c.server && c.frames != nil && c.writing.TryLock() {
		// A close discards what is unsent, so the edge ends its stream, and lets the hub close once it has the last acks.
		_ = c.ordered.Close()
		c.writing.Unlock()
		select {
		case <-c.conn.Context().Done():
		case <-time.After(time.Second):
		}
	}
	text := why.Error()
	_ = c.conn.CloseWithError(closeCode, text[:min(len(text), 512)])
}
