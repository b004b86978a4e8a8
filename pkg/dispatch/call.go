package dispatch

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/farhub-io/farhub/pkg/bodies"
	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/wire"
)

// CallTimeout applies to a call whose context has no deadline.
const CallTimeout = 30 * time.Second

// Errors of a call, for errors.Is. An edge that answers with a failure gives an *EdgeError.
var (
	// ErrOffline means that no hub holds the node, so it did not get the call.
	ErrOffline = errors.New("node offline")
	// ErrBusy means that the node has too many calls in progress, so it did not get this one.
	ErrBusy = errors.New("node busy")
	// ErrHubLost means that the hub, or its link to the node, went away. The node may have got the call.
	ErrHubLost = errors.New("hub lost")
	// ErrTimeout means that the node is connected and did not answer in time.
	ErrTimeout = errors.New("call timed out")
)

// EdgeError is a failure that the edge reported.
type EdgeError struct{ Node, Reason string }

func (e *EdgeError) Error() string { return fmt.Sprintf("edge error from %s: %q", e.Node, e.Reason) }

// Call asks a node something and returns its answer. Nothing is stored or retried, and no backlog holds it up.
func (c *Client) Call(ctx context.Context, node, resource string, body []byte) ([]byte, error) {
	e, err := Message{Resource: resource, Body: body}.Envelope()
	if err == nil {
		e, err = c.CallEnvelope(ctx, node, e)
	}
	if err != nil {
		return nil, err
	}
	return e.Body, nil
}

// CallEnvelope is Call with the whole envelope, each way. With an *EdgeError it returns the reply too.
func (c *Client) CallEnvelope(ctx context.Context, node string, e *wire.Envelope) (*wire.Envelope, error) {
	reply, err := c.exchange(ctx, node, e, wire.KindCall)
	if err == nil && reply.Failed() {
		err = &EdgeError{node, reply.Text()}
	}
	return reply, err
}

// exchange hands an envelope to the node's hub. For a reply, it returns nil once the hub has written it.
func (c *Client) exchange(ctx context.Context, node string, in *wire.Envelope, kind wire.Kind) (*wire.Envelope, error) {
	if err := errors.Join(wire.CheckNode(node), in.Check()); err != nil {
		return nil, err
	}
	deadline, ok := ctx.Deadline()
	if !ok {
		deadline = time.Now().Add(CallTimeout)
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	e := *in
	e.Stamp()
	e.Meta = wire.Meta{Kind: kind, TimeoutMS: max(1, time.Until(deadline).Milliseconds())}

	msg, _, err := bodies.Offer(ctx, c.conn, broker.LiveSubject(node, broker.LiveCall), &e)
	if err != nil {
		return nil, err
	}
	id := wire.NewID()
	msg.Header.Set(broker.HeaderCall, id)
	asking, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	period := min(max(time.Until(deadline)/8, 50*time.Millisecond), time.Second)
	defer time.AfterFunc(period, func() { c.probe(asking, giveUp, node, id, period) }).Stop()

	var reply *wire.Envelope
	answer, err := c.conn.NC.RequestMsgWithContext(asking, msg)
	if err == nil && kind == wire.KindCall && failure(answer) == nil {
		reply, err = bodies.Take(asking, c.conn, answer)
	}
	switch {
	case errors.Is(err, nats.ErrNoResponders):
		err = ErrOffline
	case errors.Is(err, bodies.ErrMissing), err != nil && errors.Is(context.Cause(asking), ErrHubLost):
		err = ErrHubLost
	case errors.Is(err, context.DeadlineExceeded):
		err = fmt.Errorf("%w: %w", ErrTimeout, err)
	case err != nil && ctx.Err() == nil:
		err = fmt.Errorf("%w: %w", ErrUnavailable, err)
	case err == nil:
		err = failure(answer)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", node, err)
	}
	return reply, nil
}

func failure(answer *nats.Msg) error {
	switch answer.Header.Get(broker.HeaderFailure) {
	case "":
		return nil
	case broker.FailureBusy:
		return fmt.Errorf("%w: %s", ErrBusy, answer.Data)
	case broker.FailureInvalid:
		return fmt.Errorf("%w call: %s", ErrInvalid, answer.Data)
	default:
		return fmt.Errorf("%w: %s", ErrHubLost, answer.Data)
	}
}

// probe tells a slow edge from a dead hub: the hub that has the call answers for it, until the call ends.
func (c *Client) probe(ctx context.Context, giveUp context.CancelCauseFunc, node, id string, period time.Duration) {
	for missed := 0; missed < 3; {
		next := time.Now().Add(period)
		ask, cancel := context.WithTimeout(ctx, max(period, 500*time.Millisecond))
		answer, err := c.conn.NC.RequestWithContext(ask, broker.LiveSubject(node, broker.LiveProbe), []byte(id))
		cancel()
		if missed++; err == nil && failure(answer) == nil {
			missed = 0
		}
		if !broker.Sleep(ctx, time.Until(next)) {
			return
		}
	}
	giveUp(ErrHubLost)
}

// HTTPRequest is a request to a service that listens on a stock edge's loopback. The edge needs its serviceBus module.
type HTTPRequest struct {
	// Method is GET if empty.
	Method string      `json:"method"`
	Port   int         `json:"-"`
	Path   string      `json:"url"`
	Header http.Header `json:"header"`
	Body   []byte      `json:"body"`
}

// HTTPResponse is the service's answer, whatever its status.
type HTTPResponse struct {
	Status int         `json:"status_code"`
	Header http.Header `json:"header"`
	Body   []byte      `json:"body"`
}

// CallHTTP has a stock edge make an HTTP request. The edge allows it 10 seconds and a 5 MB response.
func (c *Client) CallHTTP(ctx context.Context, node string, req HTTPRequest) (*HTTPResponse, error) {
	if req.Port < 1 || req.Port > 65535 {
		return nil, fmt.Errorf("%w port %d", ErrInvalid, req.Port)
	}
	req.Method = strings.ToUpper(cmp.Or(req.Method, http.MethodGet))
	req.Path = "/" + strings.ReplaceAll(strings.TrimPrefix(req.Path, "/"), ":", "%3A") // the edge splits at colons
	body, err := json.Marshal(req)
	if err != nil {
		return nil, err
	}
	reply, err := c.CallEnvelope(ctx, node, &wire.Envelope{Body: body, Route: wire.Route{
		Source: "router_servicebus", Group: wire.GroupUser, Operation: req.Method, Resource: strconv.Itoa(req.Port) + ":" + req.Path,
	}})
	if err != nil {
		return nil, err
	}
	var response HTTPResponse
	if err := json.Unmarshal(reply.Body, &response); err != nil || response.Status == 0 {
		return nil, &EdgeError{node, "the answer is not an HTTP response"}
	} else if reply.Route.Operation == "" { // how the edge says that it could not reach the service
		return nil, &EdgeError{node, string(response.Body)}
	}
	return &response, nil
}
