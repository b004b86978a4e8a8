package hub_test

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/farhub-io/farhub/pkg/broker/brokertest"
	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/edge"
	"github.com/farhub-io/farhub/pkg/hub"
	"github.com/farhub-io/farhub/pkg/identity"
	"github.com/farhub-io/farhub/pkg/wire"
)

// ask makes a request to the enrolment port, as edgecore does.
func (w *world) ask(path string, creds *tls.Config, body []byte, header ...string) (int, []byte) {
	w.Helper()
	if creds == nil {
		creds = &tls.Config{RootCAs: got(identity.LoadCA(w.ctx, w.Conn()))(w).Pool()}
	}
	request := got(http.NewRequestWithContext(w.ctx, http.MethodGet, "https://"+w.hubs[0].Enrol+path, bytes.NewReader(body)))(w)
	for pair := range slices.Chunk(header, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response, err := (&http.Client{Transport: &http.Transport{TLSClientConfig: creds, DisableKeepAlives: true}}).Do(request)
	w.must(err)
	defer func() { _ = response.Body.Close() }()
	return response.StatusCode, got(io.ReadAll(response.Body))(w)
}

// greedyRequest asks for far more than a node may have.
func (w *world) greedyRequest() []byte {
	key := got(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(w)
	template := &x509.CertificateRequest{Subject: pkix.Name{CommonName: "admin", Organization: []string{"system:masters"}}, DNSNames: []string{"localhost"}}
	return got(x509.CreateCertificateRequest(rand.Reader, template, key))(w)
}

func bearer(token string) string { _, rest, _ := strings.Cut(token, "."); return "Bearer " + rest }

func (w *world) expectDenied(err error, why string) {
	if w.Helper(); !errors.Is(err, edge.ErrEnrolment) || !strings.Contains(err.Error(), why) {
		w.Errorf("got %v, want a refusal that says %q", err, why)
	}
}

func (w *world) tokenFor(spec dispatch.TokenSpec) string { return got(w.CreateToken(w.ctx, spec))(w) }

func TestACertificateIsGoodForItsOwnNodeOnly(t *testing.T) {
	onBoth(t, hub.Config{}, func(w *world) {
		creds := got(w.enrol("a", ""))(w)
		for _, name := range []string{"b", "", "a.>"} {
			_, err := w.dial(0, creds, native(name))
			w.expectReason(err, wire.ReasonIdentity)
		}
		_, err := w.dial(0, creds, wire.Hello{Node: "a", Protocol: 99})
		w.expectReason(err, wire.ReasonProtocol)
		if _, err := w.dial(0, &tls.Config{RootCAs: creds.RootCAs}, native("a")); err == nil {
			w.Error("connected with no certificate")
		}
		request := w.greedyRequest()
		if status, text := w.ask("/edge.crt", creds, request, "NodeName", "b"); status != http.StatusUnauthorized {
			w.Errorf("renewing as another node: %d %s", status, text)
		}
	})
}

func TestTheCASignsOnlyWhatIsEntitled(t *testing.T) {
	w := newWorld(t, hub.Config{})
	request := w.greedyRequest()
	_, der := w.ask("/edge.crt", nil, request, "NodeName", "n", "Authorization", bearer(w.token), "ExtKeyUsages", "[1]")
	cert := got(x509.ParseCertificate(der))(w)
	if cert.Subject.String() != "CN=system:node:n,O=system:nodes" || cert.DNSNames != nil || cert.IsCA ||
		!slices.Equal(cert.ExtKeyUsage, []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}) {
		t.Errorf("issued %s, %v, %v", cert.Subject, cert.DNSNames, cert.ExtKeyUsage)
	}
	forged := slices.Clone(request)
	forged[len(forged)-1] ^= 1
	for why, c := range map[string]struct {
		name, bearer string
		body         []byte
		status       int
	}{
		"unknown or revoked": {"n", bearer(w.token) + "X", request, http.StatusUnauthorized},
		"node name":          {"a.*", bearer(w.token), request, http.StatusBadRequest},
		"PKCS":               {"n", bearer(w.token), request[:40], http.StatusBadRequest},
		"verification":       {"n", bearer(w.token), forged, http.StatusBadRequest},
		"too large":          {"n", bearer(w.token), make([]byte, 20_000), http.StatusBadRequest},
		"token create":       {"n", "Bearer fh1.*.>", request, http.StatusUnauthorized},
	} {
		if status, text := w.ask("/edge.crt", nil, c.body, "NodeName", c.name, "Authorization", c.bearer); status != c.status || !strings.Contains(string(text), why) {
			t.Errorf("%s: %d %s", why, status, text)
		}
	}
}

func TestTokenLimits(t *testing.T) {
	w := newWorld(t, hub.Config{})
	limited, results := w.tokenFor(dispatch.TokenSpec{Uses: 3}), make(chan error)
	for i := range 12 {
		client := got(edge.New(w.config(edge.Config{Node: fmt.Sprint("n", i), Token: limited, Enrol: []string{w.hubs[i%2].Enrol}})))(w)
		go func() { _, err := client.Enrol(w.ctx); results <- err }()
	}
	joined := 0
	for range 12 {
		if err := <-results; err == nil {
			joined++
		} else {
			w.expectDenied(err, "3 uses")
		}
	}
	if tokens := got(w.Tokens(w.ctx))(w); joined != 3 || len(tokens) != 2 || tokens[1].Used != 3 {
		t.Errorf("%d joined; tokens %+v", joined, tokens)
	}

	_, err := w.enrol("x", w.tokenFor(dispatch.TokenSpec{TTL: time.Nanosecond}))
	w.expectDenied(err, "expired")
	_, err = w.enrol("x", w.tokenFor(dispatch.TokenSpec{Node: "y"}))
	w.expectDenied(err, "another node")
	secret := w.token[strings.LastIndexByte(w.token, '.')+1:]
	for _, record := range got(w.Conn().Meta.List(w.ctx, w.Conn().Meta.Prefix+">"))(w) {
		if strings.Contains(record.Subject+string(record.Data), secret) {
			t.Errorf("%s holds a token", record.Subject)
		}
	}
	w.must(w.RevokeToken(w.ctx, w.token))
	_, err = w.enrol("x", w.token)
	w.expectDenied(err, "revoked")
}

func TestEnrollingANameAgain(t *testing.T) {
	w := newWorld(t, hub.Config{})
	keadm := func(want int) {
		if status, _ := w.ask("/node/n", nil, nil); status != want {
			t.Helper()
			t.Errorf("/node/n answers %d, want %d", status, want)
		}
	}
	once := w.tokenFor(dispatch.TokenSpec{Uses: 1})
	got(w.enrol("n", once))(w)
	old := got(w.enrol("n", once))(w) // a retry, before the first connection
	keadm(http.StatusNotFound)
	first := got(w.dial(0, old, native("n")))(w)
	keadm(http.StatusOK)
	_, err := w.enrol("n", "")
	w.expectDenied(err, "--node n")

	backlog, own := w.send("n", dispatch.Message{}), w.tokenFor(dispatch.TokenSpec{Node: "n"})
	keadm(http.StatusNotFound)
	successor := got(w.enrol("n", own))(w)
	keadm(http.StatusOK)
	got(w.dial(1, old, native("n")))(w) // not retired yet
	w.expectClose(first, wire.ReasonReplaced)
	if e := got(got(w.dial(0, successor, native("n")))(w).Read())(w); e.Header.ID != backlog.ID {
		t.Errorf("the backlog: %+v", e)
	}
	_, err = w.dial(1, old, native("n"))
	w.expectReason(err, wire.ReasonRetired)
	w.status("n", "a refill, and the refusal", func(q *dispatch.Queue) bool {
		return q.Node.Fill == 1 && q.Node.Online && strings.Contains(q.Node.Refusal.Reason, "retired")
	})
}

func TestCertificatesRotateWithoutARefill(t *testing.T) {
	onBoth(t, hub.Config{CertLife: 8 * time.Second}, func(w *world) {
		dir := w.TempDir()
		n := w.join(edge.Config{Node: "n", Dir: dir})
		w.status("n", "a renewal", func(q *dispatch.Queue) bool { return q.Node.Identity.Generation >= 2 && q.Node.Fill == 0 })
		n.stop()
		w.join(edge.Config{Node: "n", Dir: dir, Token: "none is needed"})
		w.expectOutcome(w.send("n", dispatch.Message{}), dispatch.Acked)
	})
}

func TestRevokedAndDeletedNodesStayOut(t *testing.T) {
	onBoth(t, hub.Config{}, func(w *world) {
		for reason, bar := range map[wire.Reason]func(context.Context, string) error{wire.ReasonRevoked: w.Revoke, wire.ReasonDeleted: w.DeleteNode} {
			name, dir := string(reason), w.TempDir()
			n := w.join(edge.Config{Node: name, Dir: dir, OnMessage: func(context.Context, *edge.Message) error { return errors.New("later") }})
			earlier := w.tokenFor(dispatch.TokenSpec{Node: name})
			unused, queued := got(w.enrol(name, earlier))(w), w.send(name, dispatch.Message{Key: "k"})
			w.must(bar(w.ctx, name))
			w.expectReason(receive(w, n.ended), reason)
			w.expectReason(receive(w, w.start(edge.Config{Node: name, Dir: dir}).ended), reason)
			_, err := w.dial(1, unused, native(name))
			w.expectReason(err, reason)
			_, err = w.enrol(name, earlier)
			w.expectDenied(err, "--node")

			w.join(edge.Config{Node: name, Dir: dir, Token: w.tokenFor(dispatch.TokenSpec{Node: name})})
			w.expectOutcome(queued, map[wire.Reason]dispatch.Outcome{wire.ReasonRevoked: dispatch.Acked, wire.ReasonDeleted: dispatch.Dropped}[reason])
		}
	})
}

func TestASessionResumesOnAnyReplicaAndIsCheckedAsUsual(t *testing.T) {
	onBoth(t, hub.Config{}, func(w *world) {
		creds, resumed := got(w.enrol("n", ""))(w), make(chan bool, 8)
		creds.ClientSessionCache = tls.NewLRUClientSessionCache(1)
		creds.VerifyConnection = func(s tls.ConnectionState) error { resumed <- s.DidResume; return nil }
		dial := func(i int, name string, wantResumed bool) error {
			_, err := w.dial(i, creds, native(name))
			if receive(w, resumed) != wantResumed {
				w.Fatalf("on hub %d, resumed is not %t", i, wantResumed)
			}
			return err
		}
		w.must(dial(0, "n", false))
		w.must(dial(1, "n", true))
		w.expectReason(dial(0, "other", true), wire.ReasonIdentity)
		w.must(w.Revoke(w.ctx, "n"))
		w.expectReason(dial(1, "n", true), wire.ReasonRevoked)
	})
}

func TestANewAdvertisedNameIsServedUnderTheSameCA(t *testing.T) {
	w := newWorld(t, hub.Config{})
	creds := got(w.enrol("n", ""))(w)
	creds.ServerName = "hub.example.com"
	if _, err := w.dial(0, creds, native("n")); err == nil {
		t.Fatal("the name is served before it is advertised")
	}
	w.addHub(hub.Config{Advertise: []string{"hub.example.com"}})
	got(w.dial(2, creds, native("n")))(w)
}

func TestAnOperatorsOwnCA(t *testing.T) {
	w := newWorld(t, hub.Config{})
	own := got(identity.NewCA())(w)
	if _, err := hub.StartLocal(w.ctx, w.url, hub.Config{CA: own}, nil); err == nil {
		t.Error("a second CA was accepted")
	}
	w.url = brokertest.Server(t)
	w.addHub(hub.Config{CA: own})
	w.hubs = []*hub.Local{w.addHub(hub.Config{})}
	if _, der := w.ask("/ca.crt", &tls.Config{RootCAs: own.Pool()}, nil); !bytes.Equal(der, own.Cert.Raw) {
		t.Error("another replica serves another CA")
	}
}

func TestNoSecretReachesTheLog(t *testing.T) {
	w := newWorld(t, hub.Config{})
	const body = "TOP-SECRET"
	conn := w.raw(wire.Hello{Node: "n"})
	w.send("n", dispatch.Message{Body: []byte(body)})
	w.must(conn.Write(got(conn.Read())(w).Refusal(body), &wire.Envelope{Header: wire.Header{ID: strings.Repeat("x", 2000)}, Body: []byte(body)}))
	w.expectClose(conn, wire.ReasonBadFrame)
	_, err := w.enrol("n", w.token)
	w.expectDenied(err, "taken")
	w.must(errors.Join(w.hubs[0].Stop(), w.hubs[1].Stop()))
	log := w.log.String()
	if !strings.Contains(log, "bad_frame") || strings.Contains(log, body) || strings.Contains(log, w.token[strings.LastIndexByte(w.token, '.'):]) {
		t.Errorf("the log:\n%s", log)
	}
}
