package hub_test

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	"github.com/nats-io/nats.go"
	"github.com/quic-go/quic-go"

	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/edge"
	"github.com/farhub-io/farhub/pkg/hub"
	"github.com/farhub-io/farhub/pkg/transport"
	"github.com/farhub-io/farhub/pkg/wire"
	"github.com/farhub-io/farhub/test/e2e/rig"
)

// stock is an edge that shares no code with the hub: plain gorilla/websocket and encoding/json, as edgecore has.
type stock struct {
	*websocket.Conn
	w *world
}

type stockFrame struct {
	Header  map[string]any
	Route   map[string]string
	Content json.RawMessage
}

func (w *world) stock(name string) stock {
	dialer := websocket.Dialer{TLSClientConfig: got(w.enrol(name, ""))(w)}
	conn, response, err := dialer.Dial("wss://"+w.hubs[0].WebSocket+"/project/"+name+"/events", http.Header{"node_id": {name}, "ConnectionUse": {"msg"}})
	w.must(err)
	_ = response.Body.Close()
	w.Cleanup(func() { _ = conn.Close() })
	w.must(conn.SetReadDeadline(time.Now().Add(rig.Patience)))
	s := stock{conn, w}
	s.write("", "websocket", "resource", "keepalive", "node", `"ping"`)
	return s
}

func (s stock) read() (f stockFrame) {
	s.w.Helper()
	kind, data, err := s.ReadMessage()
	if s.w.must(err); kind != websocket.TextMessage || json.Unmarshal(data, &f) != nil {
		s.w.Fatalf("frame %d: %s", kind, data)
	}
	return f
}

func (s stock) write(parent any, source, group, operation, resource, content string) {
	s.w.must(s.WriteMessage(websocket.TextMessage, fmt.Appendf(nil,
		`{"header":{"msg_id":%q,"parent_msg_id":%q,"timestamp":1},"route":{"source":%q,"group":%q,"operation":%q,"resource":%q},"content":%s}`+"\n",
		wire.NewID(), parent, source, group, operation, resource, content)))
}

func (s stock) ack(f stockFrame) {
	s.write(f.Header["msg_id"], f.Route["source"], f.Route["group"], "response", f.Route["resource"], `"OK"`)
}

func (w *world) publish(line string) (dispatch.Published, error) {
	var result dispatch.Published
	done := make(chan error, 1)
	w.Publish(w.ctx, got(wire.Decode([]byte(line)))(w), 0, func(p dispatch.Published, err error) { result = p; done <- err })
	err := <-done
	return result, err
}

func TestAStockEdge(t *testing.T) {
	w := newWorld(t, hub.Config{})
	s := w.stock("edge-1")
	const object = `{"kind":"ConfigMap","apiVersion":"v1","data":{"n":9007199254740993}}`
	push := got(w.publish(`{"header":{"msg_id":"m1","timestamp":5,"resourceversion":"41"},"content":` + object +
		`,"route":{"source":"edgecontroller","group":"resource","operation":"update","resource":"node/edge-1/shop/configmap/menu"}}`))(w)
	f := s.read()
	if fmt.Sprint(f.Header) != "map[msg_id:m1 resourceversion:41 timestamp:5]" || f.Route["resource"] != "shop/configmap/menu" || string(f.Content) != object {
		t.Errorf("push: %v %v %s", f.Header, f.Route, f.Content)
	}
	s.ack(f)
	w.expectOutcome(push.Receipt, dispatch.Acked)

	if _, err := w.publish(`{"route":{"resource":"shop/configmap/menu"}}`); !errors.Is(err, dispatch.ErrInvalid) {
		t.Errorf("with no node: %v", err)
	}
	if p := got(w.publish(`{"route":{"source":"edgemgr","operation":"get","resource":"node/edge-1/membership"}}`))(w); p.Action != dispatch.Skipped {
		t.Errorf("cloud-only: %+v", p)
	}
	mqtt := got(w.publish(`{"route":{"source":"router_eventbus","group":"user","operation":"publish","resource":"node/edge-1/lamp"},"content":"on"}`))(w)
	if w.expectOutcome(mqtt.Receipt, dispatch.Sent); s.read().Route["resource"] != "lamp" {
		t.Error("something came before the publish")
	}

	s.write("", "edged", "meta", "query", "shop/secret/x", "null")
	if f := s.read(); f.Route["operation"] != "error" || f.Route["group"] != "resource" || f.Header["parent_msg_id"] == nil {
		t.Errorf("a request with no handler: %+v", f)
	}
	s.write("", "bus", "user", "upload", "a/user/temp", `"21"`)
	if e := w.read("g", 1)[0]; e.Node != "edge-1" || e.Text() != "21" {
		t.Errorf("event: %+v", e)
	}

	queued := w.send("edge-1", dispatch.Message{})
	s.read()
	got(w.publish(`{"route":{"source":"edgecontroller","group":"resource","operation":"delete","resource":"node/edge-1/null/node/edge-1"}}`))(w)
	if _, data, err := s.ReadMessage(); err == nil || !strings.Contains(err.Error(), "node_deleted") {
		t.Errorf("after the node's delete: %s, %v", data, err)
	}
	w.expectOutcome(queued, dispatch.Dropped)
}

