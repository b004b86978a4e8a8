package hub

import (
	"context"
	"errors"
	"net"
	"sync"

	"github.com/farhub-io/farhub/pkg/broker"
)

// Local is a Hub with its own connection to NATS, serving free loopback ports. It is for demos and tests.
type Local struct {
	*Hub
	// WebSocket, QUIC and Enrol are addresses for pkg/edge.
	WebSocket, QUIC, Enrol string
	// Stop drains the hub, and returns what Run did.
	Stop func() error
}

// StartLocal starts a hub on the store at natsURL, which it makes if need be. unix may be nil.
func StartLocal(ctx context.Context, natsURL string, cfg Config, unix net.Listener) (*Local, error) {
	conn, err := broker.Open(ctx, broker.Config{URL: natsURL, Create: true, Log: cfg.Log})
	if err != nil {
		return nil, err
	}
	h, err := New(ctx, conn, cfg)
	if err != nil {
		conn.Close()
		return nil, err
	}
	const free = "127.0.0.1:0"
	ws, wsErr := net.Listen("tcp", free)
	enrol, enrolErr := net.Listen("tcp", free)
	quic, quicErr := net.ListenPacket("udp", free)

	running, cancel := context.WithCancel(context.WithoutCancel(ctx))
	done := make(chan error, 1)
	go func() { done <- h.Run(running, Listeners{WebSocket: ws, Enrol: enrol, QUIC: quic, Unix: unix}) }()
	stop := sync.OnceValue(func() error { defer conn.Close(); cancel(); return <-done })
	if err := errors.Join(wsErr, enrolErr, quicErr); err != nil {
		return nil, errors.Join(err, stop())
	}
	return &Local{h, ws.Addr().String(), "quic://" + quic.LocalAddr().String(), enrol.Addr().String(), stop}, nil
}
