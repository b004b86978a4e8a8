package fleet

import (
	"context"
	"time"

	v1 "github.com/farhub-io/farhub/pkg/apis/v1"
	"github.com/farhub-io/farhub/pkg/apiserver/store"
	"github.com/farhub-io/farhub/pkg/presence"
)

// Hubs gives each live hub a Hub.
func Hubs(table store.Table[*v1.Hub], tracker *presence.Tracker) Job {
	step := func(ctx context.Context) error {
		want := map[string]*v1.Hub{}
		for id, h := range tracker.Hubs() {
			want[id] = &v1.Hub{ObjectMeta: named(id), Status: v1.HubStatus{
				Nodes: int32(h.Nodes), NodeLimit: int32(h.NodeLimit), Draining: h.Draining, StartTime: Time(h.Started),
			}}
		}
		have, err := table.All(ctx)
		if err != nil {
			return err
		}
		return mirror(ctx, table, have, want, (*v1.Hub).GetName, func(h *v1.Hub) *v1.HubStatus { return &h.Status })
	}
	return Job{Name: "hubs", Every: time.Second, Start: func() (Step, func()) { return step, nil }}
}
