package apiserver_test

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/farhub-io/farhub/pkg/wire"
)

func TestBadInputIsRefusedWithAReason(t *testing.T) {
	a := start(t)
	message := func(spec string) string { return object("Message", "m", spec) }
	body := func(json string) string { return message(`"node":"n","resource":"r","body":` + json) }
	nested := func(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	laughs := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := range 12 {
		laughs += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 9))
	}
	for _, tc := range []struct {
		code                       int
		method, path, body, reason string
	}{
		{400, "POST", "messages", body("1")[:60], "unexpected end"},
		{400, "POST", "messages", body(nested(100_000)), "nested more than 256"},
		{400, "POST", "edgenodes", "{\"a\":\"\xff\",\"a\":" + nested(256) + `}`, "nested more than 256"},
		{400, mergePatch, "edgenodes/n", strings.Repeat(`{"a":`, 9000) + "1" + strings.Repeat("}", 9000), "nested more than 256"},
		{400, mergePatch, "edgenodes/n", `{"a":` + nested(100) + strings.Repeat(" ", 2<<20) + `}`, "nested more than 74"},
		{400, "POST application/yaml", "messages", "spec:\n  body: " + nested(100_000), "depth"},
		{400, "POST application/yaml", "messages", "spec:\n  body: " + nested(201), "nested more than 200"},
		{400, "POST application/yaml", "messages", "spec:\n  node: \x00", "control characters"},
		{400, "POST", "messages", body("\"\x00\""), "invalid character"},
		{400, "POST", "messages", body(nested(201)), "nested more than 200"},
		{400, "POST", "messages", body("1e999"), "float64"},
		{400, "POST", "messages", body("\"\xff\""), "UTF-8"},
		{400, "POST application/yaml", "messages", laughs, "aliasing"},
		{415, "POST application/vnd.kubernetes.protobuf", "messages", "k8s\x00", "application/json"},
		{400, "POST", "messages?fieldValidation=Strict", message(`"node":"n","resource":"r","ttl":1`), "spec.ttl"},
		{422, "POST", "messages", message(`"node":"n.>","resource":"r"`), "spec.node"},
		{422, "POST", "messages", message(`"node":"n\r\nPUB x","resource":"r"`), "spec.node"},
		{422, "POST", "messages", message(`"node":"n","resource":"\u001b[2J"`), "control characters"},
		{422, "POST", "messages", message(`"node":"n","resource":"` + strings.Repeat("r", 1025) + `"`), "1024"},
		{422, "POST", "messages", message(`"node":"n","resource":"r","version":"v1"`), "whole number"},
		{422, "POST", "messages", message(`"node":"n","resource":"r","version":"1","ttlSeconds":1`), "does not expire"},
		{422, "POST", "messages", object("Message", "a*", `"node":"n","resource":"r"`), "metadata.name"},
		{422, "POST", "messagebatches", `{"messages":[` + strings.Repeat("{},", 10_000) + `{}]}`, "at most 10000"},
		{422, "POST", "edgenodes", `{"metadata":{"name":"*"}}`, "metadata.name"},
		{422, "POST", "rollouts", object("Rollout", "r", `"resource":"k"`), "write {} to select every node"},
		{422, "POST", "rollouts", object("Rollout", "r", `"selector":{},"resource":"k","waveSize":0`), "spec.waveSize"},
		{422, "POST", "rollouts", object("Rollout", "r", `"selector":{},"resource":"k","maxFailures":"few"`), "spec.maxFailures"},
		{422, "POST", "jointokens", object("JoinToken", "t", `"uses":-1`), "spec.uses"},
		{422, "POST", "edgenodes/n/call", `{"spec":{"resource":"r","timeoutSeconds":31}}`, "between 0 and 30"},
		{422, "POST", "edgenodes/n/drop", `{}`, "seq"},
		{400, "POST", "edgenodes/*/resync", `{}`, "node name"},
		{400, "GET", "edgenodes/%3E/queue", "", "node name"},
		{400, "GET", "/ui/queue?node=a%0Ab", "", "node name"},
		{404, "POST", "hubs/*/drain", `{}`, "not found"},
		{400, "GET", "edgenodes?limit=1&continue=junk", "", "continue"},
	} {
		a.want(tc.code, tc.method, tc.path, tc.body, tc.reason)
	}
	if nodes := must(a.client.Nodes(t.Context())); len(nodes) > 0 {
		t.Errorf("bad input was sent: %v", nodes)
	}
	a.want(201, "POST", "messages", body(nested(200)))
}

