package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"
)

func TestAddress(t *testing.T) {
	for resource, want := range map[string]string{
		"node/edge.1/default/pod/a":  "edge.1 default/pod/a",
		"node/node/null/node/node":   "node null/node/node",
		"node/a":                     "a node/a",
		"ops/v1/job/j/node/a":        "a ops/v1/job/j/node/a",
		"default/pod/a":              "",
		"node":                       "",
		"node//default/pod/a":        "",
		"node/*/default/pod/a":       "",
		"node/a b/default/pod/a":     "",
		"node/a\r\nPUB/default/pod/": "",
	} {
		node, trimmed, err := Address(resource)
		if got := node + " " + trimmed; want == "" && !errors.Is(err, ErrInvalid) || want != "" && (err != nil || got != want) {
			t.Errorf("%q: got %q, %v", resource, got, err)
		}
	}
}

func TestRouting(t *testing.T) {
	for want, e := range map[Kind]Envelope{
		KindReply:   {Header: Header{ParentID: "p", Sync: true, ResourceVersion: "1"}},
		KindCall:    {Header: Header{Sync: true, ResourceVersion: "1"}},
		KindState:   {Route: Route{Operation: OpDelete}},
		KindMessage: {Route: Route{Operation: OpUpdate}},
	} {
		if got := e.Downward(); got != want {
			t.Errorf("%+v is %s, want %s", e, got, want)
		}
	}
	for route, want := range map[Route]bool{
		{SourceController, GroupResource, OpUpdate, "ns/pod/membership"}: true,
		{"anyone", GroupResource, OpInsert, "ns/pod/a"}:                  true,
		{"anyone", GroupResource, OpUpdate, "ns/pod/a"}:                  false,
		{SourceController, GroupResource, OpInsert, "ns/event/a"}:        false,
		{"devicecontroller", "twin", OpUpdate, "membership"}:             false,
		{"router_eventbus", GroupUser, "publish", "topic"}:               false,
	} {
		if route.StockAcks() != want {
			t.Errorf("%+v: want acks %v", route, want)
		}
	}
	for resource, want := range map[string]bool{"null/node/a": true, "node/a": true, "null/node/b": false, "ns/pod/a": false, "x/y/node/a": false} {
		if (Route{Operation: OpDelete, Resource: resource}).DeletesNode("a") != want {
			t.Errorf("deleting %s: want %v", resource, want)
		}
	}
}

func TestEncodingsRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringN(0, 30, -1)
		e := &Envelope{
			Header: Header{ID: text.Draw(t, "id"), ParentID: text.Draw(t, "parent"), Timestamp: rapid.Int64().Draw(t, "time"), ResourceVersion: text.Draw(t, "version")},
			Route:  Route{text.Draw(t, "source"), text.Draw(t, "group"), text.Draw(t, "operation"), text.Draw(t, "resource")},
			Meta:   Meta{Kind: KindState, Seq: rapid.Uint64().Draw(t, "seq"), Key: text.Draw(t, "key")},
			Body:   append([]byte{}, rapid.SliceOf(rapid.Byte()).Draw(t, "body")...),
		}
		if got, err := DecodeNative(e.AppendNative(nil)); err != nil || !reflect.DeepEqual(got, e) {
			t.Fatalf("native: %+v, %v", got, err)
		}
		// A stock edge reads with encoding/json, and must never see the sync flag.
		var stock struct {
			Header Header
			Route  Route
		}
		e.Header.Sync = true
		frame := e.AppendStock(nil)
		if e.Header.Sync = false; json.Unmarshal(frame, &stock) != nil || stock.Header != e.Header || stock.Route != e.Route {
			t.Fatalf("stock: %s", frame)
		}
	})
}

func TestContent(t *testing.T) {
	for body, want := range map[string]string{"": "null", `{"a": 1}`: `{"a": 1}`, "hi \"x\"": `"hi \"x\""`, "\xff\x00": `"/wA="`, `1},"x":{`: `"1},\"x\":{"`} {
		if got := string(Content([]byte(body))); got != want {
			t.Errorf("%q goes as %s, want %s", body, got, want)
		}
	}
}

