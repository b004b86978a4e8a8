package transport

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/gorilla/websocket"
	"golang.org/x/time/rate"

	"github.com/farhub-io/farhub/pkg/wire"
)

// The handshake's headers. A stock edge sends only the first.
const (
	headerNode       = "node_id"
	headerProtocol   = "Farhub-Protocol"
	headerWindow     = "Farhub-Window"
	headerInstance   = "Farhub-Instance"
	headerGeneration = "Farhub-Generation"
	headerKeepalive  = "Farhub-Keepalive-Ms"
	headerReason     = "Farhub-Reason"
)

// ServeHTTPS serves HTTP/1.1 over TLS until ctx ends, with handshakes paced and bounds on what a stranger can hold.
// Failed handshakes are logged at debug level.
func ServeHTTPS(ctx context.Context, l net.Listener, config *tls.Config, pace *rate.Limiter, h http.Handler, log *slog.Logger) error {
	server := &http.Server{
		Handler: h, ReadHeaderTimeout: HandshakeTimeout, ReadTimeout: 2 * HandshakeTimeout, WriteTimeout: 4 * HandshakeTimeout,
		IdleTimeout: HandshakeTimeout, MaxHeaderBytes: 16 << 10, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelDebug),
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(tls.NewListener(pacedListener{l, ctx, pace}, config)); ctx.Err() == nil {
		return err
	}
	return nil
}

// pacedListener leaves a storm waiting in the kernel's queue, where it costs no CPU.
type pacedListener struct {
	net.Listener
	ctx  context.Context
	pace *rate.Limiter
}

func (l pacedListener) Accept() (net.Conn, error) {
	if err := l.pace.Wait(l.ctx); err != nil {
		return nil, err
	}
	return l.Listener.Accept()
}

// ServeWebSocket admits connections until ctx ends. Those that it has started stay open.
func (s *Server) ServeWebSocket(ctx context.Context, l net.Listener, log *slog.Logger) error {
	return ServeHTTPS(ctx, l, s.TLS, s.Handshakes, http.HandlerFunc(s.upgrade), log)
}

func (s *Server) upgrade(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet || !websocket.IsWebSocketUpgrade(r) {
		http.Error(w, "this port serves WebSocket only", http.StatusBadRequest)
		return
	}
	peer := Peer{Cert: r.TLS.PeerCertificates[0], Addr: r.RemoteAddr, Transport: WebSocket}
	peer.Node, peer.Instance = r.Header.Get(headerNode), r.Header.Get(headerInstance)
	peer.Window, _ = strconv.Atoi(r.Header.Get(headerWindow))
	var err error
	if peer.Protocol, err = strconv.Atoi(cmp.Or(r.Header.Get(headerProtocol), "0")); err != nil {
		peer.Protocol = -1
	}
	start, err := s.Admit(r.Context(), peer)
	if err != nil {
		refusal, status := AsClose(err, wire.ReasonStore), http.StatusServiceUnavailable
		if refusal.Reason.Final() {
			status = http.StatusForbidden
		} else if refusal.Reason == wire.ReasonProtocol {
			status = http.StatusBadRequest
		}
		w.Header().Set(headerReason, string(refusal.Reason))
		w.Header().Set("Connection", "close")
		http.Error(w, refusal.Error(), status)
		return
	}

	c := &wsConn{link: &link{timeout: s.WriteTimeout}, stock: peer.Protocol == 0, server: true, patience: patience(s.Welcome)}
	upgrader := websocket.Upgrader{
		ReadBufferSize: readBuffer, WriteBufferSize: progressStep, WriteBufferPool: &frameBuffers,
		CheckOrigin: func(*http.Request) bool { return true }, // the certificate is the credential, not a cookie
	}
	header := http.Header{headerGeneration: {s.Welcome.Generation}, headerKeepalive: {strconv.FormatInt(s.Welcome.KeepaliveMS, 10)}}
	if c.ws, err = upgrader.Upgrade(hijacker{w, c.link}, r, header); err != nil {
		start(nil)
		return
	}
	c.ws.SetReadLimit(wire.MaxFrame)
	start(c)
}

// hijacker hands the library a link in place of the TLS connection.
type hijacker struct {
	http.ResponseWriter
	link *link
}

func (h hijacker) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(h.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	h.link.Conn, h.link.raw = conn, conn.(*tls.Conn).NetConn()
	return h.link, buffered, nil
}

func dialWebSocket(ctx context.Context, host string, config *tls.Config, hello wire.Hello) (Conn, wire.Welcome, error) {
	c := &wsConn{link: &link{timeout: HandshakeTimeout}, stock: hello.Protocol == 0}
	abandon := func() bool { return true }
	dialer := websocket.Dialer{
		ReadBufferSize: readBuffer, WriteBufferSize: progressStep, WriteBufferPool: &frameBuffers,
		NetDialTLSContext: func(dialing context.Context, network, addr string) (net.Conn, error) {
			conn, err := (&tls.Dialer{Config: config}).DialContext(dialing, network, addr)
			if err != nil {
				return nil, err
			}
			c.link.Conn, c.link.raw = conn, conn.(*tls.Conn).NetConn()
			abandon = context.AfterFunc(ctx, c.link.abort) // the library follows only the deadline from here
			return c.link, nil
		},
	}
	header := http.Header{headerNode: {hello.Node}}
	if !c.stock {
		header.Set(headerProtocol, strconv.Itoa(hello.Protocol))
		header.Set(headerWindow, strconv.Itoa(hello.Window))
		header.Set(headerInstance, hello.Instance)
	}
	ws, response, err := dialer.DialContext(ctx, "wss://"+host+"/farhub/"+hello.Node+"/events", header)
	abandon()
	if response != nil {
		defer func() { _ = response.Body.Close() }()
	}
	if errors.Is(err, websocket.ErrBadHandshake) && response.Header.Get(headerReason) != "" {
		text, _ := io.ReadAll(response.Body)
		return nil, wire.Welcome{}, parseClose(string(text), false)
	} else if err != nil {
		return nil, wire.Welcome{}, err
	}
	welcome := wire.Welcome{Generation: response.Header.Get(headerGeneration)}
	if welcome.KeepaliveMS, err = strconv.ParseInt(response.Header.Get(headerKeepalive), 10, 64); err != nil || welcome.KeepaliveMS <= 0 {
		c.link.abort()
		return nil, welcome, fmt.Errorf("%s is not a Farhub hub", host)
	}
	c.ws, c.patience, c.link.timeout = ws, patience(welcome), patience(welcome)
	ws.SetReadLimit(wire.MaxFrame)
	ws.SetPingHandler(func(data string) error {
		c.extend()
		if c.writing.TryLock() { // waiting for a write here would stop the reads
			defer c.writing.Unlock()
			_ = ws.WriteControl(websocket.PongMessage, []byte(data), time.Time{})
		}
		return nil
	})
	return c, welcome, nil
}
