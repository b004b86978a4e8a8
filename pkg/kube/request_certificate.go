package kube

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"os"
	"slices"

	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/farhub-io/farhub/pkg/wire"
)

// checkCSR allows only a serving certificate in the node's own name. Any other
// signer could hand out a credential for the API server.
func checkCSR(node string, csr *certificatesv1.CertificateSigningRequest) error {
	if block, _ := pem.Decode(csr.Spec.Request); block != nil && csr.Spec.SignerName == certificatesv1.KubeletServingSignerName {
		parsed, err := x509.ParseCertificateRequest(block.Bytes)
		if err == nil && parsed.Subject.CommonName == "system:node:"+node && slices.Equal(parsed.Subject.Organization, []string{"system:nodes"}) {
			return nil
		}
	}
	return deny("node %q may use only requests for a kubelet serving certificate in its own name", node)
}

func (b *Bridge) createCSR(ctx context.Context, r *request) ([]byte, error) {
	csr := &certificatesv1.CertificateSigningRequest{}
	if err := decode(r.content, csr); err != nil {
		return nil, err
	}
	if err := checkCSR(r.Node, csr); err != nil {
		return nil, err
	}
	csr, err := b.cluster.CertificatesV1().CertificateSigningRequests().Create(ctx, csr, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	return json.Marshal(csr)
}

func (b *Bridge) getCSR(ctx context.Context, r *request) ([]byte, error) {
	csr, err := b.cluster.CertificatesV1().CertificateSigningRequests().Get(ctx, r.key.name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	if err := checkCSR(r.Node, csr); err != nil {
		return nil, err
	}
	return json.Marshal(csr)
}

// getClusterCA returns the CA by which the bridge itself verifies the API server.
func (b *Bridge) getClusterCA(context.Context, *request) ([]byte, error) {
	if len(b.tls.CAData) > 0 {
		return wire.Quote(string(b.tls.CAData)), nil
	}
	if b.tls.CAFile == "" {
		return nil, errors.New("the dispatcher's kubeconfig names no CA")
	}
	data, err := os.ReadFile(b.tls.CAFile)
	return wire.Quote(string(data)), err
}
