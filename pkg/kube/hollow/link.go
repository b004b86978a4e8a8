// Package hollow is the cloud link of a stock KubeEdge node, with no node
// behind it. It declares nothing of Farhub's own protocol, so benchmarks and
// tests can point it at any KubeEdge-compatible cloud side.
package hollow

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/gorilla/websocket"
	"golang.org/x/time/rate"

	"github.com/farhub-io/farhub/pkg/wire"
)

const (
	project   = "e632aba927ea4ac2b575ec1603d56f10" // edgecore's default
	heartbeat = 15 * time.Second
)

// ErrClosed means that the connection has ended.
var ErrClosed = errors.New("link closed")

// Node says who dials and what it does with pushes.
type Node struct {
	Name string
	TLS  *tls.Config
	// Limiter paces acks and requests together, as edgecore's does. Nil is no limit.
	Limiter *rate.Limiter
	// Push is called by the reader for each envelope that is not a reply.
	Push func(*Link, *wire.Envelope)
}

// Link is one WebSocket connection. It does not reconnect.
type Link struct {
	node Node
	conn *websocket.Conn
	done chan struct{}

	writing sync.Mutex

	mu      sync.Mutex
	waiters map[string]chan *wire.Envelope
}

// Dial connects to host:port.
func (n Node) Dial(ctx context.Context, address string) (*Link, error) {
	dialer := websocket.Dialer{TLSClientConfig: n.TLS, HandshakeTimeout: 30 * time.Second}
	conn, response, err := dialer.DialContext(ctx, "wss://"+address+"/"+project+"/"+n.Name+"/events",
		http.Header{"Node_id": {n.Name}, "Project_id": {project}, "Connectionuse": {"msg"}})
	if response != nil {
		_ = response.Body.Close()
	}
	if err != nil && response != nil {
		err = fmt.Errorf("%w: %s", err, response.Status)
	}
	if err != nil {
		return nil, fmt.Errorf("connecting %s to %s: %w", n.Name, address, err)
	}
	l := &Link{node: n, conn: conn, done: make(chan struct{}), waiters: map[string]chan *wire.Envelope{}}
	l.keepalive()
	go l.read()
	return l, nil
}

func (l *Link) keepalive() {
	route := wire.Route{Source: "websocket", Group: wire.GroupResource, Operation: wire.OpKeepalive, Resource: "node"}
	if l.write(&wire.Envelope{Route: route, Body: wire.Quote("ping")}) == nil {
		time.AfterFunc(heartbeat, l.keepalive)
	}
}

func (l *Link) read() {
	defer close(l.done)
	defer func() { _ = l.conn.Close() }()
	for {
		_, frame, err := l.conn.ReadMessage()
		if err != nil {
			return
		}
		e, err := wire.Decode(frame)
		if err != nil {
			return
		}
		if e.Header.ParentID == "" {
			l.node.Push(l, e)
			continue
		}
		l.mu.Lock()
		waiter := l.waiters[e.Header.ParentID]
		l.mu.Unlock()
		select {
		case waiter <- e:
		default: // As on a real edge, a reply that nothing waits for is dropped.
		}
	}
}

func (l *Link) write(e *wire.Envelope) error {
	e.Stamp()
	l.writing.Lock()
	defer l.writing.Unlock()
	return l.conn.WriteMessage(websocket.TextMessage, e.AppendStock(nil))
}

func (l *Link) send(ctx context.Context, e *wire.Envelope) error {
	if l.node.Limiter != nil {
		if err := l.node.Limiter.Wait(ctx); err != nil {
			return err
		}
	}
	return l.write(e)
}

// Ack acknowledges a push or a reply.
func (l *Link) Ack(ctx context.Context, e *wire.Envelope) error {
	route := e.Route
	route.Operation = wire.OpResponse
	return l.send(ctx, &wire.Envelope{Header: wire.Header{ParentID: e.Header.ID}, Route: route, Body: wire.Quote("OK")})
}

// Ask sends a request and waits for its reply.
func (l *Link) Ask(ctx context.Context, route wire.Route, body []byte) (*wire.Envelope, error) {
	id, waiter := wire.NewID(), make(chan *wire.Envelope, 1)
	l.mu.Lock()
	l.waiters[id] = waiter
	l.mu.Unlock()
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.waiters, id)
	}()
	if err := l.send(ctx, &wire.Envelope{Header: wire.Header{ID: id}, Route: route, Body: body}); err != nil {
		return nil, err
	}
	select {
	case reply := <-waiter:
		return reply, nil
	case <-l.done:
		return nil, ErrClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Kubelet is the route of a request from a node's kubelet.
func Kubelet(operation, resource string) wire.Route {
	return wire.Route{Source: "edged", Group: "meta", Operation: operation, Resource: resource}
}

// Done is closed when the connection has ended and Push has returned.
func (l *Link) Done() <-chan struct{} { return l.done }

// Close ends the connection and waits for Done.
func (l *Link) Close() {
	_ = l.conn.Close()
	<-l.done
}
