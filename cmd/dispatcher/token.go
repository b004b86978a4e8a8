package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/farhub-io/farhub/cmd/internal/cli"
	"github.com/farhub-io/farhub/pkg/dispatch"
)

type tokenCmd struct {
	Create tokenCreateCmd `cmd:"" help:"Print a new join token. It cannot be shown again."`
	List   tokenListCmd   `cmd:"" help:"List the join tokens."`
	Revoke tokenRevokeCmd `cmd:"" help:"End a join token. Nodes that it enrolled stay."`
}

type tokenCreateCmd struct {
	Node string        `placeholder:"NAME" help:"Enrol only this node. Only such a token can enrol a name that has connected before."`
	Uses int           `placeholder:"N" help:"Allow this many enrolments. The default is any number."`
	TTL  time.Duration `default:"24h" help:"How long the token lasts."`
}

func (c *tokenCreateCmd) Run(ctx context.Context, store *cli.Store) error {
	if c.TTL <= 0 {
		return errors.New("--ttl must be above zero: every token expires")
	}
	return withClient(ctx, store, func(client *dispatch.Client) error {
		token, err := client.CreateToken(ctx, dispatch.TokenSpec{Node: c.Node, Uses: c.Uses, TTL: c.TTL})
		if err == nil {
			fmt.Println(token)
		}
		return err
	})
}

type tokenListCmd struct{ cli.Output }

func (c *tokenListCmd) Run(ctx context.Context, store *cli.Store) error {
	return withClient(ctx, store, func(client *dispatch.Client) error {
		tokens, err := client.Tokens(ctx)
		if err != nil {
			return err
		}
		return c.Print(tokens, func(row func(...any)) {
			row("ID", "NODE", "USES", "AGE", "EXPIRES")
			for _, t := range tokens {
				uses, expires := "any", "in "+cli.Age(t.Expires)
				if t.Uses > 0 {
					uses = strconv.Itoa(t.Used) + "/" + strconv.Itoa(t.Uses)
				}
				if time.Now().After(t.Expires) {
					expires = "expired"
				}
				row(t.ID, t.Node, uses, cli.Age(t.Created), expires)
			}
		})
	})
}

type tokenRevokeCmd struct {
	Token string `arg:"" help:"The token's ID, or the token."`
}

func (c *tokenRevokeCmd) Run(ctx context.Context, store *cli.Store) error {
	return withClient(ctx, store, func(client *dispatch.Client) error { return client.RevokeToken(ctx, c.Token) })
}
