package hollow

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

// Enrol gets a certificate with a join token, and returns what the node dials with.
func Enrol(ctx context.Context, url, token, name string) (*tls.Config, error) {
	hash, secret, _ := strings.Cut(strings.TrimSpace(token), ".")
	ca, err := fetchCertificate(ctx, &tls.Config{InsecureSkipVerify: true}, url+"/ca.crt", http.Header{}, nil) // The token vouches for it.
	if err != nil {
		return nil, err
	}
	if sum := sha256.Sum256(ca.Raw); hex.EncodeToString(sum[:]) != hash {
		return nil, errors.New("the token is not for the CA at " + url)
	}
	roots := x509.NewCertPool()
	roots.AddCert(ca)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	csr, err := x509.CreateCertificateRequest(rand.Reader,
		&x509.CertificateRequest{Subject: pkix.Name{Organization: []string{"system:nodes"}, CommonName: "system:node:" + name}}, key)
	if err != nil {
		return nil, err
	}
	cert, err := fetchCertificate(ctx, &tls.Config{RootCAs: roots}, url+"/edge.crt", http.Header{"Authorization": {"Bearer " + secret}, "Nodename": {name}}, csr)
	if err != nil {
		return nil, err
	}
	return &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{{Certificate: [][]byte{cert.Raw}, PrivateKey: key}}}, nil
}

func fetchCertificate(ctx context.Context, config *tls.Config, url string, header http.Header, body []byte) (*x509.Certificate, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = header
	client := http.Client{Timeout: 30 * time.Second, Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	data, err := io.ReadAll(io.LimitReader(response.Body, 64<<10))
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s: %q", url, response.Status, data)
	}
	return x509.ParseCertificate(data)
}