// readBatch lists what a file holds, as line:ID or line:error.
func readBatch(r io.Reader) (got []string) {
	for reader := NewBatchReader(r); ; {
		switch e, line, err := reader.Next(); {
		case errors.Is(err, io.EOF):
			return got
		case err != nil:
			got = append(got, fmt.Sprint(line, ":error"))
		default:
			got = append(got, fmt.Sprint(line, ":", e.Header.ID))
		}
	}
}

func TestBatchFiles(t *testing.T) {
	const a, b = `{"header":{"msg_id":"a"},"content":"}\"{"}`, `{"header":{"msg_id":"b"},"content":[{}]}`
	var pretty bytes.Buffer
	if err := json.Indent(&pretty, []byte(b), "", ""); err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct{ file, want string }{
		"no final newline":      {a + "\n" + b, "1:a 2:b"},
		"CRLF and blank lines":  {"\r\n" + a + "\r\n \r\n" + b + "\r\n\r\n", "2:a 4:b"},
		"pretty":                {pretty.String() + "\n" + a, "1:b 9:a"},
		"array":                 {"[\n" + a + ",\n" + b + "\n]", "2:a 3:b"},
		"not JSON":              {a + "\noops {\n" + b, "1:a 2:error 3:b"},
		"cut in a string":       {a[:23] + "\n" + b, "1:error 2:b"},
		"cut after a colon":     {a[:10] + "\n" + b + "\n" + a, "1:error 2:b 3:a"},
		"cut at the end":        {a + "\n" + b[:len(b)-1], "1:a 2:error"},
		"wrong type":            {`{"header":{"msg_id":1}}` + "\n" + b, "1:error 2:b"},
		"nested beyond any use": {`{"content":` + strings.Repeat("[", 20000) + strings.Repeat("]", 20000) + "}\n" + b, "1:error 2:b"},
	} {
		for _, r := range []io.Reader{strings.NewReader(c.file), iotest.OneByteReader(strings.NewReader(c.file))} {
			if got := readBatch(r); !slices.Equal(got, strings.Fields(c.want)) {
				t.Errorf("%s: got %v, want %s", name, got, c.want)
			}
		}
	}
	huge := `{"content":"` + strings.Repeat("x", MaxFrame) + "\"}\n" + b
	if got := readBatch(strings.NewReader(huge)); !slices.Equal(got, []string{"1:error", "2:b"}) {
		t.Errorf("too large: %v", got)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte(`{"header":{"msg_id":"a"},"route":{"resource":"node/n/x"},"farhub":{"kind":"event"},"content":{"a":[1]}}` + "\nbody"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if e, err := Decode(data); err == nil {
			if again, err := Decode(e.AppendStock(nil)); err != nil || again.Route != e.Route {
				t.Fatalf("stock round trip: %v", err)
			}
		}
		if e, err := DecodeNative(data); err == nil {
			if again, err := DecodeNative(e.AppendNative(nil)); err != nil || again.Meta != e.Meta || !bytes.Equal(again.Body, e.Body) {
				t.Fatalf("native round trip: %v", err)
			}
		}
	})
}

// Whatever comes before it, an envelope on a line of its own is read.
func FuzzBatchReader(f *testing.F) {
	f.Add(`{"header":{"msg_id":"x`)
	f.Add("{\n\"a\":\n[")
	f.Fuzz(func(t *testing.T, before string) {
		got := readBatch(strings.NewReader(before + "\n" + `{"header":{"msg_id":"last"}}`))
		if want := fmt.Sprint(strings.Count(before, "\n")+2, ":last"); len(got) == 0 || got[len(got)-1] != want {
			t.Fatalf("got %q, want %s at the end", got, want)
		}
	})
}

// A name that is let through is safe as a NATS subject's token and as a file's name.
func FuzzAddress(f *testing.F) {
	f.Add("node/edge.1/default/pod/a")
	f.Add("ops/node/../x")
	f.Fuzz(func(t *testing.T, resource string) {
		node, trimmed, err := Address(resource)
		if err == nil && (node == "" || node[0] == '.' || strings.ContainsAny(node, "*>~/ \t\r\n\x00") || !strings.HasSuffix(resource, trimmed)) {
			t.Fatalf("node %q, resource %q", node, trimmed)
		}
	})
}
