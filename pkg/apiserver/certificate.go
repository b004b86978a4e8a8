package apiserver

import (
	"context"
	"sync/atomic"
	"time"

	"k8s.io/apiserver/pkg/server/dynamiccertificates"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/identity"
)

// certificate is the server's, under the install's CA. The library polls it.
type certificate struct {
	conn    *broker.Conn
	names   []string
	current atomic.Pointer[issued]
}

type issued struct {
	ca        *identity.CA
	cert, key []byte // PEM
	renewAt   time.Time
}

// renew issues a certificate if there is none, it is half spent, or the CA has
// been replaced, and returns the CA.
func (c *certificate) renew(ctx context.Context) (*identity.CA, error) {
	ca, err := identity.LoadCA(ctx, c.conn)
	if err != nil {
		return nil, err
	}
	if old := c.current.Load(); old != nil && old.ca.Cert.Equal(ca.Cert) && time.Now().Before(old.renewAt) {
		return ca, nil
	}
	pair, err := ca.ServerCert(c.names)
	if err != nil {
		return nil, err
	}
	next := &issued{ca: ca, renewAt: time.Now().Add(time.Until(pair.Leaf.NotAfter) / 2)}
	if next.cert, err = cert.EncodeCertificates(pair.Leaf); err != nil {
		return nil, err
	}
	if next.key, err = keyutil.MarshalPrivateKeyToPEM(pair.PrivateKey); err != nil {
		return nil, err
	}
	c.current.Store(next)
	return ca, nil
}

func (c *certificate) CurrentCertKeyContent() (cert, key []byte) {
	current := c.current.Load()
	return current.cert, current.key
}

func (*certificate) Name() string                             { return "farhub" }
func (*certificate) AddListener(dynamiccertificates.Listener) {}
