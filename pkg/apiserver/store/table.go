package store

import (
	"context"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/storage"

	"github.com/farhub-io/farhub/pkg/apiserver/revlog"
)

// Object is a pointer to a stored kind.
type Object interface {
	comparable
	runtime.Object
	metav1.Object
}

// Table is a Store as the server's own controllers use it: by name, with the
// kind's type, and without validation or side effects.
type Table[T Object] struct {
	*Store
	// TTL gives the seconds for which an object is kept, or 0 for ever.
	TTL func(T) uint64
}

// All returns the objects that this replica has seen, by name. They are shared
// and must not be modified; one that has not changed keeps its address.
func (t Table[T]) All(ctx context.Context) ([]T, error) { return t.At(ctx, 0) }

// At is All as of a recent revision.
func (t Table[T]) At(ctx context.Context, rev uint64) ([]T, error) {
	found, _, err := t.Log.Range(revlog.Span{Key: t.Prefix, Prefix: true}, "", rev)
	all := make([]T, len(found))
	for i, r := range found {
		if all[i], err = t.typed(ctx, r); err != nil {
			return nil, err
		}
	}
	return all, err
}

// Peek is All for one name. It returns nil if there is no such object.
func (t Table[T]) Peek(ctx context.Context, name string) (T, error) {
	return t.typed(ctx, t.Log.Get(t.Prefix+name))
}

func (t Table[T]) typed(ctx context.Context, r *revlog.Revision) (none T, err error) {
	if r == nil {
		return none, nil
	}
	obj, err := t.shared(ctx, r)
	if err != nil {
		return none, err
	}
	return obj.(T), nil
}

// Sides returns the shared objects before and after a change, each nil if there
// is none or the change is to another kind.
func (t Table[T]) Sides(ctx context.Context, c revlog.Change) (was, is T, err error) {
	if strings.HasPrefix(c.Key, t.Prefix) {
		if was, err = t.typed(ctx, c.Old); err == nil {
			is, err = t.typed(ctx, c.New)
		}
	}
	return was, is, err
}

// Insert stores a new object, and gives it its resource version.
func (t Table[T]) Insert(ctx context.Context, obj T) error {
	return t.create(ctx, t.Prefix+obj.GetName(), obj, obj, t.TTL(obj), allow)
}

// Admit is Insert for an object that a client made, which a full store refuses.
func (t Table[T]) Admit(ctx context.Context, obj T) error {
	return t.Create(ctx, t.Prefix+obj.GetName(), obj, obj, t.TTL(obj))
}

// Edit applies change to the newest copy of obj, unless that has been deleted
// or replaced, and returns the result. change may run more than once.
func (t Table[T]) Edit(ctx context.Context, obj T, change func(T)) (T, error) {
	out := t.New().(T)
	err := t.update(ctx, t.Prefix+obj.GetName(), out, false, storage.NewUIDPreconditions(string(obj.GetUID())),
		func(current runtime.Object, _ storage.ResponseMeta) (runtime.Object, *uint64, error) {
			change(current.(T))
			return current, new(t.TTL(current.(T))), nil
		}, allow)
	return out, err
}

// Remove deletes obj, unless it has been replaced.
func (t Table[T]) Remove(ctx context.Context, obj T) error {
	return t.Delete(ctx, t.Prefix+obj.GetName(), t.New(), storage.NewUIDPreconditions(string(obj.GetUID())),
		storage.ValidateAllObjectFunc, nil, storage.DeleteOptions{})
}

// IgnoreRace returns nil for an error that only says that another writer
// created, deleted or replaced the object first.
func IgnoreRace(err error) error {
	if storage.IsExist(err) || storage.IsNotFound(err) || storage.IsInvalidObj(err) {
		return nil
	}
	return err
}

// Age returns how long ago an object was last written.
func (t Table[T]) Age(name string) time.Duration {
	var written time.Time
	if r := t.Log.Get(t.Prefix + name); r != nil {
		written = r.Written
	}
	return time.Since(written).Abs() // NATS's clock may be ahead of ours
}
