package wire

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"strconv"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// maxHead bounds the JSON line of a native frame: every field at its limit, and escaped.
const maxHead = 60 << 10

// Decode reads KubeEdge's JSON envelope. The result does not share memory with data.
func Decode(data []byte) (*Envelope, error) {
	var v struct {
		Header  Header         `json:"header"`
		Route   Route          `json:"route"`
		Content jsontext.Value `json:"content"`
	}
	// KubeEdge's own decoder ignores the case of names and repeats of them.
	if err := json.Unmarshal(data, &v, json.MatchCaseInsensitiveNames(true), jsontext.AllowDuplicateNames(true)); err != nil {
		return nil, fmt.Errorf("%w envelope: %w", ErrInvalid, err)
	}
	e := &Envelope{Header: v.Header, Route: v.Route, Body: v.Content}
	return e, e.Check()
}

// AppendStock appends e as a stock edge reads it. A body that is JSON goes inline, other text as a string, and
// anything else as a base64 string. The sync flag is left out: with it a stock edge acks a pod without running it.
func (e *Envelope) AppendStock(b []byte) []byte {
	parts := e.Parts(b, true)
	return append(append(parts[0], parts[1]...), parts[2]...)
}

// Parts encodes e in three pieces, so that a large body need not be copied. The first is appended to b.
func (e *Envelope) Parts(b []byte, stock bool) [3][]byte {
	if stock {
		return [3][]byte{append(e.appendHead(b), `,"content":`...), Content(e.Body), []byte("}\n")}
	}
	b = append(e.appendHead(b), `,"farhub":{"kind":`...)
	b = appendQuoted(b, string(e.Meta.Kind))
	if e.Meta.Seq != 0 {
		b = strconv.AppendUint(append(b, `,"seq":`...), e.Meta.Seq, 10)
	}
	if e.Meta.TimeoutMS != 0 {
		b = strconv.AppendInt(append(b, `,"timeout_ms":`...), e.Meta.TimeoutMS, 10)
	}
	return [3][]byte{append(appendField(b, "key", e.Meta.Key), "}}\n"...), e.Body}
}

// IsJSON reports whether a stock edge is sent this body inline.
func IsJSON(body []byte) bool {
	return jsontext.Value(body).IsValid(jsontext.AllowDuplicateNames(true))
}

// Content returns a body as the JSON value that a stock edge is sent.
func Content(body []byte) []byte {
	switch {
	case len(body) == 0:
		return []byte("null")
	case IsJSON(body):
		return body
	case utf8.Valid(body):
		return appendQuoted(nil, body)
	default:
		return append(base64.StdEncoding.AppendEncode([]byte{'"'}, body), '"')
	}
}

// DecodeNative reads a frame of Farhub's protocol. The body shares memory with data.
func DecodeNative(data []byte) (*Envelope, error) {
	end := bytes.IndexByte(data[:min(len(data), maxHead)], '\n')
	if end < 0 {
		return nil, fmt.Errorf("%w envelope: no header line in the first %d bytes", ErrInvalid, maxHead)
	}
	e := &Envelope{Body: data[end+1:]}
	if err := json.Unmarshal(data[:end], e, jsontext.AllowDuplicateNames(true)); err != nil {
		return nil, fmt.Errorf("%w envelope: %w", ErrInvalid, err)
	}
	return e, e.Check()
}

// AppendNative appends e in Farhub's protocol.
func (e *Envelope) AppendNative(b []byte) []byte { return append(e.Parts(b, false)[0], e.Body...) }

// appendHead is written by hand because it runs for every frame, and the library would scan the body again.
func (e *Envelope) appendHead(b []byte) []byte {
	b = appendQuoted(append(b, `{"header":{"msg_id":`...), e.Header.ID)
	b = appendField(b, "parent_msg_id", e.Header.ParentID)
	b = strconv.AppendInt(append(b, `,"timestamp":`...), e.Header.Timestamp, 10)
	b = appendField(b, "resourceversion", e.Header.ResourceVersion)
	b = append(b, `},"route":{`...)
	b = appendField(b, "source", e.Route.Source)
	b = appendField(b, "group", e.Route.Group)
	b = appendField(b, "operation", e.Route.Operation)
	b = appendField(b, "resource", e.Route.Resource)
	return append(b, '}')
}

func appendField(b []byte, name, value string) []byte {
	if value == "" {
		return b
	}
	if b[len(b)-1] != '{' {
		b = append(b, ',')
	}
	b = append(append(append(b, '"'), name...), `":`...)
	return appendQuoted(b, value)
}

func appendQuoted[T ~string | ~[]byte](b []byte, s T) []byte {
	b, _ = jsontext.AppendQuote(b, s) // the only error is invalid UTF-8, which it has replaced
	return b
}

// Quote returns the body that a stock edge reads as exactly this text, even if the text is itself JSON.
func Quote(text string) []byte { return appendQuoted(nil, text) }

// Text returns the body as a stock edge would use it: a JSON string loses its quotes, and anything else is unchanged.
func (e *Envelope) Text() string {
	var s string
	if bytes.HasPrefix(e.Body, []byte{'"'}) && json.Unmarshal(e.Body, &s) == nil {
		return s
	}
	return string(e.Body)
}
