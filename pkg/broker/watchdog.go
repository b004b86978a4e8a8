package broker

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	watchdogPeriod = time.Second
	// moveAfter is longer than an election, so only a server that is cut off from the others is left.
	moveAfter = 12 * time.Second
	// emptyProbes guards against a server that answers before it has recovered its streams.
	emptyProbes = 5
)

// Silence is how long it is since the store last answered. About a second is normal.
func (c *Conn) Silence() time.Duration {
	return time.Since(c.opened) - time.Duration(c.lastSeen.Load())
}

// Ready reports why the store cannot be used, or nil.
func (c *Conn) Ready() error {
	switch silence := c.Silence(); {
	case c.ctx.Err() != nil:
		return context.Cause(c.ctx)
	case !c.NC.IsConnected():
		return fmt.Errorf("%w: not connected to NATS", ErrUnavailable)
	case silence > 4*watchdogPeriod:
		return fmt.Errorf("%w: no answer from JetStream for %s", ErrUnavailable, silence.Round(time.Second))
	}
	return nil
}

// watchdog ends the Conn when the store is replaced under it, and leaves a server that cannot reach a leader.
func (c *Conn) watchdog() {
	var moved time.Time
	empty := 0
	for Sleep(c.ctx, watchdogPeriod) {
		ctx, cancel := context.WithTimeout(c.ctx, attemptTimeout)
		found, err := c.readInstall(ctx)
		cancel()
		switch {
		case err == nil && found.Generation == c.Install.Generation:
			c.lastSeen.Store(int64(time.Since(c.opened)))
			empty = 0
		case err == nil:
			c.lose(fmt.Errorf("%w: it now has generation %s; restart to use it", ErrStoreLost, found.Generation))
		case errors.Is(err, ErrNoStore):
			if empty++; empty == emptyProbes {
				c.lose(fmt.Errorf("%w: NATS is empty", ErrStoreLost))
			}
		case c.Silence() > moveAfter && time.Since(moved) > moveAfter/3 && c.NC.IsConnected():
			moved = time.Now()
			c.Log.Warn("JetStream does not answer through this server; trying another", "error", c.NC.ForceReconnect())
		}
	}
}

// lose also disconnects, so that nothing computed from the old store is written to the new one.
func (c *Conn) lose(cause error) {
	c.cancel(cause)
	c.NC.Close()
}
