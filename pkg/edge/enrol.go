package edge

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
	mathrand "math/rand/v2"
	"net/http"
	"strings"
	"time"
)

// ErrEnrolment means that the node cannot get a certificate with the token that it has.
var ErrEnrolment = errors.New("enrolment refused")

func (c *Client) token() string { return strings.TrimSpace(strings.TrimPrefix(c.cfg.Token, "\ufeff")) }

// credentials returns the stored ones, or enrols.
func (c *Client) credentials(ctx context.Context) (creds *credentials, err error) {
	if creds = c.creds; creds == nil && c.cfg.Dir != "" {
		if creds, err = loadCredentials(c.cfg.Dir); err != nil {
			return nil, err
		}
	}
	switch caHash, _, _ := strings.Cut(c.token(), "."); {
	case creds != nil && creds.cert.Leaf.Subject.CommonName != "system:node:"+c.cfg.Node:
		return nil, fmt.Errorf("%s holds the certificate of %s; give each node its own directory", c.cfg.Dir, creds.cert.Leaf.Subject.CommonName)
	case creds == nil, len(caHash) == 64 && caHash != hash(creds.ca.Raw) && hash([]byte(c.token())) != creds.token:
		return c.enrol(ctx)
	}
	return creds, nil
}

// enrolAgain replaces a certificate that is of no more use, if the node has been given a new token for that.
func (c *Client) enrolAgain(ctx context.Context, old *credentials, why error) (*credentials, error) {
	if c.token() == "" || hash([]byte(c.token())) == old.token {
		return nil, fmt.Errorf("node %s needs a new token, from `dispatcher token create --node %[1]s`: %w", c.cfg.Node, why)
	}
	return c.enrol(ctx)
}

// enrol tries each address in turn until one gives a certificate or refuses the token.
func (c *Client) enrol(ctx context.Context) (*credentials, error) {
	caHash, bearer, _ := strings.Cut(c.token(), ".")
	if len(caHash) != 64 || strings.Count(bearer, ".") != 2 {
		return nil, fmt.Errorf("%w: the node has no certificate, so it needs a whole join token, from `dispatcher token create`", ErrEnrolment)
	}
	var pause backoff
	for first, i := mathrand.N(len(c.cfg.Enrol)), 1; ctx.Err() == nil; i++ {
		address := c.cfg.Enrol[(first+i)%len(c.cfg.Enrol)]
		ca, err := fetchCA(ctx, address, caHash)
		var creds *credentials
		if err == nil {
			creds, err = c.requestCert(ctx, address, &credentials{ca: ca, token: hash([]byte(c.token()))}, bearer)
		}
		if err == nil {
			return creds, c.keep(creds)
		} else if errors.Is(err, ErrEnrolment) || ctx.Err() != nil {
			return nil, err
		}
		if c.cfg.Log.Warn("not enrolled yet", "node", c.cfg.Node, "address", address, "reason", advise(err)); i%len(c.cfg.Enrol) == 0 {
			pause.wait(ctx)
		}
	}
	return nil, context.Cause(ctx)
}

// keep stores credentials before they are used, since their first use retires the old ones.
func (c *Client) keep(creds *credentials) error {
	if err := creds.save(c.cfg.Dir); err != nil {
		return fmt.Errorf("save the node's certificate: %w", err)
	}
	c.creds = creds
	return nil
}

// renew tries until it has a new certificate, or ctx ends and it returns nil.
func (c *Client) renew(ctx context.Context, old *credentials) *credentials {
	var pause backoff
	for i := mathrand.N(len(c.cfg.Enrol)); ctx.Err() == nil; i++ {
		creds, err := c.requestCert(ctx, c.cfg.Enrol[i%len(c.cfg.Enrol)], old, "")
		if err == nil {
			if err = c.keep(creds); err == nil {
				return creds
			}
		}
		if ctx.Err() == nil {
			c.cfg.Log.Warn("could not renew the certificate", "node", c.cfg.Node, "expires", old.cert.Leaf.NotAfter, "reason", advise(err))
		}
		pause.wait(ctx)
	}
	return nil
}

func fetchCA(ctx context.Context, address, wantHash string) (*x509.Certificate, error) {
	// The token's hash vouches for the answer, since there is nothing yet to verify the server by.
	der, err := get(ctx, address, "/ca.crt", &tls.Config{InsecureSkipVerify: true}, nil, nil)
	if err != nil {
		return nil, err
	} else if hash(der) != wantHash {
		return nil, fmt.Errorf("%w: the token was made for another install than the one at %s", ErrEnrolment, address)
	}
	return x509.ParseCertificate(der)
}

// requestCert proves itself with bearer, or else with the certificate that from has.
func (c *Client) requestCert(ctx context.Context, address string, from *credentials, bearer string) (*credentials, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	subject := pkix.Name{Organization: []string{"system:nodes"}, CommonName: "system:node:" + c.cfg.Node}
	request, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{Subject: subject}, key)
	if err != nil {
		return nil, err
	}
	header := http.Header{"Nodename": {c.cfg.Node}}
	if bearer != "" {
		header.Set("Authorization", "Bearer "+bearer)
	}
	der, err := get(ctx, address, "/edge.crt", from.tls(), header, request)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	return newCredentials(tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, from.ca, from.token), nil
}

func get(ctx context.Context, address, path string, config *tls.Config, header http.Header, body []byte) ([]byte, error) {
	url := "https://" + strings.TrimSuffix(strings.TrimPrefix(address, "https://"), "/") + path
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, bytes.NewReader(body))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrEnrolment, err)
	}
	if header != nil {
		request.Header = header
	}
	client := &http.Client{
		Timeout: 30 * time.Second, Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	data, err := io.ReadAll(io.LimitReader(response.Body, 64<<10))
	switch text := strings.TrimSpace(string(data)); {
	case err != nil || response.StatusCode == http.StatusOK:
		return data, err
	case response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusBadRequest:
		return nil, fmt.Errorf("%w: %.300s", ErrEnrolment, text)
	default:
		return nil, fmt.Errorf("%s: %.300s", response.Status, text)
	}
}

// Enrol gets the node a certificate unless it has one, and returns the TLS settings that use it. Run does this by
// itself; Enrol is for provisioning ahead of time, and for speaking the protocol directly. Do not call it during Run.
func (c *Client) Enrol(ctx context.Context) (*tls.Config, error) {
	creds, err := c.credentials(ctx)
	if err != nil {
		return nil, err
	}
	return creds.tls(), nil
}
