package fleet

import (
	"context"
	"reflect"

	"github.com/farhub-io/farhub/pkg/apiserver/store"
)

// mirror creates and removes objects, and sets their status, until the ones that
// it has are the ones wanted. id gives the key in want, which is consumed.
func mirror[T store.Object, S any](ctx context.Context, table store.Table[T], have []T, want map[string]T,
	id func(T) string, status func(T) *S,
) error {
	b := newBatch()
	for _, obj := range have {
		wanted, ok := want[id(obj)]
		delete(want, id(obj))
		if !ok {
			b.do(func() error { return table.Remove(ctx, obj) })
		} else if !reflect.DeepEqual(status(obj), status(wanted)) {
			edit(ctx, b, table, obj, func(obj T) { *status(obj) = *status(wanted) })
		}
	}
	for _, obj := range want {
		b.do(func() error { return table.Insert(ctx, obj) })
	}
	return b.wait(nil)
}
