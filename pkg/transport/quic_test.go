package transport

import (
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/quic-go/quic-go"
	"go.uber.org/goleak"

	"github.com/farhub-io/farhub/pkg/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// The hub counts a write timeout against the entry in flight, so a dead link must not pass for one.
func TestAWriteOnADeadQUICLinkEndsAsSilence(t *testing.T) {
	borrowed := httptest.NewTLSServer(nil) // for its certificate
	borrowed.Close()
	config := &tls.Config{Certificates: borrowed.TLS.Certificates, RootCAs: x509.NewCertPool(), ServerName: "example.com", NextProtos: []string{"test"}}
	config.RootCAs.AddCert(borrowed.Certificate())

	listener := must(quic.ListenAddr("127.0.0.1:0", config, &quic.Config{MaxIdleTimeout: 2 * time.Second}))
	defer func() { _ = listener.Close() }()
	socket := must(net.ListenPacket("udp", "127.0.0.1:0"))
	edge := must(quic.Dial(t.Context(), socket, listener.Addr(), config, nil))
	defer func() { _ = edge.CloseWithError(0, "") }()
	conn := must(listener.Accept(t.Context()))
	hub := &quicConn{conn: conn, ordered: must(conn.OpenStream()), server: true, writeTimeout: time.Hour}

	_ = socket.Close()
	large := &wire.Envelope{Body: make([]byte, 4<<20)}
	for _, err := range []error{hub.Write(large), hub.WriteUrgent(large)} {
		if err == nil || AsClose(err, wire.ReasonLinkLost).Reason != wire.ReasonKeepalive {
			t.Errorf("the write ended with %v", err)
		}
	}
}
