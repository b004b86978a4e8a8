package transport

import (
	"errors"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/gorilla/websocket"

	"github.com/farhub-io/farhub/pkg/wire"
)

// closeCode is in the range that RFC 6455 leaves to applications. The reason is in the text.
const closeCode = 4000

// readBuffer is small because TLS has buffered the record already, and every idle connection holds one.
const readBuffer = 256

// frameBuffers is the library's pool of write buffers.
var frameBuffers sync.Pool

type wsConn struct {
	ws       *websocket.Conn
	link     *link
	stock    bool
	server   bool
	patience time.Duration
	writing  sync.Mutex
	wrote    time.Time // under writing
}

func (c *wsConn) extend() { _ = c.link.SetReadDeadline(time.Now().Add(c.patience)) }

func (c *wsConn) Read() (*wire.Envelope, error) {
	c.extend()
	_, r, err := c.ws.NextReader()
	var frame []byte
	if err == nil {
		frame, err = readAll(r, c.extend)
	}
	closed, isClose := errors.AsType[*websocket.CloseError](err)
	switch {
	case err == nil:
		return decode(frame, c.stock)
	case errors.Is(err, websocket.ErrReadLimit):
		return nil, errTooLarge
	case isClose && closed.Code != websocket.CloseAbnormalClosure && (c.server || closed.Code == closeCode):
		return nil, parseClose(closed.Text, c.server)
	}
	return nil, broken(err, wire.ReasonKeepalive)
}

func (c *wsConn) Write(envelopes ...*wire.Envelope) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	head := buffers.Get().(*[]byte)
	defer buffers.Put(head)
	c.wrote = time.Now()
	c.link.cork()
	var err error
	for _, e := range envelopes {
		if err == nil {
			err = c.writeMessage(e.Parts((*head)[:0], c.stock))
		}
	}
	return broken(errors.Join(err, c.link.uncork()), wire.ReasonWriteTimeout)
}

func (c *wsConn) writeMessage(parts [3][]byte) error {
	kind := websocket.BinaryMessage
	if c.stock {
		kind = websocket.TextMessage
	}
	w, err := c.ws.NextWriter(kind)
	if err != nil {
		return err
	}
	for _, part := range parts {
		// In fragments, so that pings can go between them.
		for ; len(part) > 0; part = part[min(len(part), bufferSize):] {
			if _, err := w.Write(part[:min(len(part), bufferSize)]); err != nil {
				return err
			}
		}
	}
	return w.Close()
}

func (c *wsConn) WriteUrgent(e *wire.Envelope) error { return c.Write(e) }

func (c *wsConn) Ping() error {
	if !c.writing.TryLock() {
		return nil // the link is not idle
	}
	defer c.writing.Unlock()
	if time.Since(c.wrote) < c.patience/6 {
		return nil
	}
	return broken(c.ws.WriteControl(websocket.PingMessage, nil, time.Time{}), wire.ReasonWriteTimeout)
}

func (c *wsConn) Close(why *wire.CloseError) {
	defer time.AfterFunc(time.Second, c.link.abort).Stop()
	text := why.Error()
	text = strings.ToValidUTF8(text[:min(len(text), 123)], "") // all that a control frame holds
	_ = c.ws.WriteControl(websocket.CloseMessage, websocket.FormatCloseMessage(closeCode, text), time.Now().Add(time.Second))
	_ = c.link.uncork()
	c.link.abort()
}

// link lies between the WebSocket library and TLS. While corked it gathers frames, so that a burst of them costs one
// TLS record and one system call.
type link struct {
	net.Conn
	raw     net.Conn
	timeout time.Duration

	mu      sync.Mutex
	pending *[]byte // not nil while corked
}

// SetWriteDeadline ignores the library, since writeAll sets its own.
func (*link) SetWriteDeadline(time.Time) error { return nil }

// abort skips TLS's goodbye, which could block.
func (l *link) abort() { _ = l.raw.Close() }

func (l *link) cork() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pending = buffers.Get().(*[]byte)
}

func (l *link) uncork() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.pending == nil {
		return nil
	}
	err := l.flush()
	buffers.Put(l.pending)
	l.pending = nil
	return err
}

func (l *link) flush() error {
	err := writeAll(l.Conn, *l.pending, l.timeout)
	*l.pending = (*l.pending)[:0]
	return err
}

func (l *link) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.pending != nil && len(*l.pending)+len(p) > bufferSize {
		if err := l.flush(); err != nil {
			return 0, err
		}
	}
	if l.pending == nil || len(p) > bufferSize {
		return len(p), writeAll(l.Conn, p, l.timeout)
	}
	*l.pending = append(*l.pending, p...)
	return len(p), nil
}
