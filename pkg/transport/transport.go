// Package transport carries envelopes between a hub and an edge, over WebSocket or QUIC, with mutual TLS.
//
// A server decides on a connection before it is established, so a refused edge is told why and is never read from.
// Reads and writes time out when they stop making progress, not after a fixed time, so a large body can cross a slow
// link.
package transport

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/farhub-io/farhub/pkg/wire"
)

// The transports' names.
const (
	WebSocket = "websocket"
	QUIC      = "quic"
)

const (
	// HandshakeTimeout bounds each step of connecting.
	HandshakeTimeout = 15 * time.Second
	// progressStep is how many bytes must move within one timeout.
	progressStep = 16 << 10
	bufferSize   = 64 << 10
)

// Conn is an established connection. Its errors are *wire.CloseError, and each ends it.
type Conn interface {
	// Read returns the next envelope. Only one goroutine may call it.
	Read() (*wire.Envelope, error)
	// Write sends envelopes in order, after those of earlier calls.
	Write(...*wire.Envelope) error
	// WriteUrgent sends an envelope in no particular order. Over QUIC nothing else holds it up; over WebSocket, only
	// what is being written.
	WriteUrgent(*wire.Envelope) error
	// Ping keeps an idle link alive through proxies.
	Ping() error
	// Close tells the peer why, if it can within a second, and fails the other calls.
	Close(*wire.CloseError)
}

// Peer is an edge that wants to connect.
type Peer struct {
	wire.Hello
	// Cert has been verified against the CA, but not against Hello.Node.
	Cert      *x509.Certificate
	Addr      string
	Transport string
}

// Server is what the listeners of both transports need.
type Server struct {
	// TLS must require and verify a client certificate.
	TLS *tls.Config
	// Handshakes paces new connections.
	Handshakes *rate.Limiter
	// OverPace hears of each QUIC connection that is refused for that. A WebSocket waits instead.
	OverPace func()
	Welcome  wire.Welcome
	// WriteTimeout is how long a write may make no progress. The limit for reads is in Welcome.
	WriteTimeout time.Duration
	// Admit refuses a peer with a *wire.CloseError. Otherwise start is called once, with the connection or with nil if
	// it could not be established, and must not block.
	Admit func(context.Context, Peer) (start func(Conn), err error)
}

// Dial connects to a hub at wss://host:port, quic://host:port, or host:port for WebSocket.
func Dial(ctx context.Context, address string, config *tls.Config, hello wire.Hello) (Conn, wire.Welcome, error) {
	u, err := ParseAddress(address)
	if err != nil {
		return nil, wire.Welcome{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, HandshakeTimeout)
	defer cancel()
	if u.Scheme == QUIC {
		return dialQUIC(ctx, u.Host, config, hello)
	}
	return dialWebSocket(ctx, u.Host, config, hello)
}

// ParseAddress checks a hub's address, and fills in the scheme and the default port.
func ParseAddress(address string) (*url.URL, error) {
	if !strings.Contains(address, "://") {
		address = "wss://" + address
	}
	u, err := url.Parse(address)
	if err != nil || u.Hostname() == "" || u.Scheme != "wss" && u.Scheme != QUIC {
		return nil, fmt.Errorf("%w hub address %q: write host:port, wss://host:port or quic://host:port", wire.ErrInvalid, address)
	}
	if u.Port() == "" {
		u.Host = net.JoinHostPort(u.Hostname(), map[string]string{"wss": "10000", QUIC: "10001"}[u.Scheme])
	}
	return u, nil
}

func patience(w wire.Welcome) time.Duration { return time.Duration(w.KeepaliveMS) * time.Millisecond }

// AsClose gives any error a reason: its own if it has one, and otherwise fallback.
func AsClose(err error, fallback wire.Reason) *wire.CloseError {
	if closed, ok := errors.AsType[*wire.CloseError](err); ok {
		return closed
	}
	return &wire.CloseError{Reason: fallback, Detail: err.Error()}
}

// broken explains an I/O error.
func broken(err error, onTimeout wire.Reason) error {
	if err == nil {
		return nil
	} else if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
		return &wire.CloseError{Reason: onTimeout}
	}
	return AsClose(err, wire.ReasonLinkLost)
}

// parseClose reads what a peer sent as CloseError.Error(). A hub takes no reason from an edge.
func parseClose(text string, fromEdge bool) *wire.CloseError {
	if fromEdge {
		return &wire.CloseError{Reason: wire.ReasonClosed}
	}
	reason, detail, _ := strings.Cut(strings.TrimSpace(text), ": ")
	return &wire.CloseError{Reason: wire.Reason(reason), Detail: detail}
}

var errTooLarge = &wire.CloseError{Reason: wire.ReasonBadFrame, Detail: fmt.Sprintf("a frame may have %d bytes", wire.MaxFrame)}

func decode(frame []byte, stock bool) (e *wire.Envelope, err error) {
	if stock {
		e, err = wire.Decode(frame)
	} else {
		e, err = wire.DecodeNative(frame)
	}
	if err != nil {
		return nil, &wire.CloseError{Reason: wire.ReasonBadFrame, Detail: err.Error()}
	}
	return e, nil
}

// buffers are held only during a read or a write, so an idle connection has none.
var buffers = sync.Pool{New: func() any { return new(make([]byte, 0, bufferSize)) }}

// readAll reads r to its end, calling progress at each step. Memory grows with what has arrived, not with what the
// peer claims is coming.
func readAll(r io.Reader, progress func()) ([]byte, error) {
	pooled := buffers.Get().(*[]byte)
	defer buffers.Put(pooled)
	data := (*pooled)[:0]
	for next := progressStep; ; {
		if len(data) == cap(data) {
			data = slices.Grow(data, min(3*len(data), wire.MaxFrame+1-len(data)))
		}
		n, err := r.Read(data[len(data):cap(data)])
		switch data = data[:len(data)+n]; {
		case len(data) > wire.MaxFrame:
			return nil, errTooLarge
		case errors.Is(err, io.EOF) && cap(data) == cap(*pooled):
			return slices.Clone(data), nil
		case errors.Is(err, io.EOF):
			return data, nil
		case err != nil:
			return nil, err
		case len(data) >= next:
			next = len(data) + progressStep
			progress()
		}
	}
}

// deadlineWriter is a socket or a stream.
type deadlineWriter interface {
	io.Writer
	SetWriteDeadline(time.Time) error
}

// writeAll writes in steps, each with a fresh deadline.
func writeAll(w deadlineWriter, data []byte, timeout time.Duration) error {
	for step := range slices.Chunk(data, bufferSize) {
		_ = w.SetWriteDeadline(time.Now().Add(timeout)) // on a closed connection the write fails too
		if _, err := w.Write(step); err != nil {
			return err
		}
	}
	return nil
}
