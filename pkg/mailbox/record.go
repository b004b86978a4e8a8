package mailbox

import (
	"context"
	"errors"

	"github.com/farhub-io/farhub/pkg/ledger"
)

// Record looks a key up in the ledger of a Root that is at hand, which for a small ledger takes no read. It returns
// the zero Record if there is none, and a newer one if the Root's pages have been reclaimed.
func (s *Store) Record(ctx context.Context, root *Root, key string) (record ledger.Record, err error) {
	look := func(tx *Tx) (err error) {
		record, _, err = tx.Lookup(key)
		return err
	}
	if err = look(s.begin(ctx, root)); errors.Is(err, ErrMoved) {
		err = s.View(ctx, root.Node, look)
	}
	return record, err
}
