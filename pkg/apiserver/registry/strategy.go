package registry

import (
	"context"
	"reflect"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/storage/names"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/farhub-io/farhub/pkg/apiserver/store"
)

// strategy is the rules for writing an object: its status is left alone, and a
// change of its spec starts a new generation.
type strategy[T store.Object] struct {
	runtime.ObjectTyper
	kind Kind[T]
}

// part returns an object's Spec or Status, which is not valid if it has none.
func part(obj runtime.Object, name string) reflect.Value {
	return reflect.ValueOf(obj).Elem().FieldByName(name)
}

func (strategy[T]) PrepareForCreate(_ context.Context, obj runtime.Object) {
	part(obj, "Status").SetZero()
	obj.(T).SetGeneration(1)
}

func (s strategy[T]) PrepareForUpdate(_ context.Context, obj, old runtime.Object) {
	part(obj, "Status").Set(part(old, "Status"))
	if s.kind.Prepare != nil {
		s.kind.Prepare(obj.(T), old.(T))
	}
	if spec := part(obj, "Spec"); spec.IsValid() && !Equal(spec.Interface(), part(old, "Spec").Interface()) {
		obj.(T).SetGeneration(old.(T).GetGeneration() + 1)
	}
}

// Equal compares two parts of objects as Kubernetes does.
func Equal[V any](a, b V) bool {
	// The first is far quicker on a large body, which it compares in one step.
	return reflect.DeepEqual(a, b) || equality.Semantic.DeepEqual(a, b)
}

func (s strategy[T]) Validate(ctx context.Context, obj runtime.Object) field.ErrorList {
	var none T
	return s.ValidateUpdate(ctx, obj, none)
}

func (s strategy[T]) ValidateUpdate(_ context.Context, obj, old runtime.Object) field.ErrorList {
	if s.kind.Validate == nil {
		return nil
	}
	return s.kind.Validate(obj.(T), old.(T))
}

func (strategy[T]) GetResetFields() map[fieldpath.APIVersion]*fieldpath.Set { return reset("status") }

func (strategy[T]) GenerateName(base string) string {
	return names.SimpleNameGenerator.GenerateName(base)
}
func (strategy[T]) NamespaceScoped() bool                                            { return false }
func (strategy[T]) AllowCreateOnUpdate(context.Context) bool                         { return false }
func (strategy[T]) AllowUnconditionalUpdate(context.Context) bool                    { return true }
func (strategy[T]) Canonicalize(runtime.Object)                                      {}
func (strategy[T]) WarningsOnCreate(context.Context, runtime.Object) []string        { return nil }
func (strategy[T]) WarningsOnUpdate(_ context.Context, _, _ runtime.Object) []string { return nil }

// statusStrategy lets only the status change.
type statusStrategy[T store.Object] struct{ strategy[T] }

func (statusStrategy[T]) PrepareForUpdate(_ context.Context, obj, old runtime.Object) {
	kept := old.DeepCopyObject().(T)
	part(kept, "Status").Set(part(obj, "Status"))
	kept.SetManagedFields(obj.(T).GetManagedFields())
	store.Assign(obj, kept)
}

func (statusStrategy[T]) GetResetFields() map[fieldpath.APIVersion]*fieldpath.Set {
	return reset("metadata", "spec")
}

// reset tells server-side apply which fields a write cannot come to own.
func reset(fields ...string) map[fieldpath.APIVersion]*fieldpath.Set {
	set := fieldpath.NewSet()
	for _, name := range fields {
		set.Insert(fieldpath.MakePathOrDie(name))
	}
	return map[fieldpath.APIVersion]*fieldpath.Set{"farhub.io/v1": set, "farhub.io/v1alpha1": set}
}
