package cli

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/farhub-io/farhub/pkg/identity"
)

// notepad saves text with a byte-order mark, CRLF and no final newline.
func notepad(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte("\ufeff"+strings.ReplaceAll(strings.TrimSpace(text), "\n", "\r\n")), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestNATSFilesAsPeopleSaveThem(t *testing.T) {
	ca, user := must(identity.NewCA()), must(nkeys.CreateUser())
	cert := notepad(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.Cert.Raw})))
	key := notepad(t, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(ca.Key))})))
	seed := string(must(user.Seed()))
	creds := "-----BEGIN NATS USER JWT-----\na.b.c\n------END NATS USER JWT------\n\n-----BEGIN USER NKEY SEED-----\n" + seed + "\n------END USER NKEY SEED------\n"
	apply := func(s Store) (o nats.Options) {
		for _, option := range must(s.natsOptions()) {
			if err := option(&o); err != nil {
				t.Fatal(err)
			}
		}
		return o
	}

	o := apply(Store{NATSCA: cert, NATSCert: cert, NATSKey: key})
	if pair := must(o.TLSCertCB()); !pair.Leaf.Equal(ca.Cert) || !must(o.RootCAsCB()).Equal(ca.Pool()) {
		t.Error("the certificates are not those in the files")
	}
	byKey, byCreds := apply(Store{NATSNkey: notepad(t, seed)}), apply(Store{NATSCreds: notepad(t, creds)})
	if byKey.Nkey != must(user.PublicKey()) || must(byCreds.UserJWT()) != "a.b.c" {
		t.Error("the users are not those in the files")
	}
	nonce := []byte("nonce")
	if err := errors.Join(user.Verify(nonce, must(byKey.SignatureCB(nonce))), user.Verify(nonce, must(byCreds.SignatureCB(nonce)))); err != nil {
		t.Error(err)
	}
	if _, err := (&Store{NATS: "tls://127.0.0.1", NATSCA: key}).Config(); err == nil || !strings.Contains(err.Error(), "--nats-ca") {
		t.Errorf("a key in place of the CA: %v", err)
	}
}
