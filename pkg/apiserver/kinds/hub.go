package kinds

import (
	"context"
	"fmt"
	"strconv"

	"k8s.io/apimachinery/pkg/runtime"

	v1 "github.com/farhub-io/farhub/pkg/apis/v1"
	"github.com/farhub-io/farhub/pkg/apiserver/registry"
	"github.com/farhub-io/farhub/pkg/dispatch"
)

func (k *Kinds) addHubs(r *registry.Registry) {
	type hub = *v1.Hub
	k.Hubs = registry.Add(r, registry.Kind[hub]{
		ReadOnly: true,
		Columns: []registry.Column[hub]{
			{Name: "Nodes", Cell: func(h hub) string { return count(h.Status.Nodes) }},
			{Name: "Limit", Cell: func(h hub) string { return count(h.Status.NodeLimit) }},
			{Name: "Draining", Cell: func(h hub) string { return strconv.FormatBool(h.Status.Draining) }},
		},
	})
	r.Resources["hubs/drain"] = registry.Action(k.drain)
}

func (k *Kinds) drain(ctx context.Context, name string, _ *v1.Action, dryRun bool) (runtime.Object, error) {
	if !dryRun {
		return done("the hub is handing its nodes to the others", k.client.Drain(ctx, name))
	}
	if _, alive := k.tracker.Hubs()[name]; !alive {
		return nil, refusal(fmt.Errorf("hub %s: %w", name, dispatch.ErrNotFound))
	}
	return done("dry run", nil)
}
