package kube

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"

	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/wire"
)

// stateTime is when the edge reported the state in a status, in Unix milliseconds.
const stateTime = "farhub.io/state-timestamp"

// parseTwinResource reads the resources of the edge's twin module, which have a form of their own.
func parseTwinResource(resource string) key {
	if resource == "membership/detail" {
		return key{kind: "membership"}
	}
	if p := strings.SplitN(resource, "/", 4); len(p) == 4 && p[0] == "device" {
		switch p[3] {
		case "twin/edge_updated":
			return key{p[1], "devicetwin", p[2]}
		case "state/update":
			return key{p[1], "devicestate", p[2]}
		}
	}
	return key{}
}

// confirmed answers the twin module. Any answer in its group stops it sending
// the report again, so one that is worth another try is answered outside it.
func confirmed(r *request, body []byte, err error) *wire.Envelope {
	reply := bare(r, body, err)
	if err == nil || errors.Is(err, errDenied) || apierrors.IsNotFound(err) || apierrors.IsBadRequest(err) || apierrors.IsInvalid(err) {
		reply.Route.Source, reply.Route.Group, reply.Route.Resource = sourceDevices, groupTwin, "twin"
	}
	return reply
}

// deviceRecord is what the bridge reads and writes of a DeviceStatus, or of a
// Device where the CRDs are older than v1.23 and the status is part of it.
type deviceRecord struct {
	Metadata struct {
		ResourceVersion string            `json:"resourceVersion"`
		Annotations     map[string]string `json:"annotations,omitempty"`
	} `json:"metadata"`
	Status struct {
		Twins          []twin `json:"twins,omitempty"`
		State          string `json:"state,omitempty"`
		LastOnlineTime string `json:"lastOnlineTime,omitempty"`
	} `json:"status"`
}

type twin struct {
	PropertyName    string    `json:"propertyName"`
	Reported        twinValue `json:"reported,omitzero"`
	ObservedDesired twinValue `json:"observedDesired,omitzero"`
}

type twinValue struct {
	Value    string            `json:"value"`
	Metadata map[string]string `json:"metadata,omitempty"`
}

type reportedValue struct {
	Value    *string
	Metadata struct{ Timestamp int64 }
}

// outdated reports whether a report is older than the one stored: the edge
// resends an unconfirmed report after later ones. A stored time in the future
// came from a wrong clock, and must not shut out all that follows.
func outdated(reported int64, stored string) bool {
	at, err := strconv.ParseInt(stored, 10, 64)
	return err == nil && reported != 0 && reported < at && at < time.Now().Add(time.Minute).UnixMilli()
}

func (v *twinValue) update(report reportedValue, valueType string) {
	if report.Value != nil && !outdated(report.Metadata.Timestamp, v.Metadata["timestamp"]) {
		*v = twinValue{*report.Value, map[string]string{"timestamp": strconv.FormatInt(report.Metadata.Timestamp, 10), "type": valueType}}
	}
}

func (b *Bridge) reportTwins(ctx context.Context, r *request) ([]byte, error) {
	var report struct {
		Twin map[string]struct {
			Expected, Actual reportedValue
			Metadata         struct{ Type string }
		}
	}
	if err := decode(r.content, &report); err != nil {
		return nil, err
	}
	return okContent(), b.updateDevice(ctx, r, func(properties []string, record *deviceRecord) {
		for _, name := range properties {
			values, ok := report.Twin[name]
			if !ok {
				continue
			}
			twins := &record.Status.Twins
			i := slices.IndexFunc(*twins, func(t twin) bool { return t.PropertyName == name })
			if i < 0 {
				i, *twins = len(*twins), append(*twins, twin{PropertyName: name})
			}
			(*twins)[i].Reported.update(values.Actual, values.Metadata.Type)
			(*twins)[i].ObservedDesired.update(values.Expected, values.Metadata.Type)
		}
	})
}

