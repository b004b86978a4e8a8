// Package store implements k8s.io/apiserver's storage.Interface over a
// revlog.Log, once for every kind. Reads come from the replica's memory, after
// it has caught up where the request asks for that, so no watch cache is needed
// on top.
package store

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/farhub-io/farhub/pkg/apiserver/revlog"
	"github.com/farhub-io/farhub/pkg/broker"
)

// ReasonFull goes with status 507.
const ReasonFull metav1.StatusReason = "StoreFull"

// Store holds the objects of one kind. Set every field before use.
type Store struct {
	Log *revlog.Log
	// Prefix starts every key, as in "/messages/".
	Prefix      string
	New         func() runtime.Object
	Codec       runtime.Codec
	Transformer value.Transformer
	// BookmarkEvery is the time between bookmarks for watches that allow them.
	BookmarkEvery time.Duration
}

var _ storage.Interface = (*Store)(nil)

// Versioner implements storage.Interface.
func (*Store) Versioner() storage.Versioner { return storage.APIObjectVersioner{} }

// Get implements storage.Interface.
func (s *Store) Get(ctx context.Context, key string, opts storage.GetOptions, out runtime.Object) error {
	if _, err := s.span(key, false); err != nil {
		return err
	}
	if err := s.catchUp(ctx, opts.ResourceVersion); err != nil {
		return err
	}
	r := s.Log.Get(key)
	if r == nil && opts.IgnoreNotFound {
		return runtime.SetZeroValue(out)
	}
	if r == nil {
		return storage.NewKeyNotFoundError(key, 0)
	}
	obj, err := s.shared(ctx, r)
	if err == nil {
		Assign(out, obj.DeepCopyObject())
	}
	return err
}

// Stats implements storage.Interface.
func (s *Store) Stats(context.Context) (storage.Stats, error) {
	all, _, err := s.Log.Range(revlog.Span{Key: s.Prefix, Prefix: true}, "", 0)
	stats := storage.Stats{ObjectCount: int64(len(all))}
	for _, r := range all {
		stats.EstimatedAverageObjectSizeBytes += int64(len(r.Value))
	}
	stats.EstimatedAverageObjectSizeBytes /= max(1, stats.ObjectCount)
	return stats, err
}

// GetCurrentResourceVersion implements storage.Interface.
func (s *Store) GetCurrentResourceVersion(ctx context.Context) (uint64, error) {
	err := s.Log.Sync(ctx)
	_, newest := s.Log.Bounds()
	return newest, statusOf(err)
}

// CompactRevision implements storage.Interface.
func (s *Store) CompactRevision() int64 {
	oldest, _ := s.Log.Bounds()
	return int64(oldest)
}

// ReadinessCheck implements storage.Interface: an open Log has been read.
func (*Store) ReadinessCheck() error { return nil }

// EnableResourceSizeEstimation implements storage.Interface: Stats always has sizes.
func (*Store) EnableResourceSizeEstimation(storage.KeysFunc) error { return nil }

// RequestWatchProgress implements storage.Interface. Only a watch cache calls it.
func (*Store) RequestWatchProgress(context.Context) error { return errors.ErrUnsupported }

func (s *Store) span(key string, recursive bool) (revlog.Span, error) {
	key, err := storage.PrepareKey(s.Prefix, key, recursive)
	return revlog.Span{Key: key, Prefix: recursive}, err
}

// catchUp makes this replica at least as new as resourceVersion asks: the empty
// one asks for every completed write.
func (s *Store) catchUp(ctx context.Context, resourceVersion string) error {
	if resourceVersion == "" {
		return statusOf(s.Log.Sync(ctx))
	}
	rev, err := s.Versioner().ParseResourceVersion(resourceVersion)
	if err != nil {
		return apierrors.NewBadRequest(fmt.Sprintf("invalid resource version: %v", err))
	}
	return s.reach(ctx, rev)
}

func (s *Store) reach(ctx context.Context, rev uint64) error {
	if _, newest := s.Log.Bounds(); newest >= rev {
		return nil
	}
	newest, err := s.GetCurrentResourceVersion(ctx)
	if err == nil && newest < rev {
		return storage.NewTooLargeResourceVersionError(rev, newest, 1)
	}
	return err
}

// decoded is a revision's object and its encoding.
type decoded struct {
	obj   runtime.Object
	plain []byte
	stale bool // the transformer wants it rewritten
}

func (s *Store) read(ctx context.Context, r *revlog.Revision) (*decoded, error) {
	plain, stale, err := s.Transformer.TransformFromStorage(ctx, r.Value, value.DefaultContext(r.Key))
	if err != nil {
		return nil, storage.NewInternalError(err)
	}
	if d, ok := r.Decoded.Load().(runtime.Object); ok {
		return &decoded{d, plain, stale}, nil
	}
	obj := s.New()
	if err := s.decode(plain, r.Rev, obj); err != nil {
		return nil, err
	}
	r.Decoded.Store(obj)
	return &decoded{obj, plain, stale}, nil
}

// shared returns the one parsed copy of r, which must not be modified.
func (s *Store) shared(ctx context.Context, r *revlog.Revision) (runtime.Object, error) {
	d, err := s.read(ctx, r)
	if err != nil {
		return nil, err
	}
	return d.obj, nil
}

func (s *Store) decode(plain []byte, rev uint64, out runtime.Object) error {
	if err := runtime.SetZeroValue(out); err != nil {
		return err
	}
	if _, _, err := s.Codec.Decode(plain, nil, out); err != nil {
		return storage.NewInternalError(err)
	}
	out.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{}) // the internal form has no version
	return s.Versioner().UpdateObject(out, rev)
}

// Assign makes dst a shallow copy of src, which has the same type.
func Assign(dst, src runtime.Object) {
	reflect.ValueOf(dst).Elem().Set(reflect.ValueOf(src).Elem())
}

// statusOf tells clients whether a failure of the log is worth a retry.
func statusOf(err error) error {
	switch {
	case err == nil, errors.Is(err, revlog.ErrConflict):
		return err
	case errors.Is(err, broker.ErrStoreFull):
		return &apierrors.StatusError{ErrStatus: metav1.Status{
			Status: metav1.StatusFailure, Code: http.StatusInsufficientStorage, Reason: ReasonFull,
			Message: err.Error() + "; delete Messages or Rollouts, and room returns within minutes",
		}}
	}
	return apierrors.NewServiceUnavailable("the store is unavailable: " + err.Error())
}
