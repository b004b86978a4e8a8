package registry_test

import (
	"context"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/farhub-io/farhub/pkg/apis"
	v1 "github.com/farhub-io/farhub/pkg/apis/v1"
	"github.com/farhub-io/farhub/pkg/apiserver/registry"
	"github.com/farhub-io/farhub/pkg/apiserver/revlog"
	"github.com/farhub-io/farhub/pkg/apiserver/store"
	"github.com/farhub-io/farhub/pkg/broker/brokertest"
)

func TestADeleteSucceedsThoughAControllerRemovesTheObjectFirst(t *testing.T) {
	ctx := request.WithNamespace(t.Context(), metav1.NamespaceNone)
	log, err := revlog.Open(ctx, brokertest.Open(t, brokertest.Server(t)))
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	r := &registry.Registry{Scheme: apis.NewScheme(), Log: log, Resources: map[string]rest.Storage{}}
	var table store.Table[*v1.EdgeNode]
	table = registry.Add(r, registry.Kind[*v1.EdgeNode]{
		Delete: func(ctx context.Context, n *v1.EdgeNode) error { return table.Remove(ctx, n) },
	})
	if err := table.Insert(ctx, &v1.EdgeNode{ObjectMeta: metav1.ObjectMeta{Name: "n", UID: "u"}}); err != nil {
		t.Fatal(err)
	}
	for _, want := range []bool{true, false} {
		_, deleted, err := r.Resources["edgenodes"].(rest.GracefulDeleter).Delete(ctx, "n", rest.ValidateAllObjectFunc, &metav1.DeleteOptions{})
		if deleted != want || (err == nil) != want {
			t.Fatalf("deleted = %v, %v; want %v", deleted, err, want)
		}
	}
}
