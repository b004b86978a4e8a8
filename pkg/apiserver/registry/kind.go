// Package registry turns the description of a kind into its REST storage, so
// that what all kinds share is written once: verbs, the status subresource,
// generations, selectors, tables, dry runs and the hiding of bodies.
package registry

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	generic "k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/value/encrypt/identity"

	"github.com/farhub-io/farhub/pkg/apis"
	"github.com/farhub-io/farhub/pkg/apiserver/revlog"
	"github.com/farhub-io/farhub/pkg/apiserver/store"
)

// Registry collects the group's resources.
type Registry struct {
	Scheme     *runtime.Scheme
	Log        *revlog.Log
	Authorizer authorizer.UnconditionalAuthorizer
	// Resources maps each path below a version to what serves it.
	Resources map[string]rest.Storage
}

// Kind is what is particular to one stored kind, whose struct has a field named
// Status and may have one named Spec. Every function is optional.
type Kind[T store.Object] struct {
	ShortNames []string
	// ReadOnly kinds are written only by the server's controllers.
	ReadOnly bool
	Columns  []Column[T]
	// Fields are the field selectors beyond metadata.name.
	Fields map[string]func(T) string
	// TTL gives the seconds for which an object is kept, or 0 for ever.
	TTL func(T) uint64

	// Prepare adjusts an update before it is compared with the old object.
	Prepare func(obj, old T)
	// Validate checks an object; old is nil for a creation.
	Validate func(obj, old T) field.ErrorList
	// Create stands in for storing a valid new object, and returns the response.
	// Like Delete, it is not called in a dry run.
	Create func(ctx context.Context, table store.Table[T], obj T) (T, error)
	// Delete is called before an object is removed, possibly more than once.
	Delete func(ctx context.Context, obj T) error
	// Freshen adds to the response of a get or list what is too volatile to store.
	Freshen func(ctx context.Context, objs []T, listed bool)
	// Redact removes what only those who may update the object may see.
	Redact func(T)
}

// Add registers a kind and returns its table.
func Add[T store.Object](r *Registry, kind Kind[T]) store.Table[T] {
	name := reflect.TypeFor[T]().Elem().Name()
	singular := strings.ToLower(name)
	resource := singular + "s"
	internal := apis.Version(runtime.APIVersionInternal)
	maker := func(name string) func() runtime.Object {
		t := r.Scheme.KnownTypes(internal)[name]
		return func() runtime.Object { return reflect.New(t).Interface().(runtime.Object) }
	}
	if kind.TTL == nil {
		kind.TTL = func(T) uint64 { return 0 }
	}
	table := store.Table[T]{TTL: kind.TTL, Store: &store.Store{
		Log: r.Log, Prefix: "/" + resource + "/", New: maker(name),
		Codec:         serializer.NewCodecFactory(r.Scheme).LegacyCodec(apis.Version("v1")),
		Transformer:   identity.NewEncryptCheckTransformer(),
		BookmarkEvery: 5 * time.Second,
	}}
	for _, version := range r.Scheme.PrioritizedVersionsForGroup(apis.Group) {
		utilruntime.Must(r.Scheme.AddFieldLabelConversionFunc(version.WithKind(name), kind.checkField))
	}

	rules := strategy[T]{ObjectTyper: r.Scheme, kind: kind}
	main := &generic.Store{
		NewFunc: table.New, NewListFunc: maker(name + "List"),
		DefaultQualifiedResource:  internal.WithResource(resource).GroupResource(),
		SingularQualifiedResource: internal.WithResource(singular).GroupResource(),
		KeyRootFunc:               func(context.Context) string { return table.Prefix },
		KeyFunc: func(ctx context.Context, name string) (string, error) {
			return generic.NoNamespaceKeyFunc(ctx, "/"+resource, name)
		},
		ObjectNameFunc: func(obj runtime.Object) (string, error) { return obj.(T).GetName(), nil },
		TTLFunc:        func(obj runtime.Object, _ uint64, _ bool) (uint64, error) { return kind.TTL(obj.(T)), nil },
		PredicateFunc: func(label labels.Selector, field fields.Selector) storage.SelectionPredicate {
			return storage.SelectionPredicate{Label: label, Field: field, GetAttrs: kind.attributes}
		},
		CreateStrategy: rules, UpdateStrategy: rules, DeleteStrategy: rules, ResetFieldsStrategy: rules,
		TableConvertor:          columns[T](kind.Columns),
		DeleteCollectionWorkers: 16,
		StorageVersioner:        apis.Version("v1"),
		Storage: generic.DryRunnableStorage{
			Codec:   table.Codec,
			Storage: &hooked[T]{Store: table.Store, table: table, kind: kind, resource: resource, authorizer: r.Authorizer},
		},
	}
	if kind.ReadOnly {
		r.Resources[resource] = readOnly{main}
		return table
	}
	status := *main
	status.UpdateStrategy, status.ResetFieldsStrategy = statusStrategy[T]{rules}, statusStrategy[T]{rules}
	r.Resources[resource] = writable[T]{main, kind}
	r.Resources[resource+"/status"] = statusOnly{&status}
	return table
}

func (k Kind[T]) attributes(obj runtime.Object) (labels.Set, fields.Set, error) {
	set := fields.Set{"metadata.name": obj.(T).GetName()}
	for name, get := range k.Fields {
		set[name] = get(obj.(T))
	}
	return obj.(T).GetLabels(), set, nil
}

func (k Kind[T]) checkField(name, value string) (string, string, error) {
	if name == "metadata.name" || k.Fields[name] != nil {
		return name, value, nil
	}
	return "", "", field.NotSupported(field.NewPath("fieldSelector"), name,
		append(slices.Sorted(maps.Keys(k.Fields)), "metadata.name"))
}
