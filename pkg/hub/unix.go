package hub

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sync/errgroup"

	"github.com/farhub-io/farhub/pkg/wire"
)

const (
	// csiTimeout is the time that a stock edge allows its CSI plugin.
	csiTimeout = time.Minute
	// maxCSIRequest is a hundred times what the driver can read back.
	maxCSIRequest = 1 << 20
)

// serveUnix serves KubeEdge's CSI driver: one envelope in, one out, with no framing. The call goes through NATS, so the
// node may be on any replica.
func (h *Hub) serveUnix(l net.Listener) error {
	defer context.AfterFunc(h.ctx, func() { _ = l.Close() })()
	var g errgroup.Group
	g.SetLimit(256)
	defer func() { _ = g.Wait() }()
	for {
		conn, err := l.Accept()
		if err != nil && h.ctx.Err() != nil {
			return nil
		} else if err != nil {
			return fmt.Errorf("unix socket: %w", err)
		}
		g.Go(func() error {
			defer context.AfterFunc(h.ctx, func() { _ = conn.Close() })()
			_ = conn.SetReadDeadline(time.Now().Add(5 * time.Second))
			request, reply, err := h.callForDriver(conn)
			if err != nil {
				reply = request.Refusal(err.Error())
				reply.Route.Source = wire.SourceHub
			}
			_ = conn.SetWriteDeadline(time.Now().Add(5 * time.Second))
			_, _ = conn.Write(reply.AppendStock(nil)) // if the driver has gone, there is nobody to tell
			_ = conn.Close()
			return nil
		})
	}
}

func (h *Hub) callForDriver(r io.Reader) (request, reply *wire.Envelope, err error) {
	data, err := jsontext.NewDecoder(io.LimitReader(r, maxCSIRequest)).ReadValue()
	if err != nil {
		return &wire.Envelope{}, nil, fmt.Errorf("the request must be one JSON envelope of at most %d bytes: %w", maxCSIRequest, err)
	}
	if request, err = wire.Decode(data); err != nil {
		return &wire.Envelope{}, nil, err
	}
	call := *request
	node, resource, err := wire.Address(request.Route.Resource)
	if err != nil {
		return request, nil, err
	}
	call.Route.Resource = resource
	ctx, cancel := context.WithTimeout(h.ctx, csiTimeout)
	defer cancel()
	if reply, err = h.client.CallEnvelope(ctx, node, &call); err != nil {
		return request, nil, err
	}
	// The driver wants base64 in a string, and an edge on a WebSocket sends the response inline.
	switch jsontext.Value(reply.Body).Kind() {
	case 'n':
		return request, nil, errors.New("the CSI call failed on the edge; see its log")
	case '"':
	default:
		reply.Body = wire.Quote(base64.StdEncoding.EncodeToString(reply.Body))
	}
	return request, reply, nil
}
