package edge

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/farhub-io/farhub/pkg/transport"
	"github.com/farhub-io/farhub/pkg/wire"
)

const (
	minBackoff = 100 * time.Millisecond
	maxBackoff = 20 * time.Second
	// steady is how long a connection must last for the backoff to start over.
	steady = 5 * time.Second
)

var errRenewed = &wire.CloseError{Reason: wire.ReasonClosed, Detail: "reconnecting with a new certificate"}

// backoff spreads a fleet's retries out.
type backoff struct{ limit time.Duration }

func (b *backoff) wait(ctx context.Context) {
	b.limit = min(max(2*b.limit, minBackoff), maxBackoff)
	sleep(ctx, b.limit/4+rand.N(b.limit*3/4))
}

func sleep(ctx context.Context, d time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	<-ctx.Done()
}

// Run keeps the node connected until ctx ends, and then returns nil. It returns an error only when trying again cannot
// help: the token or the certificate is refused for good, or Dir cannot be used. It may be called again afterwards.
func (c *Client) Run(ctx context.Context) error {
	running, cancel := context.WithCancel(ctx)
	var wg sync.WaitGroup
	defer func() { cancel(); wg.Wait() }()
	wg.Go(func() { c.handleMessages(running) })
	if err := c.stayConnected(running); ctx.Err() == nil {
		return err
	}
	return nil
}

func (c *Client) stayConnected(ctx context.Context) error {
	creds, err := c.credentials(ctx)
	var pause backoff
	for next, failures := rand.N(len(c.cfg.Hubs)), 0; err == nil && ctx.Err() == nil; next++ {
		if time.Now().After(creds.cert.Leaf.NotAfter) {
			creds, err = c.enrolAgain(ctx, creds, fmt.Errorf("the node's certificate expired at %s", creds.cert.Leaf.NotAfter))
			continue
		}
		hub := c.cfg.Hubs[next%len(c.cfg.Hubs)]
		lasted, why := c.connect(ctx, hub, &creds)
		reason := transport.AsClose(why, wire.ReasonLinkLost).Reason
		if ctx.Err() == nil && !errors.Is(why, errRenewed) {
			c.cfg.Log.Warn("not connected", "node", c.cfg.Node, "hub", hub, "reason", advise(why))
		}
		if failures++; lasted > steady || lasted > 0 && (reason == wire.ReasonDrain || errors.Is(why, errRenewed)) {
			pause, failures = backoff{}, len(c.cfg.Hubs)
		}
		switch {
		case reason.Final():
			creds, err = c.enrolAgain(ctx, creds, why)
		case reason == wire.ReasonConflict:
			pause.limit = maxBackoff
			fallthrough
		case lasted > 0 || failures >= len(c.cfg.Hubs): // otherwise there is another address to try at once
			failures = 0
			pause.wait(ctx)
		}
	}
	return err
}

// advise adds what to do about an error that only an operator can fix.
func advise(err error) error {
	if name, ok := errors.AsType[x509.HostnameError](err); ok {
		return fmt.Errorf("%w; start the hubs with --advertise %s", err, name.Host)
	} else if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		return fmt.Errorf("%w; this hub has another CA, so if the install is new, give the node a new token", err)
	}
	return err
}

// connect serves one connection, and returns how long it lasted and why it ended. It may renew *creds.
func (c *Client) connect(ctx context.Context, hub string, creds **credentials) (time.Duration, error) {
	hello := wire.Hello{Node: c.cfg.Node, Protocol: wire.Protocol, Window: c.cfg.Window, Instance: c.instance}
	config := (*creds).tls()
	config.ClientSessionCache = (*creds).sessions
	conn, welcome, err := transport.Dial(ctx, hub, config, hello)
	if err != nil {
		return 0, err
	}
	start, l := time.Now(), newLink(ctx, conn, welcome)
	c.setLink(l)
	if c.cfg.OnConnect != nil {
		c.cfg.OnConnect(hub)
	}

	var renewing sync.WaitGroup
	renewing.Add(1)
	timer := time.AfterFunc(time.Until((*creds).renewAt), func() {
		defer renewing.Done()
		if renewed := c.renew(l.ctx, *creds); renewed != nil {
			*creds = renewed
			l.cancel(errRenewed) // the old certificate is retired when the new one connects
		}
	})
	why := l.run(c)
	if timer.Stop() {
		renewing.Done()
	}
	renewing.Wait()

	c.setLink(nil)
	if c.cfg.OnDisconnect != nil {
		c.cfg.OnDisconnect(hub, why)
	}
	return time.Since(start), why
}