func TestSizeLimits(t *testing.T) {
	a := start(t)
	sized := func(n int) string {
		return `{"messages":[{"node":"n","resource":"r","body":"` + strings.Repeat("x", n-2) + `"}]}`
	}
	a.want(422, "POST", "messagebatches", sized(wire.MaxBody+1), "16777216")
	a.want(201, "POST", "messagebatches", sized(wire.MaxBody), `"accepted":1`)

	// The claim alone is refused, and an unannounced excess once it has come.
	a.wantRaw(413, "the limit is 17825792 bytes", "Content-Length: 1000000000\r\n\r\n", false)
	a.wantRaw(413, "for YAML", "Content-Type: Application/YAML\r\nContent-Length: 3145729\r\n\r\n", false)
	a.wantRaw(413, "for YAML", "Content-Type: application/yaml\r\nTransfer-Encoding: chunked\r\n\r\n300001\r\n"+strings.Repeat(" ", 3<<20+1)+"\r\n0\r\n\r\n", false)
}

func TestAStalledRequestEndsAndHoldsUpNobody(t *testing.T) {
	a := start(t)
	a.wantRaw(400, "cut short", "Content-Length: 100\r\n\r\n{", true)
	stalled := make(chan struct{})
	go func() {
		defer close(stalled)
		a.wantRaw(408, "slower than", "Content-Length: 17000000\r\n\r\n"+strings.Repeat(" ", 100_000), false)
	}()
	a.want(201, "POST", "messages", object("Message", "m", `"node":"n","resource":"r"`))
	<-stalled
}

// drip gives one space at a time until it is closed.
type drip chan struct{}

func (d drip) Read(p []byte) (int, error) {
	select {
	case <-d:
		return 0, io.EOF
	case <-time.After(100 * time.Millisecond):
		return copy(p, " "), nil
	}
}

func TestATrickleOverHTTP2IsRefused(t *testing.T) {
	a := start(t)
	transport := &http.Transport{TLSClientConfig: a.tls.Clone(), Protocols: new(http.Protocols)}
	transport.Protocols.SetHTTP2(true)
	defer transport.CloseIdleConnections()
	a.http = &http.Client{Transport: transport}
	body := make(drip)
	defer close(body)
	if code, text := a.send(a.request(t.Context(), "POST", "messages", body)); code != 408 || !strings.Contains(text, "slower than") {
		t.Errorf("got %d %s", code, text)
	}
}

func TestAWatchWithABodyEndsWithItsCaller(t *testing.T) {
	a := start(t)
	conn := must(tls.Dial("tcp", a.addr, a.tls))
	defer func() { _ = conn.Close() }()
	must(0, conn.SetDeadline(time.Now().Add(time.Minute)))
	must(0, a.request(t.Context(), "GET", "hubs?watch=1", strings.NewReader("{}")).Write(conn))
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	must(0, err)
	defer func() { _ = response.Body.Close() }()
	must(0, conn.CloseWrite())
	if _, err := io.Copy(io.Discard, response.Body); err != nil || response.StatusCode != http.StatusOK {
		t.Errorf("got %d, %v", response.StatusCode, err)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	a := start(t)
	a.want(201, "POST", "messages", "\ufeff\r\n"+strings.ReplaceAll(object("Message", "json", `"node":"n","resource":"r"`), ",", ",\r\n\t"))
	a.want(201, "POST application/yaml", "messages", "\ufeff---\r\n\r\nmetadata:\r\n  name: yaml\r\nspec:\r\n  node: n1\r\n  resource: r")
}

// wantRaw posts the rest of a request's head and body as they are given.
func (a api) wantRaw(code int, phrase, rest string, hangUp bool) {
	conn := must(tls.Dial("tcp", a.addr, a.tls))
	defer func() { _ = conn.Close() }()
	must(0, conn.SetDeadline(time.Now().Add(time.Minute)))
	must(fmt.Fprintf(conn, "POST %smessages HTTP/1.1\r\nHost: api\r\nAuthorization: Bearer %s\r\n%s", v1Path, a.token, rest))
	if hangUp {
		must(0, conn.CloseWrite())
	}
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	must(0, err)
	defer func() { _ = response.Body.Close() }()
	if text := string(must(io.ReadAll(response.Body))); response.StatusCode != code || !strings.Contains(text, phrase) {
		a.Errorf("got %d %s; want %d with %q", response.StatusCode, text, code, phrase)
	}
}
