package edge

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2/maybe"
)

const (
	// credentialsFile holds the certificate, its key and the CA together, so that a crash cannot part them.
	credentialsFile   = "node.pem"
	credentialsFormat = "1"
	caBlock           = "FARHUB CA"
)

// credentials are what enrolment gives a node.
type credentials struct {
	cert tls.Certificate
	ca   *x509.Certificate
	// token is the hash of the token that the node enrolled with, which is not tried a second time.
	token   string
	renewAt time.Time
	// sessions end with the certificate, since a resumed one presents it.
	sessions tls.ClientSessionCache
}

func hash(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// newCredentials picks the time to renew, between 70% and 90% of the certificate's life.
func newCredentials(cert tls.Certificate, ca *x509.Certificate, token string) *credentials {
	life := cert.Leaf.NotAfter.Sub(cert.Leaf.NotBefore)
	renewAt := cert.Leaf.NotBefore.Add(time.Duration(float64(life) * (0.7 + 0.2*rand.Float64())))
	return &credentials{cert, ca, token, renewAt, tls.NewLRUClientSessionCache(8)}
}

func (c *credentials) tls() *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS13}
	if config.RootCAs.AddCert(c.ca); c.cert.Leaf != nil {
		config.Certificates = []tls.Certificate{c.cert}
	}
	return config
}

// loadCredentials returns nil if dir has none.
func loadCredentials(dir string) (*credentials, error) {
	path := filepath.Join(dir, credentialsFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	first, _ := pem.Decode(data)
	if first == nil || first.Type != caBlock || first.Headers["Format"] != credentialsFormat {
		return nil, fmt.Errorf("%s is not in format %s; remove it to enrol again", path, credentialsFormat)
	}
	ca, caErr := x509.ParseCertificate(first.Bytes)
	cert, certErr := tls.X509KeyPair(data, data)
	if err := errors.Join(caErr, certErr); err != nil {
		return nil, fmt.Errorf("%s is damaged; remove it to enrol again: %w", path, err)
	}
	return newCredentials(cert, ca, first.Headers["Token-Hash"]), nil
}

func (c *credentials) save(dir string) error {
	key, err := x509.MarshalPKCS8PrivateKey(c.cert.PrivateKey)
	if err != nil || dir == "" {
		return err
	}
	var data []byte
	for _, block := range []*pem.Block{
		{Type: caBlock, Headers: map[string]string{"Format": credentialsFormat, "Token-Hash": c.token}, Bytes: c.ca.Raw},
		{Type: "CERTIFICATE", Bytes: c.cert.Leaf.Raw},
		{Type: "PRIVATE KEY", Bytes: key},
	} {
		data = append(data, pem.EncodeToMemory(block)...)
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return maybe.WriteFile(filepath.Join(dir, credentialsFile), data, 0o600)
}
