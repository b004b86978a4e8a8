package mailbox

import (
	"crypto/sha256"
	"encoding/binary"
)

// LedgerSum changes whenever the ledger does, and takes no read. Acks and messages leave it as it is.
func (r *Root) LedgerSum() uint64 {
	sum := sha256.Sum256(r.ledger)
	return binary.BigEndian.Uint64(sum[:])
}
