package store

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	kwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/util/flowcontrol"

	"github.com/farhub-io/farhub/pkg/apiserver/revlog"
)

// Watch implements storage.Interface. A watcher that lags too far is closed
// without an error, and its client resumes from the last event it received.
func (s *Store) Watch(ctx context.Context, key string, opts storage.ListOptions) (kwatch.Interface, error) {
	return s.WatchThrough(ctx, key, opts, func(runtime.Object) {})
}

// WatchThrough is Watch, with edit applied to the object of each change.
func (s *Store) WatchThrough(ctx context.Context, key string, opts storage.ListOptions, edit func(runtime.Object)) (kwatch.Interface, error) {
	span, err := s.span(key, opts.Recursive)
	if err != nil {
		return nil, err
	}
	rev, err := s.Versioner().ParseResourceVersion(opts.ResourceVersion)
	if err != nil {
		return nil, err
	}
	if err := s.catchUp(ctx, opts.ResourceVersion); err != nil {
		return nil, err
	}
	withState := rev == 0
	if opts.SendInitialEvents != nil {
		withState = *opts.SendInitialEvents
	}
	var state []*revlog.Revision
	if withState {
		if state, rev, err = s.Log.Range(span, "", 0); err != nil {
			return nil, err
		}
	} else if rev == 0 {
		_, rev = s.Log.Bounds()
	}
	flowcontrol.WatchInitialized(ctx)

	ctx, stop := context.WithCancel(ctx)
	w := &watcher{store: s, span: span, opts: opts, edit: edit, rev: rev, stop: stop, events: make(chan kwatch.Event, 64)}
	go func() {
		defer close(w.events)
		defer stop()
		if err := w.run(ctx, state); err != nil && ctx.Err() == nil {
			status, ok := errors.AsType[*apierrors.StatusError](err)
			if !ok {
				status = apierrors.NewInternalError(err)
			}
			_ = w.send(ctx, kwatch.Error, &status.ErrStatus) // fails only if nobody is listening
		}
	}()
	return w, nil
}

// watcher turns the log's changes into one client's events.
type watcher struct {
	store  *Store
	span   revlog.Span
	opts   storage.ListOptions
	edit   func(runtime.Object)
	rev    uint64 // everything up to here has been sent
	stop   context.CancelFunc
	events chan kwatch.Event
}

func (w *watcher) Stop()                           { w.stop() }
func (w *watcher) ResultChan() <-chan kwatch.Event { return w.events }

func (w *watcher) run(ctx context.Context, state []*revlog.Revision) error {
	changes, err := w.store.Log.Watch(w.rev)
	if err != nil {
		return apierrors.NewResourceExpired(fmt.Sprintf("too old resource version: %d (%d)", w.rev, w.store.CompactRevision()))
	}
	defer changes.Stop()
	for _, r := range state {
		if err := w.report(ctx, revlog.Change{Key: r.Key, Rev: r.Rev, New: r}); err != nil {
			return err
		}
	}
	bookmarks := w.opts.Predicate.AllowWatchBookmarks
	if bookmarks && w.opts.SendInitialEvents != nil && *w.opts.SendInitialEvents {
		if err := w.bookmark(ctx, true); err != nil {
			return err
		}
	}
	for ctx.Err() == nil {
		if ended, err := w.relay(ctx, changes.Next); ended || err != nil {
			return err
		}
		if bookmarks || w.opts.ProgressNotify {
			if err := w.bookmark(ctx, false); err != nil {
				return err
			}
		}
	}
	return nil
}

// relay reports changes until a bookmark is due or the log ends the watch.
func (w *watcher) relay(ctx context.Context, next func(context.Context) (revlog.Change, error)) (ended bool, err error) {
	period, cancel := context.WithTimeout(ctx, w.store.BookmarkEvery)
	defer cancel()
	for period.Err() == nil {
		change, err := next(period)
		if err != nil {
			return period.Err() == nil, nil
		}
		if err := w.report(ctx, change); err != nil {
			return true, err
		}
		w.rev = change.Rev
	}
	return false, nil
}

// report sends a change as the selector makes it look: an object that comes to
// match is added, and one that stops matching is deleted.
func (w *watcher) report(ctx context.Context, c revlog.Change) error {
	if !w.span.Contains(c.Key) {
		return nil
	}
	was, err := w.store.matching(ctx, c.Old, w.opts.Predicate)
	if err != nil {
		return err
	}
	is, err := w.store.matching(ctx, c.New, w.opts.Predicate)
	if err != nil || was == nil && is == nil {
		return err
	}
	kind := kwatch.Modified
	if was == nil {
		kind = kwatch.Added
	} else if is == nil {
		kind, is = kwatch.Deleted, was
	}
	obj := is.DeepCopyObject()
	w.edit(obj)
	if err := w.store.Versioner().UpdateObject(obj, c.Rev); err != nil {
		return err
	}
	return w.send(ctx, kind, obj)
}

func (w *watcher) bookmark(ctx context.Context, endOfState bool) error {
	obj := w.store.New()
	if err := w.store.Versioner().UpdateObject(obj, w.rev); err != nil {
		return err
	}
	if endOfState {
		if err := storage.AnnotateInitialEventsEndBookmark(obj); err != nil {
			return err
		}
	}
	return w.send(ctx, kwatch.Bookmark, obj)
}

func (w *watcher) send(ctx context.Context, kind kwatch.EventType, obj runtime.Object) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case w.events <- kwatch.Event{Type: kind, Object: obj}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
