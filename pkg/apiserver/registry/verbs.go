package registry

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	generic "k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/farhub-io/farhub/pkg/apiserver/store"
)

// The server offers a verb for each interface that a resource implements, so
// embedding an interface is what narrows a store to some verbs.
type (
	readOnly   struct{ readVerbs }
	statusOnly struct{ statusVerbs }

	readVerbs interface {
		rest.Storage
		rest.Scoper
		rest.SingularNameProvider
		rest.Getter
		rest.Lister
		rest.Watcher
	}
	statusVerbs interface {
		rest.Storage
		rest.Patcher
		rest.ResetFieldsStrategy
		rest.TableConvertor
	}
)

// Update never creates, as an apply to the status of nothing otherwise would.
func (s statusOnly) Update(ctx context.Context, name string, info rest.UpdatedObjectInfo, create rest.ValidateObjectFunc,
	update rest.ValidateObjectUpdateFunc, _ bool, options *metav1.UpdateOptions,
) (runtime.Object, bool, error) {
	return s.statusVerbs.Update(ctx, name, info, create, update, false, options)
}

// writable has every verb.
type writable[T store.Object] struct {
	*generic.Store
	kind Kind[T]
}

func (w writable[T]) ShortNames() []string { return w.kind.ShortNames }

func (w writable[T]) Get(ctx context.Context, name string, options *metav1.GetOptions) (runtime.Object, error) {
	obj, err := w.Store.Get(ctx, name, options)
	if err == nil && w.kind.Freshen != nil {
		w.kind.Freshen(ctx, []T{obj.(T)}, false)
	}
	return obj, err
}

func (w writable[T]) List(ctx context.Context, options *internalversion.ListOptions) (runtime.Object, error) {
	list, err := w.Store.List(ctx, options)
	if err != nil || w.kind.Freshen == nil {
		return list, err
	}
	var objs []T
	err = meta.EachListItem(list, func(obj runtime.Object) error { objs = append(objs, obj.(T)); return nil })
	w.kind.Freshen(ctx, objs, true)
	return list, err
}

// unstored is a resource of type T that is not in the store.
type unstored[T any, P pointer[T]] struct{}

type pointer[T any] interface {
	*T
	runtime.Object
}

func (unstored[T, P]) New() runtime.Object   { return P(new(T)) }
func (unstored[T, P]) Destroy()              {}
func (unstored[T, P]) NamespaceScoped() bool { return false }

// View is a subresource that is read from the named object.
func View[T any, P pointer[T]](get func(ctx context.Context, name string) (P, error)) rest.Storage {
	return view[T, P]{get: get}
}

type view[T any, P pointer[T]] struct {
	unstored[T, P]
	get func(context.Context, string) (P, error)
}

func (v view[T, P]) Get(ctx context.Context, name string, _ *metav1.GetOptions) (runtime.Object, error) {
	return v.get(ctx, name)
}

// Do acts on a posted object and returns the response. name is that of the
// parent of a subresource. In a dry run it must only check.
type Do[P runtime.Object] func(ctx context.Context, name string, posted P, dryRun bool) (runtime.Object, error)

// Action is a subresource that is posted to.
func Action[T any, P pointer[T]](do Do[P]) rest.Storage { return action[T, P]{do: do} }

type action[T any, P pointer[T]] struct {
	unstored[T, P]
	do Do[P]
}

func (a action[T, P]) Create(ctx context.Context, name string, obj runtime.Object, _ rest.ValidateObjectFunc,
	options *metav1.CreateOptions,
) (runtime.Object, error) {
	return a.do(ctx, name, obj.(P), len(options.DryRun) > 0)
}

// Request is a resource that is only posted to.
func Request[T any, P pointer[T]](singular string, do Do[P]) rest.Storage {
	return request[T, P]{action[T, P]{do: do}, singular}
}

type request[T any, P pointer[T]] struct {
	action[T, P]
	singular string
}

func (r request[T, P]) GetSingularName() string { return r.singular }

func (r request[T, P]) Create(ctx context.Context, obj runtime.Object, validate rest.ValidateObjectFunc,
	options *metav1.CreateOptions,
) (runtime.Object, error) {
	return r.action.Create(ctx, "", obj, validate, options)
}
