package main

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"

	"github.com/farhub-io/farhub/cmd/internal/cli"
	"github.com/farhub-io/farhub/pkg/apiserver/access"
	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/identity"
)

type kubeconfigCmd struct {
	Create kubeconfigCreateCmd `cmd:"" default:"withargs" help:"Print a kubeconfig with a new token. This is the default."`
	List   kubeconfigListCmd   `cmd:"" help:"List who has access to the API."`
	Revoke kubeconfigRevokeCmd `cmd:"" help:"End a token's access to the API."`
}

type kubeconfigCreateCmd struct {
	apiAddr
	ReadOnly  bool          `help:"Allow looking only: no change, no call to a node, and no bodies."`
	User      string        `placeholder:"NAME" help:"Who the access is for. The default is the role's name."`
	TTL       time.Duration `default:"2160h" help:"How long the access lasts."`
	TokenOnly bool          `help:"Print just the token, which is also the page's password."`
}

func (c *kubeconfigCreateCmd) Run(ctx context.Context, store *cli.Store) error {
	host, port, err := net.SplitHostPort(c.APIAddr)
	if err != nil {
		return fmt.Errorf("--api-addr must be HOST:PORT: %w", err)
	}
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1" // the address that a server listens on, from a shared environment
	}
	role := access.Admin
	if c.ReadOnly {
		role = access.ReadOnly
	}
	return withClient(ctx, store, func(client *dispatch.Client) error {
		ca, err := identity.LoadCA(ctx, client.Conn())
		if err != nil {
			return err
		}
		user := cmp.Or(c.User, string(role))
		token, err := access.Issue(ctx, client.Conn(), user, role, c.TTL)
		if err != nil {
			return err
		}
		text := []byte(token + "\n")
		if !c.TokenOnly {
			if text, err = kubeconfigFor(net.JoinHostPort(host, port), ca, "farhub-"+user, token); err != nil {
				return err
			}
		}
		_, err = os.Stdout.Write(text)
		return err
	})
}

func kubeconfigFor(addr string, ca *identity.CA, user, token string) ([]byte, error) {
	caPEM, err := cert.EncodeCertificates(ca.Cert)
	if err != nil {
		return nil, err
	}
	return clientcmd.Write(clientapi.Config{
		Clusters:       map[string]*clientapi.Cluster{"farhub": {Server: "https://" + addr, CertificateAuthorityData: caPEM}},
		AuthInfos:      map[string]*clientapi.AuthInfo{user: {Token: token}},
		Contexts:       map[string]*clientapi.Context{user: {Cluster: "farhub", AuthInfo: user}},
		CurrentContext: user,
	})
}

type kubeconfigListCmd struct{ cli.Output }

func (c *kubeconfigListCmd) Run(ctx context.Context, store *cli.Store) error {
	return withClient(ctx, store, func(client *dispatch.Client) error {
		grants, err := access.List(ctx, client.Conn())
		if err != nil {
			return err
		}
		return c.Print(grants, func(row func(...any)) {
			row("ID", "USER", "ROLE", "EXPIRES")
			for _, g := range grants {
				row(g.ID, g.User, g.Role, "in "+cli.Age(g.Expires))
			}
		})
	})
}

type kubeconfigRevokeCmd struct {
	ID string `arg:"" help:"The ID that 'dispatcher kubeconfig list' shows."`
}

func (c *kubeconfigRevokeCmd) Run(ctx context.Context, store *cli.Store) error {
	return withClient(ctx, store, func(client *dispatch.Client) error { return access.Revoke(ctx, client.Conn(), c.ID) })
}
