// Package wire defines the envelope that crosses the link to an edge, the rules that route it, and its two encodings.
// It does no I/O.
//
// A stock KubeEdge node speaks JSON with the body inline (AppendStock, Decode). An edge that declares a Protocol
// version speaks the same header and route as one line of JSON, followed by the body's exact bytes (AppendNative,
// DecodeNative).
package wire

import (
	"crypto/rand"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"
)

const (
	// MaxBody is the largest body, in bytes.
	MaxBody = 16 << 20
	// MaxField is the longest ID, key or route field, in bytes.
	MaxField = 1024
	// MaxFrame is the largest encoded envelope that a peer reads: a body in base64, and its header.
	MaxFrame = MaxBody/3*4 + 64<<10
)

var (
	// ErrInvalid means that an envelope or a name breaks a rule. The text says which.
	ErrInvalid = errors.New("invalid")
	// ErrTooLarge means that a body is over MaxBody.
	ErrTooLarge = errors.New("body too large")
)

// Envelope is one message in either direction.
type Envelope struct {
	Header Header `json:"header"`
	Route  Route  `json:"route"`
	// Meta is empty to and from a stock edge.
	Meta Meta `json:"farhub,omitzero"`
	// Body is any bytes. From a stock edge it is the JSON of the content field, so a string has its quotes; see Text.
	Body []byte `json:"-"`
}

// Header identifies an envelope.
type Header struct {
	ID              string `json:"msg_id"`
	ParentID        string `json:"parent_msg_id,omitempty"`
	Timestamp       int64  `json:"timestamp"` // Unix milliseconds
	ResourceVersion string `json:"resourceversion,omitempty"`
	Sync            bool   `json:"sync,omitzero"`
}

// Route says what an envelope is about. A stock edge picks the module that handles it from these fields.
type Route struct {
	Source    string `json:"source,omitempty"`
	Group     string `json:"group,omitempty"`
	Operation string `json:"operation,omitempty"`
	Resource  string `json:"resource,omitempty"`
}

// Meta is what Farhub's own protocol adds to the envelope.
type Meta struct {
	Kind Kind `json:"kind,omitempty"`
	// Seq is the position in the node's queue. It only rises within one store generation.
	Seq uint64 `json:"seq,omitzero"`
	Key string `json:"key,omitempty"`
	// TimeoutMS is how long the caller of a call will wait.
	TimeoutMS int64 `json:"timeout_ms,omitzero"`
}

// Kind says how an envelope is treated.
type Kind string

// The kinds. State and messages are stored on the way down, and events on the way up.
const (
	KindState     Kind = "state"
	KindMessage   Kind = "message"
	KindCall      Kind = "call"
	KindReply     Kind = "reply"
	KindEvent     Kind = "event"
	KindRequest   Kind = "request"
	KindKeepalive Kind = "keepalive"
)

// Route values that KubeEdge gives a meaning.
const (
	OpInsert    = "insert"
	OpUpdate    = "update"
	OpDelete    = "delete"
	OpResponse  = "response"
	OpError     = "error"
	OpKeepalive = "keepalive"
	OpUpload    = "upload"

	GroupResource = "resource"
	GroupUser     = "user"

	SourceController = "edgecontroller"
	SourceHub        = "cloudhub"
)

// NewID returns a random message ID.
func NewID() string { return rand.Text() }

// Stamp fills in the ID and the timestamp where they are missing.
func (e *Envelope) Stamp() {
	if e.Header.ID == "" {
		e.Header.ID = NewID()
	}
	if e.Header.Timestamp == 0 {
		e.Header.Timestamp = time.Now().UnixMilli()
	}
}

// Reply returns the answer to e. Its group is not e's, because a stock edge drops replies in the group that it asks in.
func (e *Envelope) Reply(body []byte) *Envelope {
	r := &Envelope{
		Header: Header{ParentID: e.Header.ID},
		Route:  Route{Source: SourceController, Group: GroupResource, Operation: OpResponse, Resource: e.Route.Resource},
		Body:   body,
	}
	if e.Route.Group == GroupUser {
		r.Route.Group = GroupUser
	}
	r.Stamp()
	return r
}

// Refusal returns the answer to e that reports a failure. A stock edge stores nothing for it.
func (e *Envelope) Refusal(reason string) *Envelope {
	r := e.Reply(Quote(reason))
	r.Route.Operation = OpError
	return r
}

// Failed reports whether a reply is a refusal, with the reason in Text.
func (e *Envelope) Failed() bool { return e.Route.Operation == OpError }

// Check reports the first limit that e is over.
func (e *Envelope) Check() error {
	if len(e.Body) > MaxBody {
		return fmt.Errorf("%w: %d bytes, and the limit is %d", ErrTooLarge, len(e.Body), MaxBody)
	}
	for _, f := range [...]struct{ name, value string }{
		{"ID", e.Header.ID}, {"parent ID", e.Header.ParentID}, {"version", e.Header.ResourceVersion},
		{"source", e.Route.Source}, {"group", e.Route.Group}, {"operation", e.Route.Operation},
		{"resource", e.Route.Resource}, {"key", e.Meta.Key},
	} {
		if err := checkField(f.name, f.value); err != nil {
			return err
		}
	}
	return nil
}

func checkField(name, value string) error {
	if len(value) > MaxField {
		return fmt.Errorf("%w %s: %d bytes, and the limit is %d", ErrInvalid, name, len(value), MaxField)
	}
	if !utf8.ValidString(value) {
		return fmt.Errorf("%w %s %q: not UTF-8", ErrInvalid, name, value)
	}
	return nil
}
