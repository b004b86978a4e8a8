package registry

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	endpoints "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/storage"

	"github.com/farhub-io/farhub/pkg/apis"
	"github.com/farhub-io/farhub/pkg/apiserver/store"
)

// hooked calls a kind's hooks from just above the store. Every verb of every
// subresource passes there, after validation, and no dry run writes there.
type hooked[T store.Object] struct {
	*store.Store
	table      store.Table[T]
	kind       Kind[T]
	resource   string
	authorizer authorizer.UnconditionalAuthorizer
}

func (h *hooked[T]) Create(ctx context.Context, key string, obj, out runtime.Object, ttl uint64) error {
	if h.kind.Create == nil {
		return h.Store.Create(ctx, key, obj, out, ttl)
	}
	// A caller that hangs up must not leave the hook half done.
	created, err := h.kind.Create(context.WithoutCancel(ctx), h.table, obj.(T))
	if err == nil {
		store.Assign(out, created)
	}
	return err
}

var errIsCreation = errors.New("the update is a creation")

// GuaranteedUpdate hands an apply of a new object over to Create.
func (h *hooked[T]) GuaranteedUpdate(ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	preconditions *storage.Preconditions, tryUpdate storage.UpdateFunc, cached runtime.Object,
) error {
	for {
		var fresh runtime.Object
		err := h.Store.GuaranteedUpdate(ctx, key, out, ignoreNotFound, preconditions,
			func(old runtime.Object, meta storage.ResponseMeta) (runtime.Object, *uint64, error) {
				obj, ttl, err := tryUpdate(old, meta)
				if err == nil && meta.ResourceVersion == 0 {
					fresh, err = obj, errIsCreation
				}
				return obj, ttl, err
			}, cached)
		if !errors.Is(err, errIsCreation) {
			h.redactor(ctx)(out)
			return err
		}
		if err := h.Create(ctx, key, fresh, out, h.kind.TTL(fresh.(T))); !storage.IsExist(err) {
			return err
		}
	}
}

func (h *hooked[T]) Delete(ctx context.Context, key string, out runtime.Object, preconditions *storage.Preconditions,
	validate storage.ValidateObjectFunc, cached runtime.Object, opts storage.DeleteOptions,
) error {
	defer h.redactor(ctx)(out)
	var ended runtime.Object
	err := h.Store.Delete(ctx, key, out, preconditions, func(ctx context.Context, obj runtime.Object) error {
		if err := validate(ctx, obj); err != nil || h.kind.Delete == nil {
			return err
		}
		err := h.kind.Delete(ctx, obj.(T))
		if err == nil {
			ended = obj
		}
		return err
	}, cached, opts)
	// A controller that sees what the hook did may remove the object first.
	if ended != nil && storage.IsNotFound(err) {
		store.Assign(out, ended)
		return nil
	}
	return err
}

func (h *hooked[T]) Get(ctx context.Context, key string, opts storage.GetOptions, out runtime.Object) error {
	defer h.redactor(ctx)(out)
	return h.Store.Get(ctx, key, opts, out)
}

func (h *hooked[T]) GetList(ctx context.Context, key string, opts storage.ListOptions, list runtime.Object) error {
	if err := h.Store.GetList(ctx, key, opts, list); err != nil {
		return err
	}
	redact := h.redactor(ctx)
	return meta.EachListItem(list, func(obj runtime.Object) error { redact(obj); return nil })
}

func (h *hooked[T]) Watch(ctx context.Context, key string, opts storage.ListOptions) (watch.Interface, error) {
	return h.WatchThrough(ctx, key, opts, h.redactor(ctx))
}

// redactor returns what to do to each object before the caller sees it. Tying
// bodies to the right to update means that nobody can read an object without its
// body and write it back so.
func (h *hooked[T]) redactor(ctx context.Context) func(runtime.Object) {
	if h.kind.Redact == nil || h.mayUpdate(ctx) {
		return func(runtime.Object) {}
	}
	return func(obj runtime.Object) {
		h.kind.Redact(obj.(T))
		delete(obj.(T).GetAnnotations(), corev1.LastAppliedConfigAnnotation) // kubectl's copy of the spec
	}
}

func (h *hooked[T]) mayUpdate(ctx context.Context) bool {
	user, known := endpoints.UserFrom(ctx)
	info, described := endpoints.RequestInfoFrom(ctx)
	if !known || !described {
		return false
	}
	decision, _, _ := h.authorizer.Authorize(ctx, authorizer.AttributesRecord{ // an error is not an Allow
		User: user, Verb: "update", ResourceRequest: true,
		APIGroup: apis.Group, APIVersion: info.APIVersion, Resource: h.resource, Name: info.Name,
	})
	return decision == authorizer.DecisionAllow
}
