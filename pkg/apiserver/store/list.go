package store

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/storage"

	"github.com/farhub-io/farhub/pkg/apiserver/revlog"
)

// GetList implements storage.Interface. All pages of a list are read at one
// revision, whichever replicas serve them.
func (s *Store) GetList(ctx context.Context, key string, opts storage.ListOptions, list runtime.Object) error {
	span, err := s.span(key, opts.Recursive)
	if err != nil {
		return err
	}
	exact, from, err := storage.ValidateListOptions(span.Key, s.Versioner(), opts)
	switch {
	case err != nil:
	case exact > 0:
		err = s.reach(ctx, uint64(exact))
	default:
		err = s.catchUp(ctx, opts.ResourceVersion)
	}
	if err != nil {
		return err
	}
	found, rev, err := s.Log.Range(span, from, uint64(exact))
	if errors.Is(err, revlog.ErrCompacted) {
		return listExpired(span, from)
	}
	var (
		items []runtime.Object
		last  string
		more  bool
	)
	for _, r := range found {
		if more = opts.Predicate.Limit > 0 && int64(len(items)) == opts.Predicate.Limit; more {
			break
		}
		obj, err := s.matching(ctx, r, opts.Predicate)
		if err != nil {
			return err
		}
		if last = r.Key; obj != nil {
			items = append(items, obj.DeepCopyObject())
		}
	}
	if err := meta.SetList(list, items); err != nil {
		return err
	}
	next, remaining, err := storage.PrepareContinueToken(last, span.Key, int64(rev), int64(len(found)), more, opts)
	if err != nil {
		return err
	}
	return s.Versioner().UpdateList(list, rev, next, remaining)
}

// matching returns r's shared object, or nil if there is none or it does not match.
func (s *Store) matching(ctx context.Context, r *revlog.Revision, p storage.SelectionPredicate) (runtime.Object, error) {
	if r == nil {
		return nil, nil
	}
	obj, err := s.shared(ctx, r)
	if err != nil {
		return nil, err
	}
	if ok, err := p.Matches(obj); err != nil || !ok {
		return nil, err
	}
	return obj, nil
}

// listExpired opens with the words that Kubernetes' clients and tests look for.
func listExpired(span revlog.Span, from string) error {
	if from == "" {
		return apierrors.NewResourceExpired("The resourceVersion for the provided list is too old.")
	}
	expired := apierrors.NewResourceExpired("The provided continue parameter is too old to display a consistent list result. " +
		"List again, or use this response's token to get the rest as it is now.")
	var err error
	if expired.ErrStatus.Continue, err = storage.EncodeContinue(from, span.Key, -1); err != nil {
		return err
	}
	return expired
}
