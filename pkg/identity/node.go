package identity

import (
	"bytes"
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/binary"
	"fmt"
	"math/big"
	"slices"
	"strings"
	"time"

	"github.com/farhub-io/farhub/pkg/mailbox"
	"github.com/farhub-io/farhub/pkg/wire"
)

const (
	nodePrefix = "system:node:"
	nodeGroup  = "system:nodes"

	serialMagic = "FH1"
	serialSize  = 19
)

// lineage is a certificate's place among its node's. It is kept in the serial number, so issuing one writes nothing:
// a certificate is one generation ahead of the node's until it first connects, and that retires the earlier ones.
// A certificate that the CA signed elsewhere, such as in cloudcore, is generation 0.
type lineage struct {
	generation uint64
	// enrolled means that a token bought it, so its holder may have none of the node's state.
	enrolled bool
}

func (l lineage) serial() *big.Int {
	b := make([]byte, serialSize)
	_, _ = rand.Read(b)
	copy(b, serialMagic)
	binary.BigEndian.PutUint32(b[3:], uint32(l.generation))
	if b[7] = 0; l.enrolled {
		b[7] = 1
	}
	return new(big.Int).SetBytes(b)
}

func lineageOf(cert *x509.Certificate) lineage {
	b := cert.SerialNumber.Bytes()
	if len(b) != serialSize || !bytes.HasPrefix(b, []byte(serialMagic)) {
		return lineage{}
	}
	return lineage{generation: uint64(binary.BigEndian.Uint32(b[3:])), enrolled: b[7] == 1}
}

// signNode takes nothing from the request but the key.
func (ca *CA) signNode(node string, key crypto.PublicKey, l lineage, life time.Duration) (*x509.Certificate, error) {
	template := Template(pkix.Name{Organization: []string{nodeGroup}, CommonName: nodePrefix + node}, x509.ExtKeyUsageClientAuth, life)
	template.SerialNumber = l.serial()
	return ca.Sign(template, key)
}

// Match refuses a verified certificate unless it names the node.
func Match(cert *x509.Certificate, node string) error {
	name, isNode := strings.CutPrefix(cert.Subject.CommonName, nodePrefix)
	if !isNode || name != node || !slices.Contains(cert.Subject.Organization, nodeGroup) || wire.CheckNode(node) != nil {
		return &wire.CloseError{Reason: wire.ReasonIdentity, Detail: fmt.Sprintf("the certificate is for %.80q, not node %.80q", cert.Subject.CommonName, node)}
	}
	return nil
}

// current refuses a certificate that is retired or revoked.
func current(id mailbox.Identity, cert *x509.Certificate) error {
	l := lineageOf(cert)
	switch {
	case id.Barred != "" && (!l.enrolled || l.generation <= id.Generation):
		return &wire.CloseError{Reason: id.Barred, Detail: "enrol again with a token from `dispatcher token create --node`"}
	case l.generation < id.Generation, l.generation == id.Generation && l.generation > 0 && id.Serial != cert.SerialNumber.Text(16):
		return &wire.CloseError{Reason: wire.ReasonRetired, Detail: "a newer certificate has connected under this name"}
	}
	return nil
}

// Accept checks a connecting node's certificate, and makes it the current one.
func Accept(tx *mailbox.Tx, cert *x509.Certificate) error {
	if err := current(tx.Identity, cert); err != nil {
		return err
	}
	l := lineageOf(cert)
	if l.enrolled && l.generation > tx.Identity.Generation && (tx.Identity.Taken || tx.Session.Epoch > 0) {
		tx.Refill()
	}
	if serial := cert.SerialNumber.Text(16); serial != tx.Identity.Serial {
		tx.SetIdentity(mailbox.Identity{Generation: l.generation, Serial: serial, NotAfter: cert.NotAfter, Taken: true})
	}
	return nil
}