func TestAStockEdgeHasSixteenInFlightAndAnswersHTTPCalls(t *testing.T) {
	w := newWorld(t, hub.Config{AckTimeout: time.Hour})
	w.sendMany("n", 200, 1)
	s := w.stock("n")
	for range wire.StockWindow {
		s.read()
	}
	for operation, want := range map[string]string{"upload": "418 tea <nil>", "": `edge error from n: "tea"`} {
		results := make(chan string, 1)
		go func() {
			response, err := w.CallHTTP(w.ctx, "n", dispatch.HTTPRequest{Method: "post", Port: 8080, Path: "/a:b", Body: []byte("hi")})
			if err != nil {
				results <- err.Error()
			} else {
				results <- fmt.Sprintf("%d %s %v", response.Status, response.Body, err)
			}
		}()
		f := s.read() // not a seventeenth entry
		if f.Route["resource"] != "8080:/a%3Ab" || f.Route["operation"] != "POST" || f.Header["sync"] != nil || !strings.Contains(string(f.Content), `"body":"aGk="`) {
			t.Fatalf("call: %+v %s", f, f.Content)
		}
		s.write(f.Header["msg_id"], "servicebus", "user", operation, "", `{"status_code":418,"body":"dGVh"}`)
		if result := receive(w, results); result != want {
			t.Errorf("got %s, want %s", result, want)
		}
	}
}

func TestTheCSISocketReachesANodeOnAnotherReplica(t *testing.T) {
	w := newWorld(t, hub.Config{})
	path := filepath.Join(t.TempDir(), "s")
	other := got(hub.StartLocal(w.ctx, w.url, hub.Config{}, got(net.Listen("unix", path))(w)))(w)
	defer func() { w.must(other.Stop()) }()
	ask := func(request string, edge func()) (f stockFrame) {
		conn := got(net.Dial("unix", path))(w)
		defer func() { _ = conn.Close() }()
		_, _ = io.WriteString(conn, request) // an oversized one is refused before it is all written
		edge()
		reply := make([]byte, 10480) // the driver reads once
		w.must(json.Unmarshal(reply[:got(conn.Read(reply))(w)], &f))
		return f
	}
	const request = `{"header":{"msg_id":"c1"},"route":{"source":"cloudhub","group":"resource","operation":"createvolume","resource":"node/n/default/volume/v"},"content":"{\"name\":\"v\"}"}`
	for bad, why := range map[string]string{
		request: "offline", "{]": "JSON", `{"route":{"resource":"node/>/x"}}`: "node name", `{"content":"` + strings.Repeat("x", 1<<20): "at most",
		strings.Repeat("[", 20_000): "depth",
	} {
		if f := ask(bad, func() {}); f.Route["operation"] != "error" || !strings.Contains(string(f.Content), why) {
			t.Errorf("want an error about %s: %s", why, f.Content)
		}
	}
	s := w.stock("n")
	s.write("", "edged", "meta", "query", "x", "null")
	s.read() // so the session has started
	f := ask(request, func() {
		call := s.read()
		if call.Route["resource"] != "default/volume/v" || string(call.Content) != `"{\"name\":\"v\"}"` {
			t.Errorf("call: %+v %s", call, call.Content)
		}
		s.write("c1", "cloudhub", "resource", "response", "default/volume/v", `{"volume":{}}`)
	})
	if f.Header["parent_msg_id"] != "c1" || string(f.Content) != `"`+base64.StdEncoding.EncodeToString([]byte(`{"volume":{}}`))+`"` {
		t.Errorf("reply: %+v %s", f, f.Content)
	}
}

