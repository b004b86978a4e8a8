package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"

	"github.com/farhub-io/farhub/pkg/identity"
)

// user is the one that the containers run as.
const user = 65532

type credentialsCmd struct {
	Dir string `arg:"" type:"existingdir" help:"Has a volume at tls/ROLE for each role, and the servers' under data."`
}

// Run makes a CA that only NATS trusts, and forgets its key. NATS takes a client's name in its certificate for its user.
func (c *credentialsCmd) Run() error {
	volumes, err := filepath.Glob(filepath.Join(c.Dir, "*", "*"))
	for _, volume := range volumes {
		err = errors.Join(err, os.Chown(volume, user, user))
	}
	roles := map[string][]string{
		"nats": {"nats-1", "nats-2", "nats-3"}, "hub": {"hub"}, "dispatcher": {"dispatcher"}, "admin": {"admin"},
	}
	// ca.crt is written last, so the same one everywhere means that an earlier run got to its end.
	found := map[string]bool{}
	for role := range roles {
		ca, _ := os.ReadFile(filepath.Join(c.Dir, "tls", role, "ca.crt"))
		found[string(ca)] = true
	}
	if err != nil || len(found) == 1 && !found[""] {
		return err
	}
	ca, err := identity.NewCA()
	if err != nil {
		return err
	}
	for role, names := range roles {
		if err := issue(ca, filepath.Join(c.Dir, "tls", role), role, names); err != nil {
			return fmt.Errorf("certificate for %s: %w", role, err)
		}
	}
	fmt.Println("made new credentials for NATS")
	return nil
}

func issue(ca *identity.CA, dir, role string, names []string) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := identity.Template(pkix.Name{CommonName: role}, x509.ExtKeyUsageClientAuth, time.Until(ca.Cert.NotAfter))
	if template.DNSNames = names; role == "nats" {
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	}
	cert, err := ca.Sign(template, key.Public())
	if err != nil {
		return err
	}
	secret, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	for _, file := range []struct {
		name, kind string
		der        []byte
	}{{"tls.key", "PRIVATE KEY", secret}, {"tls.crt", "CERTIFICATE", cert.Raw}, {"ca.crt", "CERTIFICATE", ca.Cert.Raw}} {
		path := filepath.Join(dir, file.name)
		if err := renameio.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: file.kind, Bytes: file.der}), 0o600); err != nil {
			return err
		} else if err := os.Chown(path, user, user); err != nil {
			return err
		}
	}
	return nil
}
