package transport

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/farhub-io/farhub/pkg/wire"
)

const (
	// ALPN names Farhub's protocol on QUIC.
	ALPN = "farhub/1"
	// MaxStreams is how many one-way streams a peer may have open.
	MaxStreams  = 64
	maxGreeting = 4 << 10
)

// QUICListener is a UDP socket that serves QUIC.
type QUICListener struct{ transport *quic.Transport }

// NewQUICListener takes the socket over. Replicas that share resetKey can tell an edge at once that its hub is gone.
func NewQUICListener(socket net.PacketConn, resetKey [32]byte) *QUICListener {
	return &QUICListener{&quic.Transport{Conn: socket, StatelessResetKey: (*quic.StatelessResetKey)(&resetKey)}}
}

// Close ends every connection, and closes the socket.
func (l *QUICListener) Close() {
	_ = l.transport.Close()
	_ = l.transport.Conn.Close()
}

// ServeQUIC admits connections until ctx ends. Those that it has started stay open.
func (s *Server) ServeQUIC(ctx context.Context, l *QUICListener) error {
	// Over the pace, a stranger must first prove its address, so that forged packets cannot use the pace up; then it
	// is refused, and tries again.
	l.transport.VerifySourceAddress = func(net.Addr) bool { return s.Handshakes.Tokens() < float64(s.Handshakes.Burst())/2 }
	config := &quic.Config{
		MaxIdleTimeout: patience(s.Welcome), HandshakeIdleTimeout: HandshakeTimeout / 2,
		MaxIncomingStreams: 1, MaxIncomingUniStreams: MaxStreams,
	}
	l.transport.ConnContext = func(ctx context.Context, _ *quic.ClientInfo) (context.Context, error) {
		if !s.Handshakes.Allow() {
			s.OverPace()
			return nil, errors.New("over the handshake rate")
		}
		return ctx, nil
	}
	listener, err := l.transport.Listen(s.TLS, config)
	if err != nil {
		return err
	}
	var greetings sync.WaitGroup
	defer func() { _ = listener.Close(); greetings.Wait() }()
	for {
		conn, err := listener.Accept(ctx)
		if ctx.Err() != nil {
			if err == nil {
				_ = conn.CloseWithError(closeCode, string(wire.ReasonDrain))
			}
			return nil
		} else if err != nil {
			return err
		}
		greetings.Go(func() {
			c := &quicConn{conn: conn, server: true, patience: patience(s.Welcome), writeTimeout: s.WriteTimeout}
			if err := s.greet(ctx, c); err != nil {
				c.Close(AsClose(err, wire.ReasonBadFrame))
			}
		})
	}
}

func (s *Server) greet(ctx context.Context, c *quicConn) (err error) {
	ctx, cancel := context.WithTimeout(ctx, HandshakeTimeout)
	defer cancel()
	peer := Peer{Cert: c.conn.ConnectionState().TLS.PeerCertificates[0], Addr: c.conn.RemoteAddr().String(), Transport: QUIC}
	if c.ordered, err = c.conn.AcceptStream(ctx); err != nil {
		return err
	} else if err := c.readGreeting(ctx, &peer.Hello); err != nil {
		return err
	} else if peer.Protocol == 0 {
		peer.Protocol = -1 // stock edges speak only WebSocket
	}
	start, err := s.Admit(ctx, peer)
	if err != nil {
		return AsClose(err, wire.ReasonStore)
	} else if err := c.writeGreeting(s.Welcome); err != nil {
		start(nil)
		return err
	}
	start(c.start())
	return nil
}

func dialQUIC(ctx context.Context, host string, config *tls.Config, hello wire.Hello) (Conn, wire.Welcome, error) {
	config = config.Clone()
	config.NextProtos = []string{ALPN}
	// The idle timeout is the lower of the two sides', so the hub's applies.
	conn, err := quic.DialAddr(ctx, host, config, &quic.Config{
		MaxIdleTimeout: 10 * time.Minute, KeepAlivePeriod: 15 * time.Second, HandshakeIdleTimeout: HandshakeTimeout,
		MaxIncomingStreams: -1, MaxIncomingUniStreams: MaxStreams,
	})
	var welcome wire.Welcome
	if err != nil {
		return nil, welcome, err
	}
	c := &quicConn{conn: conn, writeTimeout: HandshakeTimeout}
	if c.ordered, err = conn.OpenStreamSync(ctx); err == nil {
		if err = c.writeGreeting(hello); err == nil {
			err = c.readGreeting(ctx, &welcome)
		}
	}
	if err == nil && welcome.KeepaliveMS <= 0 {
		err = fmt.Errorf("%s is not a Farhub hub", host)
	}
	if err != nil {
		c.Close(&wire.CloseError{Reason: wire.ReasonClosed})
		return nil, welcome, c.explain(err, wire.ReasonLinkLost)
	}
	c.patience, c.writeTimeout = patience(welcome), patience(welcome)
	return c.start(), welcome, nil
}

func (c *quicConn) writeGreeting(v any) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return writeAll(c.ordered, append(binary.BigEndian.AppendUint32(nil, uint32(len(data))), data...), c.writeTimeout)
}

func (c *quicConn) readGreeting(ctx context.Context, v any) error {
	defer context.AfterFunc(ctx, func() { c.ordered.CancelRead(0) })()
	var size uint32
	if err := binary.Read(c.ordered, binary.BigEndian, &size); err != nil {
		return err
	} else if size > maxGreeting {
		return fmt.Errorf("the greeting has %d bytes, and the limit is %d", size, maxGreeting)
	}
	data := make([]byte, size)
	if _, err := io.ReadFull(c.ordered, data); err != nil {
		return err
	}
	return json.Unmarshal(data, v)
}
