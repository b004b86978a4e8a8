package registry

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/meta/table"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/farhub-io/farhub/pkg/apiserver/store"
)

// Column is one column of `kubectl get`, between the name and the age.
type Column[T store.Object] struct {
	Name string
	// Wide columns are shown only with -o wide.
	Wide bool
	Cell func(T) string
}

type columns[T store.Object] []Column[T]

func (cs columns[T]) ConvertToTable(_ context.Context, obj, options runtime.Object) (*metav1.Table, error) {
	t := &metav1.Table{}
	if list, err := meta.ListAccessor(obj); err == nil {
		t.ResourceVersion, t.Continue, t.RemainingItemCount = list.GetResourceVersion(), list.GetContinue(), list.GetRemainingItemCount()
	} else {
		t.ResourceVersion = obj.(T).GetResourceVersion()
	}
	if o, ok := options.(*metav1.TableOptions); !ok || o == nil || !o.NoHeaders {
		t.ColumnDefinitions = cs.definitions()
	}
	var err error
	t.Rows, err = table.MetaToTableRow(obj, func(obj runtime.Object, _ metav1.Object, name, age string) ([]any, error) {
		cells := append(make([]any, 0, len(cs)+2), name)
		for _, c := range cs {
			cells = append(cells, c.Cell(obj.(T)))
		}
		return append(cells, age), nil
	})
	return t, err
}

func (cs columns[T]) definitions() []metav1.TableColumnDefinition {
	all := []metav1.TableColumnDefinition{{Name: "Name", Type: "string", Format: "name"}}
	for _, c := range cs {
		d := metav1.TableColumnDefinition{Name: c.Name, Type: "string"}
		if c.Wide {
			d.Priority = 1
		}
		all = append(all, d)
	}
	return append(all, metav1.TableColumnDefinition{Name: "Age", Type: "string"})
}
