package cli

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
)

// natsOptions turns the flags for an outside NATS into options. nats.go's own readers of these files trip over a
// byte-order mark. Like those, these run at each connection, so a renewed file needs no restart.
func (s *Store) natsOptions() (options []nats.Option, err error) {
	if s.NATSUser != "" {
		options = append(options, nats.UserInfo(s.NATSUser, s.NATSPassword))
	}
	if s.NATSInbox != "" {
		options = append(options, nats.CustomInboxPrefix(s.NATSInbox))
	}
	if s.NATSCreds != "" {
		options = append(options, nats.UserJWT(reader("--nats-creds", s.NATSCreds, nkeys.ParseDecoratedJWT), signer("--nats-creds", s.NATSCreds)))
	}
	if s.NATSNkey != "" {
		key, err := reader("--nats-nkey", s.NATSNkey, nkeys.ParseDecoratedUserNKey)()
		if err != nil {
			return nil, err
		}
		public, err := key.PublicKey()
		if err != nil {
			return nil, err
		}
		options = append(options, nats.Nkey(public, signer("--nats-nkey", s.NATSNkey)))
	}
	var cert nats.TLSCertHandler
	var roots nats.RootCAsHandler
	if s.NATSCert != "" {
		cert = func() (tls.Certificate, error) {
			return ReadKeyPair("--nats-cert and --nats-key", s.NATSCert, s.NATSKey, tls.X509KeyPair)
		}
	}
	if s.NATSCA != "" {
		roots = reader("--nats-ca", s.NATSCA, parseRoots)
	}
	if cert != nil || roots != nil {
		options = append(options, nats.ClientTLSConfig(cert, roots))
	}
	// Trying them here tells a bad file from a NATS that is away, for which a server would wait for ever.
	var trial nats.Options
	for _, option := range options {
		err = errors.Join(err, option(&trial))
	}
	return options, err
}

// ReadKeyPair reads and parses the certificate and the key that two flags gave.
func ReadKeyPair[T any](flags, certFile, keyFile string, parse func(cert, key []byte) (T, error)) (pair T, err error) {
	cert, certErr := ReadTextFile(certFile)
	key, keyErr := ReadTextFile(keyFile)
	if err = errors.Join(certErr, keyErr); err == nil {
		pair, err = parse(cert, key)
	}
	if err != nil {
		err = fmt.Errorf("%s: %w", flags, err)
	}
	return pair, err
}

// reader returns a function that reads and parses the file that a flag gave.
func reader[T any](flag, path string, parse func([]byte) (T, error)) func() (T, error) {
	return func() (value T, err error) {
		text, err := ReadTextFile(path)
		if err == nil {
			value, err = parse(text)
		}
		if err != nil {
			err = fmt.Errorf("%s %s: %w", flag, path, err)
		}
		return value, err
	}
}

func signer(flag, path string) nats.SignatureHandler {
	return func(nonce []byte) ([]byte, error) {
		key, err := reader(flag, path, nkeys.ParseDecoratedUserNKey)()
		if err != nil {
			return nil, err
		}
		defer key.Wipe()
		return key.Sign(nonce)
	}
}

func parseRoots(text []byte) (*x509.CertPool, error) {
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(text) {
		return nil, errors.New("it holds no certificate in PEM")
	}
	return pool, nil
}
