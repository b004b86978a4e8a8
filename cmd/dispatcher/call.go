package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/farhub-io/farhub/cmd/internal/cli"
	"github.com/farhub-io/farhub/pkg/dispatch"
)

type callCmd struct {
	nodeArg
	Resource string `xor:"target" help:"What the call is about."`
	bodyFlags
	Timeout time.Duration `default:"30s" help:"How long to wait for the answer."`

	HTTP   string   `name:"http" xor:"target" placeholder:"PORT/PATH" group:"For stock edges" help:"Make an HTTP request to a service on the edge's loopback."`
	Method string   `default:"GET" group:"For stock edges" help:"The request's method."`
	Header []string `short:"H" sep:"none" placeholder:"NAME: VALUE" group:"For stock edges" help:"A header of the request."`
}

func (c *callCmd) Run(ctx context.Context, store *cli.Store, log *slog.Logger) error {
	body, err := c.read(log)
	if err != nil {
		return err
	}
	return withClient(ctx, store, func(client *dispatch.Client) error {
		ctx, cancel := context.WithTimeout(ctx, c.Timeout)
		defer cancel()
		if c.HTTP != "" {
			body, err = c.callHTTP(ctx, client, body)
		} else {
			body, err = client.Call(ctx, c.Node, c.Resource, body)
		}
		if len(body) > 0 && term.IsTerminal(int(os.Stdout.Fd())) {
			for line := range strings.Lines(string(body)) {
				fmt.Println(cli.Plain(strings.TrimRight(line, "\r\n")))
			}
			return err
		}
		_, writeErr := os.Stdout.Write(body)
		return errors.Join(err, writeErr)
	})
}

func (c *callCmd) callHTTP(ctx context.Context, client *dispatch.Client, body []byte) ([]byte, error) {
	portText, path, _ := strings.Cut(c.HTTP, "/")
	port, err := strconv.Atoi(strings.Trim(portText, ":"))
	if err != nil {
		return nil, fmt.Errorf("--http %q: write it as PORT/PATH, such as 8080/status", c.HTTP)
	}
	request := dispatch.HTTPRequest{Method: c.Method, Port: port, Path: path, Header: http.Header{}, Body: body}
	for _, header := range c.Header {
		name, value, ok := strings.Cut(header, ":")
		if !ok {
			return nil, fmt.Errorf("--header %q: write it as NAME: VALUE", header)
		}
		request.Header.Add(strings.TrimSpace(name), strings.TrimSpace(value))
	}
	response, err := client.CallHTTP(ctx, c.Node, request)
	if err != nil {
		return nil, err
	} else if response.Status >= http.StatusBadRequest {
		err = fmt.Errorf("the service answered %d %s", response.Status, http.StatusText(response.Status))
	}
	return response.Body, err
}
