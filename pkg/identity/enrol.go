package identity

import (
	"context"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/farhub-io/farhub/pkg/mailbox"
	"github.com/farhub-io/farhub/pkg/wire"
)

// maxRequest is far above a certificate request with a 4096-bit key.
const maxRequest = 16 << 10

// Enroller serves the HTTPS routes that edgecore and keadm use. Its listener must ask for a client certificate
// without requiring one.
type Enroller struct {
	Store *mailbox.Store
	// CA returns the current CA.
	CA func() *CA
	// Life is how long a node's certificate lasts.
	Life time.Duration
	// Report is told of each request for a certificate. err is nil if one was issued.
	Report func(r *http.Request, node string, renewal bool, err error)
}

// Handler returns the routes.
func (e *Enroller) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /ca.crt", func(w http.ResponseWriter, _ *http.Request) { writeDER(w, e.CA().Cert) })
	mux.HandleFunc("GET /edge.crt", func(w http.ResponseWriter, r *http.Request) {
		node := r.Header.Get("NodeName")
		cert, err := e.issue(w, r, node)
		if e.Report(r, node, len(r.TLS.PeerCertificates) > 0, err); err != nil {
			writeError(w, err)
			return
		}
		writeDER(w, cert)
	})
	mux.HandleFunc("GET /node/{name}", func(w http.ResponseWriter, r *http.Request) {
		switch free, err := e.joinable(r.Context(), r.PathValue("name")); {
		case err != nil:
			writeError(w, err)
		case free:
			http.Error(w, "this name may join", http.StatusNotFound)
		default:
			http.Error(w, "this name is taken", http.StatusOK)
		}
	})
	return mux
}

func writeDER(w http.ResponseWriter, cert *x509.Certificate) {
	w.Header().Set("Content-Type", "application/octet-stream")
	_, _ = w.Write(cert.Raw)
}

func writeError(w http.ResponseWriter, err error) {
	status := http.StatusServiceUnavailable
	if errors.Is(err, ErrDenied) {
		status = http.StatusUnauthorized
	} else if errors.Is(err, wire.ErrInvalid) {
		status = http.StatusBadRequest
	}
	http.Error(w, err.Error(), status)
}

func (e *Enroller) issue(w http.ResponseWriter, r *http.Request, node string) (*x509.Certificate, error) {
	if err := wire.CheckNode(node); err != nil {
		return nil, fmt.Errorf("header NodeName: %w", err)
	}
	request, err := readRequest(http.MaxBytesReader(w, r.Body, maxRequest))
	if err != nil {
		return nil, fmt.Errorf("%w certificate request: %w", wire.ErrInvalid, err)
	}
	ca := e.CA()
	var l lineage
	if certs := r.TLS.PeerCertificates; len(certs) > 0 {
		l, err = e.renewal(r.Context(), ca, node, certs[0])
	} else {
		l, err = e.enrolment(r.Context(), node, strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
	}
	if err != nil {
		return nil, err
	}
	return ca.signNode(node, request.PublicKey, l, e.Life)
}

func readRequest(body io.Reader) (*x509.CertificateRequest, error) {
	der, err := io.ReadAll(body)
	if err != nil {
		return nil, err
	}
	request, err := x509.ParseCertificateRequest(der)
	if err != nil {
		return nil, errors.New("the body is not PKCS #10 in DER")
	}
	switch key := request.PublicKey.(type) {
	case *ecdsa.PublicKey, ed25519.PublicKey:
	case *rsa.PublicKey:
		if bits := key.N.BitLen(); bits < 2048 || bits > 8192 {
			return nil, errors.New("an RSA key must have 2048 to 8192 bits")
		}
	default:
		return nil, errors.New("the key must be ECDSA, Ed25519 or RSA")
	}
	return request, request.CheckSignature()
}

func (e *Enroller) renewal(ctx context.Context, ca *CA, node string, cert *x509.Certificate) (lineage, error) {
	_, err := cert.Verify(x509.VerifyOptions{Roots: ca.Pool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
	if err == nil {
		err = Match(cert, node)
	}
	if err != nil {
		return lineage{}, fmt.Errorf("%w: %w", ErrDenied, err)
	}
	root, err := e.Store.Root(ctx, node)
	if err != nil {
		return lineage{}, err
	} else if err := current(root.Identity, cert); err != nil {
		return lineage{}, fmt.Errorf("%w: %w", ErrDenied, err)
	}
	if l := lineageOf(cert); l.generation > root.Identity.Generation {
		return l, nil // it has not connected yet, so the new one takes its place
	}
	return lineage{generation: root.Identity.Generation + 1}, nil
}

func (e *Enroller) enrolment(ctx context.Context, node, bearer string) (lineage, error) {
	conn := e.Store.Conn()
	token, err := findToken(ctx, conn, bearer, node)
	if err != nil {
		return lineage{}, err
	}
	root, err := e.Store.Root(ctx, node)
	if err != nil {
		return lineage{}, err
	}
	switch id := root.Identity; {
	case id.Taken && token.Node == "":
		return lineage{}, fmt.Errorf("%w: the name %s is taken; to enrol it again use `dispatcher token create --node %s`", ErrDenied, node, node)
	case id.Barred != "" && token.Created.Before(id.BarredAt):
		return lineage{}, fmt.Errorf("%w: %s, after this join token was made; use `dispatcher token create --node %s`", ErrDenied, id.Barred, node)
	}
	if err := askGate(ctx, conn, node); err != nil {
		return lineage{}, err
	}
	l := lineage{generation: root.Identity.Generation + 1, enrolled: true}
	return l, token.spend(ctx, conn, node, l.generation)
}

// joinable answers keadm, which goes on only if the name is not found.
func (e *Enroller) joinable(ctx context.Context, node string) (bool, error) {
	root, err := e.Store.Root(ctx, node)
	if err != nil {
		return false, err
	}
	if root.Identity.Taken {
		tokens, err := Tokens(ctx, e.Store.Conn(), node)
		if !slices.ContainsFunc(tokens, func(t Token) bool { return t.Used == 0 && time.Now().Before(t.Expires) }) {
			return false, err
		}
	}
	if err = askGate(ctx, e.Store.Conn(), node); errors.Is(err, ErrDenied) {
		return false, nil
	}
	return err == nil, err
}
