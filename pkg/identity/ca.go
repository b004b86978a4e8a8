// Package identity decides who may be a node: the CA that every replica shares, join tokens, enrolment as edgecore does
// it, and which of a node's certificates is the current one.
package identity

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/farhub-io/farhub/pkg/broker"
)

// format is the version of the stored CA and tokens.
const format = 1

// ErrNoCA means that no hub has made the CA yet.
var ErrNoCA = errors.New("the store has no CA yet; start `hub serve` first")

// CA signs the certificates of nodes and hubs.
type CA struct {
	Cert *x509.Certificate
	Key  crypto.Signer
}

type storedCA struct {
	Format int    `json:"format"`
	Cert   []byte `json:"cert"`
	Key    []byte `json:"key"` // PKCS #8
}

func caSubject(c *broker.Conn) string { return c.Meta.Prefix + "ca" }

// NewCA generates a CA that lasts 100 years, because a stock edge never fetches it again.
func NewCA() (*CA, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Farhub"}, NotBefore: time.Now().Add(-24 * time.Hour), NotAfter: time.Now().AddDate(100, 0, 0),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	cert, err := (&CA{Cert: template, Key: key}).Sign(template, key.Public())
	return &CA{Cert: cert, Key: key}, err
}

// ParseCA reads an operator's own CA from PEM.
func ParseCA(certPEM, keyPEM []byte) (*CA, error) {
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return nil, err
	}
	key, ok := pair.PrivateKey.(crypto.Signer)
	if !ok || !pair.Leaf.IsCA {
		return nil, fmt.Errorf("the certificate of %q is not a CA's", pair.Leaf.Subject)
	} else if time.Now().After(pair.Leaf.NotAfter) {
		return nil, fmt.Errorf("the CA expired on %s", pair.Leaf.NotAfter.Format(time.DateOnly))
	}
	return &CA{Cert: pair.Leaf, Key: key}, nil
}

// LoadCA reads the store's CA.
func LoadCA(ctx context.Context, c *broker.Conn) (*CA, error) {
	record, err := c.Meta.Latest(ctx, caSubject(c))
	if errors.Is(err, broker.ErrNotFound) {
		return nil, ErrNoCA
	} else if err != nil {
		return nil, err
	}
	return decodeCA(record.Data)
}

// Adopt stores ca if the store has none, and returns the store's. Any number of replicas may race.
func (ca *CA) Adopt(ctx context.Context, c *broker.Conn) (*CA, error) {
	data, err := c.Meta.Update(ctx, caSubject(c), func(old []byte) ([]byte, error) {
		if old != nil {
			return old, nil
		}
		return ca.encode()
	})
	if err != nil {
		return nil, err
	}
	return decodeCA(data)
}

// Replace makes ca the store's. Hubs take it up within seconds, and certificates and tokens of the old one stop working.
func (ca *CA) Replace(ctx context.Context, c *broker.Conn) error {
	_, err := c.Meta.Update(ctx, caSubject(c), func([]byte) ([]byte, error) { return ca.encode() })
	return err
}

func (ca *CA) encode() ([]byte, error) {
	key, err := x509.MarshalPKCS8PrivateKey(ca.Key)
	if err != nil {
		return nil, err
	}
	return json.Marshal(storedCA{Format: format, Cert: ca.Cert.Raw, Key: key})
}

func decodeCA(data []byte) (*CA, error) {
	var stored storedCA
	if json.Unmarshal(data, &stored) != nil || stored.Format != format {
		return nil, fmt.Errorf("the stored CA is not in format %d", format)
	}
	cert, certErr := x509.ParseCertificate(stored.Cert)
	key, keyErr := x509.ParsePKCS8PrivateKey(stored.Key)
	signer, ok := key.(crypto.Signer)
	if certErr != nil || !ok {
		return nil, fmt.Errorf("the stored CA is corrupt: %w", errors.Join(certErr, keyErr))
	}
	return &CA{Cert: cert, Key: signer}, nil
}

// Hash is the first part of a join token, by which an edge knows the CA.
func (ca *CA) Hash() string {
	sum := sha256.Sum256(ca.Cert.Raw)
	return hex.EncodeToString(sum[:])
}

// Pool trusts only this CA.
func (ca *CA) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(ca.Cert)
	return pool
}

// Sign issues a certificate.
func (ca *CA) Sign(template *x509.Certificate, key crypto.PublicKey) (*x509.Certificate, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, ca.Cert, key, ca.Key)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

// Template starts a certificate with one usage. It is valid a little early, for clocks that are behind.
func Template(subject pkix.Name, usage x509.ExtKeyUsage, life time.Duration) *x509.Certificate {
	now := time.Now()
	return &x509.Certificate{
		Subject: subject, NotBefore: now.Add(-min(life/10, 24*time.Hour)), NotAfter: now.Add(life),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{usage}, BasicConstraintsValid: true,
	}
}

// ServerCert makes a key, and a certificate for it that lasts a year, for host names and IP addresses.
func (ca *CA) ServerCert(names []string) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := Template(pkix.Name{CommonName: "Farhub server"}, x509.ExtKeyUsageServerAuth, 365*24*time.Hour)
	for _, name := range names {
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else if name != "" {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	cert, err := ca.Sign(template, key.Public())
	if err != nil {
		return nil, fmt.Errorf("a server certificate for %q: %w", names, err)
	}
	return &tls.Certificate{Certificate: [][]byte{cert.Raw}, PrivateKey: key, Leaf: cert}, nil
}
