package mailbox

import (
	"time"

	"github.com/farhub-io/farhub/pkg/internal/binenc"
	"github.com/farhub-io/farhub/pkg/wire"
)

const (
	// conflictTakeovers is how many times in a row two edges must displace each other to count as a conflict.
	conflictTakeovers = 3
	conflictMemory    = 5 * time.Minute
)

// Session is a node's newest connection.
type Session struct {
	// Epoch rises with each connection.
	Epoch uint64 `json:"epoch"`
	// Open stays set if the hub dies. Package presence knows whether it has.
	Open      bool   `json:"open"`
	Hub       string `json:"hub,omitempty"`
	Transport string `json:"transport,omitempty"`
	Address   string `json:"address,omitempty"`
	// Protocol is 0 for a stock edge.
	Protocol int       `json:"protocol"`
	Instance string    `json:"instance,omitempty"`
	Since    time.Time `json:"since,omitzero"`
	// Reason and Ended describe the last connection to end, which may be an earlier one.
	Reason wire.Reason `json:"reason,omitempty"`
	Ended  time.Time   `json:"ended,omitzero"`
	// Takeovers counts the connections in a row that displaced another edge's.
	Takeovers int `json:"takeovers,omitempty"`
}

// Conflict reports whether two live edges seem to be using the name.
func (s Session) Conflict(now time.Time) bool {
	return s.Takeovers >= conflictTakeovers && now.Sub(s.Since) < conflictMemory
}

func (s Session) encode(w *binenc.Writer) {
	w.Uint(s.Epoch)
	w.Bool(s.Open)
	w.Text(s.Hub)
	w.Text(s.Transport)
	w.Text(s.Address)
	w.Int(s.Protocol)
	w.Text(s.Instance)
	w.Time(s.Since)
	w.Text(string(s.Reason))
	w.Time(s.Ended)
	w.Int(s.Takeovers)
}

func decodeSession(r *binenc.Reader) Session {
	return Session{
		Epoch: r.Uint(), Open: r.Bool(), Hub: r.Text(), Transport: r.Text(), Address: r.Text(), Protocol: r.Int(),
		Instance: r.Text(), Since: r.Time(), Reason: wire.Reason(r.Text()), Ended: r.Time(), Takeovers: r.Int(),
	}
}

// Claim makes s the node's connection, under the next epoch. Whoever holds an older one sees that and closes it.
func (tx *Tx) Claim(s Session) (epoch uint64) {
	old := tx.Session
	s.Epoch, s.Open, s.Since, s.Reason, s.Ended = old.Epoch+1, true, tx.Now, old.Reason, old.Ended
	if old.Open {
		s.Reason, s.Ended = wire.ReasonReplaced, tx.Now
		if (s.Instance == "" || s.Instance != old.Instance) && tx.Now.Sub(old.Since) < conflictMemory {
			s.Takeovers = old.Takeovers + 1
		}
		if s.Conflict(tx.Now) {
			s.Reason = wire.ReasonConflict
		}
	}
	tx.Session, tx.dirty = s, true
	return s.Epoch
}

// Release records the end of a connection, unless a newer one has taken over.
func (tx *Tx) Release(epoch uint64, reason wire.Reason) {
	if s := &tx.Session; s.Open && s.Epoch == epoch {
		s.Open, s.Reason, s.Ended, tx.dirty = false, reason, tx.Now, true
	}
}

// Identity is which certificate speaks for a node. Package identity has the rules.
type Identity struct {
	// Generation is that of the newest certificate to have connected. Lower ones are retired.
	Generation uint64 `json:"generation"`
	// Serial is that certificate's.
	Serial   string    `json:"serial,omitempty"`
	NotAfter time.Time `json:"notAfter,omitzero"`
	// Taken means that only a token made for this node can enrol the name.
	Taken bool `json:"taken"`
	// Barred is wire.ReasonRevoked or wire.ReasonDeleted from then until a new certificate connects.
	Barred   wire.Reason `json:"barred,omitempty"`
	BarredAt time.Time   `json:"barredAt,omitzero"`
}

func (id Identity) encode(w *binenc.Writer) {
	w.Uint(id.Generation)
	w.Text(id.Serial)
	w.Time(id.NotAfter)
	w.Bool(id.Taken)
	w.Text(string(id.Barred))
	w.Time(id.BarredAt)
}

func decodeIdentity(r *binenc.Reader) Identity {
	return Identity{Generation: r.Uint(), Serial: r.Text(), NotAfter: r.Time(), Taken: r.Bool(), Barred: wire.Reason(r.Text()), BarredAt: r.Time()}
}

// SetIdentity replaces the node's Identity.
func (tx *Tx) SetIdentity(id Identity) { tx.Identity, tx.dirty = id, true }

// Revoke retires every certificate issued so far, and closes the connection. The queue is kept.
func (tx *Tx) Revoke() { tx.bar(wire.ReasonRevoked) }

func (tx *Tx) bar(reason wire.Reason) {
	// Certificates that have not connected yet are one generation ahead, so skip that one too.
	tx.SetIdentity(Identity{Generation: tx.Identity.Generation + 2, Taken: reason == wire.ReasonRevoked, Barred: reason, BarredAt: tx.Now})
	tx.Release(tx.Session.Epoch, reason)
}

// Delete ends the node's connection, certificates, queue and ledger. A small record stays, to keep it out.
func (tx *Tx) Delete() error {
	book, err := tx.openBook()
	if err != nil {
		return err
	}
	for _, id := range book.PageIDs() {
		if id != 0 {
			tx.freePage(tx.place.Ledger, id)
		}
	}
	tx.ledger, tx.book, tx.noted = nil, nil, false
	for _, seq := range tx.seqs() {
		tx.End(seq, Dropped)
	}
	tx.bar(wire.ReasonDeleted)
	return nil
}