func (b *Bridge) reportState(ctx context.Context, r *request) ([]byte, error) {
	var report struct {
		Timestamp int64
		Device    struct{ State, LastOnlineTime string }
	}
	if err := decode(r.content, &report); err != nil {
		return nil, err
	}
	return okContent(), b.updateDevice(ctx, r, func(_ []string, record *deviceRecord) {
		if !outdated(report.Timestamp, record.Metadata.Annotations[stateTime]) {
			record.Metadata.Annotations = map[string]string{stateTime: strconv.FormatInt(report.Timestamp, 10)}
			record.Status.State, record.Status.LastOnlineTime = report.Device.State, report.Device.LastOnlineTime
		}
	})
}

// updateDevice applies a report to the status of one of the sender's devices.
func (b *Bridge) updateDevice(ctx context.Context, r *request, change func(properties []string, record *deviceRecord)) error {
	device, err := b.own(ctx, b.devices.graph, r.Node, kindDevice.key(r.key.namespace, r.key.name), "")
	if err != nil {
		return err
	}
	var described struct {
		Spec struct{ Properties []struct{ Name string } }
	}
	body, err := device.encode()
	if err = errors.Join(err, json.Unmarshal(body, &described)); err != nil {
		return err
	}
	var properties []string
	for _, p := range described.Spec.Properties {
		properties = append(properties, p.Name)
	}
	return untilUncontested(ctx, func() error {
		client, current, err := b.statusOf(ctx, device)
		if err != nil {
			return err
		}
		var record deviceRecord
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(current.Object, &record); err != nil {
			return err
		}
		change(properties, &record)
		patch, err := json.Marshal(record)
		if err == nil {
			_, err = client.Patch(ctx, device.key.name, types.MergePatchType, patch, metav1.PatchOptions{})
		}
		return err
	})
}

// untilUncontested repeats a write for as long as it loses to others and ctx lasts. A mapper's reading arrives as one
// report for each property, all at once, and the edge resends one that failed only after a minute with no reports.
func untilUncontested(ctx context.Context, write func() error) error {
	delays := wait.Backoff{Duration: 5 * time.Millisecond, Factor: 2, Steps: 5, Jitter: 3}
	for {
		err := write()
		if !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) || !broker.Sleep(ctx, delays.Step()) {
			return err
		}
	}
}

// statusOf returns the object that holds a device's status, creating it if need be.
func (b *Bridge) statusOf(ctx context.Context, device *object) (dynamic.ResourceInterface, *unstructured.Unstructured, error) {
	devices := kindDevice.resource()
	client := b.cluster.custom.Resource(devices.GroupVersion().WithResource("devicestatuses")).Namespace(device.key.namespace)
	u, err := client.Get(ctx, device.key.name, metav1.GetOptions{})
	if !apierrors.IsNotFound(err) {
		return client, u, err
	}
	installed, err := b.cluster.deviceResources(ctx)
	if err != nil {
		return nil, nil, err
	}
	if !slices.Contains(installed, "devicestatuses") {
		client = b.cluster.custom.Resource(devices).Namespace(device.key.namespace)
		u, err = client.Get(ctx, device.key.name, metav1.GetOptions{})
		return client, u, err
	}
	u = &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{}}}
	u.SetGroupVersionKind(devices.GroupVersion().WithKind("DeviceStatus"))
	u.SetName(device.key.name)
	u.SetOwnerReferences([]metav1.OwnerReference{deviceOwner(device)})
	u, err = client.Create(ctx, u, metav1.CreateOptions{})
	return client, u, err
}

// resendMembership answers what the edge asks on every connect. It never acks
// the list, so the last one may have been lost with the previous connection.
func (b *Bridge) resendMembership(ctx context.Context, r *request) ([]byte, error) {
	return okContent(), b.devices.reconciler.Repeat(ctx, r.Node, membershipKey)
}

func deviceOwner(device *object) metav1.OwnerReference {
	gvk := kindDevice.info().gvk
	return metav1.OwnerReference{
		APIVersion: gvk.GroupVersion().String(), Kind: gvk.Kind, Name: device.key.name, UID: device.uid, Controller: new(true),
	}
}
