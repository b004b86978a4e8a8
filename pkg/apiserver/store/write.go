package store

import (
	"bytes"
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/value"
	"k8s.io/utils/ptr"

	"github.com/farhub-io/farhub/pkg/apiserver/revlog"
)

// whenFull says what becomes of a write that the store has no room for.
type whenFull bool

const (
	// refuse is for clients. They can still delete an object or shrink it, as by
	// removing a finalizer.
	refuse whenFull = true
	// allow is for the server's controllers, whose writes the fleet's size bounds.
	allow whenFull = false
)

// Create implements storage.Interface.
func (s *Store) Create(ctx context.Context, key string, obj, out runtime.Object, ttl uint64) error {
	return s.create(ctx, key, obj, out, ttl, refuse)
}

func (s *Store) create(ctx context.Context, key string, obj, out runtime.Object, ttl uint64, full whenFull) error {
	if _, err := s.span(key, false); err != nil {
		return err
	}
	if rev, err := s.Versioner().ObjectResourceVersion(obj); err == nil && rev != 0 {
		return storage.ErrResourceVersionSetOnCreate
	}
	plain, err := s.encode(obj)
	if err != nil {
		return err
	}
	err = s.put(ctx, key, nil, plain, ttl, out, full)
	if errors.Is(err, revlog.ErrConflict) {
		return storage.NewKeyExistsError(key, 0)
	}
	return err
}

// GuaranteedUpdate implements storage.Interface. The replica's own copy is a
// better first guess than the caller's, which is ignored.
func (s *Store) GuaranteedUpdate(ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	preconditions *storage.Preconditions, tryUpdate storage.UpdateFunc, _ runtime.Object,
) error {
	return s.update(ctx, key, out, ignoreNotFound, preconditions, tryUpdate, refuse)
}

func (s *Store) update(ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	preconditions *storage.Preconditions, tryUpdate storage.UpdateFunc, full whenFull,
) error {
	return s.modify(ctx, key, func(old *revlog.Revision) (bool, error) {
		was, meta := &decoded{obj: s.New(), stale: true}, storage.ResponseMeta{}
		if old != nil {
			var err error
			if was, err = s.read(ctx, old); err != nil {
				return false, err
			}
			meta.ResourceVersion = old.Rev
		} else if !ignoreNotFound {
			return false, storage.NewKeyNotFoundError(key, 0)
		}
		if err := preconditions.Check(key, was.obj); err != nil {
			return false, err
		}
		obj, ttl, err := tryUpdate(was.obj.DeepCopyObject(), meta)
		if err != nil {
			return false, err
		}
		plain, err := s.encode(obj)
		if err != nil {
			return false, err
		}
		if !was.stale && bytes.Equal(plain, was.plain) {
			Assign(out, was.obj.DeepCopyObject())
			return false, nil
		}
		return true, s.put(ctx, key, old, plain, ptr.Deref(ttl, 0), out, full)
	})
}

// Delete implements storage.Interface.
func (s *Store) Delete(ctx context.Context, key string, out runtime.Object, preconditions *storage.Preconditions,
	validate storage.ValidateObjectFunc, _ runtime.Object, _ storage.DeleteOptions,
) error {
	return s.modify(ctx, key, func(old *revlog.Revision) (bool, error) {
		if old == nil {
			return false, storage.NewKeyNotFoundError(key, 0)
		}
		obj, err := s.shared(ctx, old)
		if err != nil {
			return false, err
		}
		obj = obj.DeepCopyObject()
		if err := preconditions.Check(key, obj); err != nil {
			return false, err
		}
		if err := validate(ctx, obj); err != nil {
			return false, err
		}
		rev, err := s.Log.Delete(ctx, old)
		if err != nil {
			return true, statusOf(err)
		}
		Assign(out, obj)
		return true, s.Versioner().UpdateObject(out, rev)
	})
}

// modify runs attempt on the key's value until it has judged the current one.
// A write proves that by itself; a refusal or a no-op stands only if the value
// is still the same once the replica has caught up.
func (s *Store) modify(ctx context.Context, key string, attempt func(old *revlog.Revision) (wrote bool, err error)) error {
	if _, err := s.span(key, false); err != nil {
		return err
	}
	for {
		old := s.Log.Get(key)
		wrote, err := attempt(old)
		if wrote {
			if errors.Is(err, revlog.ErrConflict) {
				continue
			}
			return err
		}
		if err := s.Log.Sync(ctx); err != nil {
			return statusOf(err)
		}
		if revlog.Same(old, s.Log.Get(key)) {
			return err
		}
	}
}

func (s *Store) encode(obj runtime.Object) ([]byte, error) {
	if err := s.Versioner().PrepareObjectForStorage(obj); err != nil {
		return nil, err
	}
	return runtime.Encode(s.Codec, obj)
}

func (s *Store) put(ctx context.Context, key string, old *revlog.Revision, plain []byte, ttl uint64, out runtime.Object, full whenFull) error {
	stored, err := s.Transformer.TransformToStorage(ctx, plain, value.DefaultContext(key))
	if err != nil {
		return storage.NewInternalError(err)
	}
	if full == refuse && (old == nil || len(stored) >= len(old.Value)) {
		if err := s.Log.Reserve(ctx, len(stored)); err != nil {
			return statusOf(err)
		}
	}
	rev, err := s.Log.Put(ctx, key, old, stored, time.Duration(ttl)*time.Second)
	if err != nil || out == nil {
		return statusOf(err)
	}
	return s.decode(plain, rev, out)
}
