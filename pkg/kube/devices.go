package kube

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/discovery"

	"github.com/farhub-io/farhub/pkg/bodies"
	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/ledger"
	"github.com/farhub-io/farhub/pkg/reconcile"
	"github.com/farhub-io/farhub/pkg/wire"
)

const (
	sourceDevices = "devicecontroller"
	sourceTwin    = "twin"
	groupTwin     = "twin"

	// membershipKey is the whole list. Unlike a list of changes, it repairs one that was lost.
	membershipKey = "membership/detail/result"
)

// text returns a field that is a string, or "".
func text(u *unstructured.Unstructured, path ...string) string {
	s, _, _ := unstructured.NestedString(u.Object, path...)
	return s
}

func (o *object) relateDevice(u *unstructured.Unstructured) {
	if o.key.kind == kindModel {
		o.protocol = text(u, "spec", "protocol")
		return
	}
	o.node, o.protocol = text(u, "spec", "nodeName"), text(u, "spec", "protocol", "protocolName")
	if model := text(u, "spec", "deviceModelRef", "name"); model != "" {
		o.uses = []use{{key: kindModel.key(o.key.namespace, model)}}
	}
}

// deviceResources returns the names of the device CRDs that are installed.
func (c *cluster) deviceResources(ctx context.Context) ([]string, error) {
	list, err := discovery.NewDiscoveryClient(c.Discovery().RESTClient()).
		ServerResourcesForGroupVersionWithContext(ctx, deviceGroup+"/"+deviceVersion)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	names := make([]string, len(list.APIResources))
	for i, r := range list.APIResources {
		names[i] = r.Name
	}
	return names, nil
}

// awaitDeviceCRDs returns once Device and DeviceModel are served, or ctx ends.
func (b *Bridge) awaitDeviceCRDs(ctx context.Context) error {
	for {
		names, err := b.cluster.deviceResources(ctx)
		if slices.Contains(names, "devices") && slices.Contains(names, "devicemodels") {
			return nil
		}
		if err != nil && ctx.Err() == nil {
			b.log.Warn("cannot tell whether the device CRDs are installed", "error", err)
		}
		if !broker.Sleep(ctx, 5*time.Second) {
			return ctx.Err()
		}
	}
}

type member struct {
	ID          string `json:"id"`
	Name        string `json:"name"`
	Description string `json:"description,omitempty"`
}

// appendMembership adds the list of the node's devices, unless it has never had any.
func appendMembership(items []reconcile.Item, s share, held map[string]ledger.Record) []reconcile.Item {
	members := []member{}
	for _, o := range s.objects {
		if o.key.kind == kindDevice {
			members = append(members, member{o.key.namespace + "/" + o.key.name, o.key.name, o.value.GetLabels()["description"]})
		}
	}
	if _, had := held[membershipKey]; !had && len(members) == 0 {
		return items
	}
	slices.SortFunc(members, func(a, b member) int { return cmp.Compare(a.ID, b.ID) })
	list, _ := json.Marshal(members) // Strings cannot fail.
	digest := sha256.Sum256(list)
	return append(items, reconcile.Item{
		// The list has no version of its own. It is sent when its digest changes,
		// by a replica that is up to date on the devices.
		Key: membershipKey, Version: 1, Tag: hex.EncodeToString(digest[:12]), Derived: true, InPlace: true,
		Route: wire.Route{Source: sourceDevices, Group: groupTwin, Operation: wire.OpUpdate},
		Body: func() (*bodies.Body, error) {
			return marshalBody(struct {
				EventID   string          `json:"event_id"`
				Timestamp int64           `json:"timestamp"`
				Devices   json.RawMessage `json:"devices"`
			}{wire.NewID(), time.Now().UnixMilli(), list})
		},
	})
}
