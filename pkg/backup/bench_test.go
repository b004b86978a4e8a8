package backup

import (
	"fmt"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/farhub-io/farhub/pkg/broker/brokertest"
	"github.com/farhub-io/farhub/pkg/mailbox"
)

// BenchmarkFleet has 2,000 nodes with 30 keys queued for each, on one server that syncs every write.
func BenchmarkFleet(b *testing.B) {
	store := open(b, brokertest.Server(b))
	var g errgroup.Group
	g.SetLimit(64)
	for node := range 2000 {
		g.Go(func() error {
			_, err := store.Update(b.Context(), fmt.Sprint("node-", node), func(tx *mailbox.Tx) (err error) {
				for key := 0; key < 30 && err == nil; key++ {
					err = put(tx, fmt.Sprint("key-", key), "")
				}
				return err
			})
			return err
		})
	}
	must(0, g.Wait())
	file := save(b, store)
	b.Run("save", func(b *testing.B) {
		for b.Loop() {
			save(b, store)
		}
	})
	b.Run("restore", func(b *testing.B) {
		for b.Loop() {
			must(0, restore(b, brokertest.Server(b), file, false))
		}
	})
}
