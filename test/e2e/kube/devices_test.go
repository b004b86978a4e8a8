package kube

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/farhub-io/farhub/pkg/wire"
)

func twinRoute(operation, resource string) wire.Route {
	return wire.Route{Source: "twin", Group: "resource", Operation: operation, Resource: resource}
}

func (s *space) setDevice(node, protocol string) {
	s.t.Helper()
	s.apply(s.t, s.name, fmt.Sprintf(`
{"apiVersion":"devices.kubeedge.io/v1beta1","kind":"DeviceModel","metadata":{"name":"sensor"},"spec":{"protocol":"modbus"}}
{"apiVersion":"devices.kubeedge.io/v1beta1","kind":"Device","metadata":{"name":"boiler","labels":{"description":"cellar"}},
 "spec":{"nodeName":%q,"deviceModelRef":{"name":"sensor"},"protocol":{"protocolName":%q},"properties":[{"name":"heat"}]}}`, node, protocol))
}

// awaitMembers waits for the latest membership to be the given JSON list.
func (e *edge) awaitMembers(list string) {
	e.t.Helper()
	eventually(e.t, e.Name+" has the members "+list, func() bool {
		all := e.pushed("membership/detail/result")
		return len(all) > 0 && strings.Contains(all[len(all)-1].Text(), `"devices":`+list)
	})
}

func devices(t *testing.T, f *farhub, s *space) {
	e, other := f.join(t, "edge"), f.join(t, "other")
	askMembers := func() { check(t, e.askOK(twinRoute("get", "membership/detail"), `{"operation":"detail"}`)) }
	askMembers()
	s.flush(e) // All is well without the CRDs.

	// As up to v1.22, with no DeviceStatus.
	s.install(t, deviceCRD("Device"), deviceCRD("DeviceModel"))
	device, model := s.row("device", "boiler"), s.row("devicemodel", "sensor")
	e.withhold.Store(new(func(m *wire.Envelope) bool { return m.Route.Resource == model }))
	s.setDevice(e.Name, "modbus")
	members := fmt.Sprintf(`[{"id":"%s/boiler","name":"boiler","description":"cellar"}]`, s.name)
	e.awaitMembers(members)
	e.awaitRow(model, "modbus")
	s.flush(e)
	equal(t, "pushes before the model's ack", e.got(device), nil)
	e.withhold.Store(nil)
	check(t, e.link.Load().Ack(t.Context(), e.pushed(model)[0]))
	e.awaitRow(device, "heat")
	equal(t, "route", e.pushed(device)[0].Route, wire.Route{Source: "devicecontroller", Group: "resource", Operation: "insert", Resource: device})
	before := len(e.got("membership"))
	askMembers()
	eventually(t, "the membership is repeated", func() bool { return len(e.got("membership")) > before })

	now := time.Now().UnixMilli()
	reportTwin := func(e *edge, value string, at int64) error {
		v := map[string]any{"value": value, "metadata": map[string]any{"timestamp": at}}
		twin := map[string]any{"actual": v, "expected": v, "metadata": map[string]any{"type": "int"}}
		return e.askOK(twinRoute("update", "device/"+s.name+"/boiler/twin/edge_updated"), map[string]any{"twin": map[string]any{"heat": twin, "unknown": twin}})
	}
	reportState := func(state string, at int64) {
		reply := must(e.ask(twinRoute("update", "device/"+s.name+"/boiler/state/update"),
			fmt.Sprintf(`{"timestamp":%d,"device":{"name":"boiler","state":%q,"lastOnlineTime":"noon"}}`, at, state)))(t)
		equal(t, "confirmation", reply.Route, wire.Route{Source: "devicecontroller", Group: "twin", Operation: "response", Resource: "twin"})
	}
	status := func(kind string) string {
		return must(s.Kubectl(t.Context(), "", "-n", s.name, "get", kind+".v1beta1.devices.kubeedge.io", "boiler", "-o",
			"jsonpath={.status.twins[*].reported.value} {.status.twins[*].observedDesired.value} {.status.state} {.metadata.ownerReferences[0].kind}"))(t)
	}
	check(t, reportTwin(e, "20", now))
	reportState("ok", now)
	equal(t, "the Device's status", status("devices"), "20 20 ok ")

	s.install(t, deviceCRD("DeviceStatus"))
	for _, report := range []struct {
		value, state string
		at           int64
	}{{"21", "online", now + 2}, {"5", "offline", now + 1}} { // The second is a late resend.
		check(t, reportTwin(e, report.value, report.at))
		reportState(report.state, report.at)
	}
	equal(t, "the DeviceStatus", status("devicestatuses"), "21 21 online Device")
	denied(t, "another's device", reportTwin(other, "99", now+3))

	s.setDevice(other.Name, "modbus")
	other.awaitMembers(members)
	other.awaitRow(device, other.Name)
	e.awaitMembers("[]")
	e.awaitGone(device)
	e.awaitGone(model)
	for _, row := range []string{device, model} {
		all := e.pushed(row)
		if last := all[len(all)-1]; !strings.Contains(last.Text(), `"modbus"`) {
			t.Errorf("the edge cannot find the mapper for %s", last.Body)
		}
	}
}