func TestBadFramesCloseOnlyTheirOwnConnection(t *testing.T) {
	w := newWorld(t, hub.Config{Keepalive: 3 * time.Second})
	w.join(edge.Config{Node: "bystander", Hubs: []string{w.hubs[0].QUIC}})
	expect := func(name string, reason wire.Reason) {
		w.status(name, name, func(q *dispatch.Queue) bool { return q.Node.Session.Reason == reason })
	}
	for name, frame := range map[string]string{
		"not-json": "hello", "cut-short": `{"header":{"msg_id":"a"`, "nested": `{"content":` + strings.Repeat("[", 100_000),
		"long-id": `{"header":{"msg_id":"` + strings.Repeat("x", 5000) + `"}}`,
	} {
		w.must(w.stock(name).WriteMessage(websocket.TextMessage, []byte(frame)))
		expect(name, wire.ReasonBadFrame)
	}
	// A frame's own header, masked: one that claims a gigabyte, and one whose kilobyte never comes.
	got(w.stock("oversized").NetConn().Write([]byte{0x81, 0xff, 0, 0, 0, 0, 0x40, 0, 0, 0, 1, 2, 3, 4}))(w)
	got(w.stock("trickled").NetConn().Write([]byte{0x81, 0xfe, 4, 0, 1, 2, 3, 4, 'x'}))(w)
	expect("oversized", wire.ReasonBadFrame)
	expect("trickled", wire.ReasonKeepalive)

	for name, c := range map[string]struct {
		size   uint32
		data   string
		reason wire.Reason
	}{
		"quic-oversized": {1 << 30, "", wire.ReasonBadFrame}, "quic-garbage": {3, "}}\n", wire.ReasonBadFrame},
		"quic-kind": {28, `{"farhub":{"kind":"state"}}` + "\n", wire.ReasonBadFrame}, "quic-trickled": {1000, "{", wire.ReasonKeepalive},
	} {
		conn, stream := w.bareQUIC(name, got(w.enrol(name, ""))(w))
		opened := 0
		for _, err := conn.OpenUniStream(); err == nil; _, err = conn.OpenUniStream() {
			opened++
		}
		if opened != transport.MaxStreams {
			t.Errorf("%d streams could be opened", opened)
		}
		got(stream.Write(append(binary.BigEndian.AppendUint32(nil, c.size), c.data...)))(w)
		expect(name, c.reason)
	}

	for _, what := range []string{"root", "page.x", "call", "probe", "other"} {
		msg := &nats.Msg{Subject: broker.LiveSubject("bystander", what), Data: []byte("\x01junk"), Header: nats.Header{"Nats-Sequence": {"99999"}}}
		w.must(w.Conn().NC.PublishMsg(msg))
	}
	w.must(w.Conn().NC.Publish(broker.HubSubject(w.hubs[0].ID), []byte("junk")))
	w.counted("farhub_foreign_messages_total", "")
	w.expectOutcome(w.send("bystander", dispatch.Message{}), dispatch.Acked)
	if n := got(w.Node(w.ctx, "bystander"))(w); n.Session.Epoch != 1 {
		t.Errorf("the bystander: %+v", n.Session)
	}
}

func (w *world) bareQUIC(name string, creds *tls.Config) (*quic.Conn, *quic.Stream) {
	creds.NextProtos = []string{transport.ALPN}
	conn := got(quic.DialAddr(w.ctx, strings.TrimPrefix(w.hubs[0].QUIC, "quic://"), creds, nil))(w)
	w.Cleanup(func() { _ = conn.CloseWithError(0, "") })
	stream, hello := got(conn.OpenStreamSync(w.ctx))(w), got(json.Marshal(native(name)))(w)
	got(stream.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(hello))), hello...)))(w)
	got(stream.Read(make([]byte, 1)))(w)
	return conn, stream
}

func TestOnQUICALargeBodyHoldsUpNoCall(t *testing.T) {
	w := newWorld(t, hub.Config{WriteTimeout: time.Hour, Keepalive: time.Hour})
	conn, ordered := w.bareQUIC("n", got(w.enrol("n", ""))(w))
	w.send("n", dispatch.Message{Body: make([]byte, wire.MaxBody)})
	got(io.CopyN(io.Discard, ordered, 10_000))(w) // the body has started, and is never read further

	ctx, cancel := context.WithCancel(w.ctx)
	ended := make(chan struct{})
	go func() { _, _ = w.Call(ctx, "n", "urgent", nil); close(ended) }()
	frame := got(io.ReadAll(got(conn.AcceptUniStream(w.ctx))(w)))(w)
	if e := got(wire.DecodeNative(frame[4:]))(w); e.Route.Resource != "urgent" {
		t.Errorf("got %+v", e)
	}
	cancel()
	<-ended
}
