package apiserver_test

import (
	"bufio"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/farhub-io/farhub/pkg/apiserver/access"
	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/identity"
)

func TestOnlyAnAPITokenGivesAccess(t *testing.T) {
	a := start(t)
	ctx, conn := t.Context(), a.client.Conn()
	join := must(a.client.CreateToken(ctx, dispatch.TokenSpec{}))
	expired := must(access.Issue(ctx, conn, "late", access.Admin, time.Nanosecond))

	// Every request also offers a node's certificate.
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := identity.Template(pkix.Name{CommonName: "system:node:n", Organization: []string{"system:nodes"}}, x509.ExtKeyUsageClientAuth, time.Hour)
	cert := must(must(identity.LoadCA(ctx, conn)).Sign(template, key.Public()))
	a.tls.Certificates = []tls.Certificate{{Certificate: [][]byte{cert.Raw}, PrivateKey: key}}

	for _, token := range []string{"", join, join[strings.Index(join, ".")+1:], expired, a.token + "x", "farhub-api.*.>"} {
		stranger := a
		stranger.token = token
		for _, path := range []string{"edgenodes", "/apis", "/openapi/v3", "/version", "/ui/", "/ui/page.js", "/ui/nodes", "/ui/events"} {
			stranger.want(401, "GET", path, "")
		}
	}

	for path, want := range map[string]int{"/ui/nodes": 200, "edgenodes": 401} {
		r := a.request(ctx, http.MethodGet, path, nil)
		r.SetBasicAuth("anyone", a.token)
		if code, _ := a.send(r); code != want {
			t.Errorf("a browser's password gave %d for %s, want %d", code, path, want)
		}
	}

	must(0, access.Revoke(ctx, conn, strings.Split(a.token, ".")[1]))
	a.until("edgenodes", "Unauthorized")
}

func TestAStreamEndsWithItsToken(t *testing.T) {
	a := start(t)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	// open returns nil for a refusal.
	open := func(who api, path string) io.Reader {
		response, err := who.http.Do(who.request(ctx, http.MethodGet, path, nil))
		must(0, err)
		t.Cleanup(func() { _ = response.Body.Close() })
		if response.StatusCode != http.StatusOK {
			return nil
		}
		return response.Body
	}
	const watch, events = "edgenodes?watch=1", "/ui/events"
	kept, revoked, brief := open(a, watch), a.as(access.ReadOnly), a
	streams := map[string]io.Reader{"a revoked watch": open(revoked, watch), "a revoked page": open(revoked, events)}
	// On a slow machine the token may expire before it is used.
	for ttl := 2 * time.Second; streams["an expired watch"] == nil || streams["an expired page"] == nil; ttl *= 2 {
		brief.token = must(access.Issue(ctx, a.client.Conn(), "brief", access.Admin, ttl))
		streams["an expired watch"], streams["an expired page"] = open(brief, watch), open(brief, events)
	}
	must(0, access.Revoke(ctx, a.client.Conn(), strings.Split(revoked.token, ".")[1]))
	for name, stream := range streams {
		if _, err := io.Copy(io.Discard, stream); err != nil {
			t.Fatalf("%s did not end: %v", name, err)
		}
	}
	a.want(201, "POST", "edgenodes", `{"metadata":{"name":"later"}}`)
	if event, err := bufio.NewReader(kept).ReadString('\n'); !strings.Contains(event, "later") {
		t.Errorf("a watch with a good token gave %q, %v", event, err)
	}
}

func TestReadOnlyAccessSeesNoBodiesAndChangesNothing(t *testing.T) {
	a := start(t)
	const secret = "hunter2"
	withCopy := func(text string) string {
		return strings.Replace(text, `"metadata":{`, `"metadata":{"annotations":{"kubectl.kubernetes.io/last-applied-configuration":"`+secret+`"},`, 1)
	}
	body := `"resource":"r","body":{"` + secret + `":"` + secret + `"}`
	a.want(201, apply, "messages/x?fieldManager=m", withCopy(object("Message", "x", `"node":"n",`+body)))
	a.want(201, apply, "rollouts/x?fieldManager=m", withCopy(object("Rollout", "x", `"selector":{},`+body)))
	a.until("edgenodes/n/queue", `"kind":"state"`)

	reader := a.as(access.ReadOnly)
	shown := func(who api, path string) bool {
		if strings.Contains(path, "watch") {
			return strings.Contains(who.firstEvent(path), secret)
		}
		r := who.request(t.Context(), http.MethodGet, path, nil)
		if strings.Contains(path, "includeObject") {
			r.Header.Set("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io")
		}
		code, text := who.send(r)
		if code != http.StatusOK {
			t.Errorf("%s: %s", path, text)
		}
		return strings.Contains(text, secret)
	}
	for _, base := range []string{v1Path + "messages", v1Path + "rollouts", alphaPath + "messages", alphaPath + "rollouts"} {
		for _, view := range []string{"", "/x", "/x/status", "?watch=1", "?includeObject=Object"} {
			if shown(reader, base+view) || !shown(a, base+view) {
				t.Errorf("%s must show the body to an admin only", base+view)
			}
		}
	}
	for _, path := range []string{"edgenodes/n/queue", "/ui/queue?node=n", "/ui/nodes"} {
		if shown(a, path) {
			t.Errorf("%s shows a body", path)
		}
	}

	for _, path := range []string{
		"messages", "messagebatches", "rollouts", "jointokens", "hubs/h/drain",
		"edgenodes/n/call", "edgenodes/n/retry", "edgenodes/n/drop", "edgenodes/n/resync",
	} {
		reader.want(403, "POST", path, "{}", "read-only")
	}
	reader.want(405, "GET", "edgenodes/n/call", "")
	reader.want(403, mergePatch, "rollouts/x/status", "{}")
	reader.want(403, "DELETE", "edgenodes/n", "")
}
