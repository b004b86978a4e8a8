package identity

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/farhub-io/farhub/pkg/broker"
)

// The first word of a gate's answer.
const (
	gateYes    = "yes"
	gateNo     = "no"
	gateUnsure = "unsure"
)

func gateSubject(c *broker.Conn) string { return c.Meta.Prefix + "gate" }

// ServeGate has check decide which names may enrol, until ctx ends. check refuses a name with an error that wraps
// ErrDenied; any other error has the edge try again. From the first call on, enrolment fails while no gate is served.
func ServeGate(ctx context.Context, c *broker.Conn, check func(ctx context.Context, node string) error) error {
	if _, err := c.Meta.Put(ctx, gateSubject(c), []byte("required")); err != nil {
		return err
	}
	return c.Serve(ctx, broker.GateSubject, 64, func(ctx context.Context, msg *nats.Msg) {
		answer := gateYes
		if err := check(ctx, string(msg.Data)); errors.Is(err, ErrDenied) {
			answer = gateNo + " " + strings.TrimPrefix(err.Error(), ErrDenied.Error()+": ")
		} else if err != nil {
			answer = gateUnsure + " " + err.Error()
		}
		_ = msg.Respond([]byte(answer)) // if it is lost, the enrolment fails and is retried
	})
}

func askGate(ctx context.Context, c *broker.Conn, node string) error {
	ask, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	reply, err := c.NC.RequestWithContext(ask, broker.GateSubject, []byte(node))
	if err != nil {
		if _, err := c.Meta.Latest(ctx, gateSubject(c)); errors.Is(err, broker.ErrNotFound) {
			return nil
		}
		return fmt.Errorf("no dispatcher could check the name against Kubernetes; start `dispatcher serve` with its bridge: %w", err)
	}
	switch verdict, why, _ := strings.Cut(string(reply.Data), " "); verdict {
	case gateYes:
		return nil
	case gateNo:
		return fmt.Errorf("%w: %s", ErrDenied, why)
	default:
		return fmt.Errorf("the name could not be checked: %s", why)
	}
}
