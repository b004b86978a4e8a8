package hub

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/identity"
	"github.com/farhub-io/farhub/pkg/transport"
)

// keyring is the CA and the hub's own certificate. That is made in memory at each start, so it always has the names
// that the hub was given.
type keyring struct {
	names    []string
	resetKey [32]byte
	current  atomic.Pointer[keys]
}

type keys struct {
	ca                    *identity.CA
	cert                  *x509.Certificate
	edge, resuming, enrol *tls.Config
}

func newKeyring(ctx context.Context, conn *broker.Conn, cfg Config) (*keyring, error) {
	offered, err := cfg.CA, error(nil)
	if offered == nil {
		if offered, err = identity.NewCA(); err != nil {
			return nil, err
		}
	}
	ca, err := offered.Adopt(ctx, conn)
	if err != nil {
		return nil, err
	} else if cfg.CA != nil && !ca.Cert.Equal(cfg.CA.Cert) {
		return nil, errors.New("the store has another CA than the one given; a CA can be brought only to a new store, or with `dispatcher migrate`")
	}
	k := &keyring{names: slices.Concat(cfg.Advertise, ownNames())}
	if k.resetKey, err = sharedKey(ca, "QUIC stateless reset"); err != nil {
		return nil, err
	}
	return k, k.use(ca)
}

// sharedKey derives a key that every replica has, and that changes with the CA.
func sharedKey(ca *identity.CA, purpose string) ([32]byte, error) {
	secret, err := x509.MarshalPKCS8PrivateKey(ca.Key)
	return sha256.Sum256(append(secret, purpose...)), err
}

func ownNames() []string {
	names := []string{"localhost", "127.0.0.1", "::1"}
	if host, err := os.Hostname(); err == nil {
		names = append(names, host)
	}
	addrs, _ := net.InterfaceAddrs() // without them, --advertise still works
	for _, addr := range addrs {
		if network, ok := addr.(*net.IPNet); ok && network.IP.IsGlobalUnicast() {
			names = append(names, network.IP.String())
		}
	}
	return names
}

func (k *keyring) use(ca *identity.CA) error {
	cert, err := ca.ServerCert(k.names)
	if err != nil {
		return err
	}
	ticketKey, err := sharedKey(ca, "TLS session tickets")
	if err != nil {
		return err
	}
	edge := &tls.Config{
		Certificates: []tls.Certificate{*cert}, MinVersion: tls.VersionTLS12, SessionTicketsDisabled: true,
		ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: ca.Pool(), NextProtos: []string{"http/1.1", transport.ALPN},
	}
	enrol := edge.Clone()
	enrol.ClientAuth, enrol.ClientCAs = tls.RequestClientCert, nil // the handler verifies it, and can say what is wrong
	resuming := edge.Clone()
	resuming.MinVersion, resuming.SessionTicketsDisabled = tls.VersionTLS13, false
	resuming.SetSessionTicketKeys([][32]byte{ticketKey})
	k.current.Store(&keys{ca: ca, cert: cert.Leaf, edge: edge, resuming: resuming, enrol: enrol})
	return nil
}

// refresh takes up a CA that was replaced, and renews the hub's certificate long before it expires.
func (k *keyring) refresh(ctx context.Context, conn *broker.Conn) error {
	ca, err := identity.LoadCA(ctx, conn)
	if now := k.current.Load(); err != nil || ca.Cert.Equal(now.ca.Cert) && time.Until(now.cert.NotAfter) > 180*24*time.Hour {
		return err
	}
	return k.use(ca)
}

func (k *keyring) ca() *identity.CA { return k.current.Load().ca }

// edgeTLS lets an edge resume its session on any replica, which saves both ends the signatures. The ticket carries the
// certificate, so admission checks that as usual. Before TLS 1.3 a ticket's key would also decrypt past traffic.
func (k *keyring) edgeTLS() *tls.Config {
	return &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if slices.Contains(hello.SupportedVersions, tls.VersionTLS13) {
			return k.current.Load().resuming, nil
		}
		return k.current.Load().edge, nil
	}}
}

func (k *keyring) enrolTLS() *tls.Config {
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return k.current.Load().enrol, nil }}
}
