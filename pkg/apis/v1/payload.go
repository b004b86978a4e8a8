package v1

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// Payload is what a node receives.
type Payload struct {
	// resource says what the payload is about, and is the key of state.
	// A stock KubeEdge node expects <namespace>/<type>/<name>.
	// +required
	Resource string `json:"resource,omitempty"`
	// operation is KubeEdge's verb, such as insert, update or delete.
	Operation string `json:"operation,omitempty"`
	// source names the sender. With group, it picks a stock node's handler.
	Source string `json:"source,omitempty"`
	// group is the group of modules that a stock node hands the payload to.
	Group string `json:"group,omitempty"`
	// id is the message ID that the node sees. The default is a random one.
	ID string `json:"id,omitempty"`
	// timestamp is in Unix milliseconds. The default is the time of sending.
	Timestamp int64 `json:"timestamp,omitempty"`
	// version, a whole number, makes this state: it replaces a lower version
	// that has not been delivered, and is refused after a higher one.
	Version string `json:"version,omitempty"`
	// body is any JSON value, up to 16 MiB. It is shown only to those who may
	// update the object.
	// +patchStrategy=replace
	Body *JSON `json:"body,omitempty" patchStrategy:"replace"`
}

// JSON is any JSON value, kept as it was written.
type JSON struct {
	Raw []byte `json:"-"`
}

// Bytes returns the value's text, or nil for a nil JSON.
func (j *JSON) Bytes() []byte {
	if j == nil {
		return nil
	}
	return j.Raw
}

// Canonical returns a text that is the same for equal values, whatever their
// spacing and order of keys, both of which a patch changes.
func (j *JSON) Canonical() []byte {
	var value any
	if err := utiljson.Unmarshal(j.Bytes(), &value); err != nil {
		return j.Bytes()
	}
	text, err := json.Marshal(value)
	if err != nil {
		return j.Bytes()
	}
	return text
}

// MarshalJSON implements json.Marshaler.
func (j JSON) MarshalJSON() ([]byte, error) {
	if len(j.Raw) == 0 {
		return []byte("null"), nil
	}
	return j.Raw, nil
}

// maxDepth is far enough below the limits of clients' parsers for a list of
// objects to fit around a body.
const maxDepth = 200

// UnmarshalJSON refuses a value that would make a list unreadable to kubectl.
// Validation would be too late: the server's field manager parses it first.
func (j *JSON) UnmarshalJSON(data []byte) error {
	j.Raw = bytes.Clone(data)
	return checkBody(data)
}

func checkBody(body []byte) error {
	tokens := jsontext.NewDecoder(bytes.NewBuffer(body), jsontext.AllowDuplicateNames(true))
	for {
		switch token, err := tokens.ReadToken(); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return fmt.Errorf("a body is not JSON in UTF-8, after byte %d", tokens.InputOffset())
		case tokens.StackDepth() > maxDepth:
			return fmt.Errorf("a body is nested more than %d deep", maxDepth)
		case token.Kind() == '0':
			if n, _ := strconv.ParseFloat(token.String(), 64); math.IsInf(n, 0) {
				return errors.New("a body has a number beyond the range of a float64")
			}
		}
	}
}

// OpenAPIDefinition makes the value atomic to server-side apply, which would
// otherwise merge bodies and list their keys in managedFields for all to read.
func (JSON) OpenAPIDefinition() common.OpenAPIDefinition {
	schema := spec.Schema{SchemaProps: spec.SchemaProps{Description: "Any JSON value."}}
	schema.AddExtension("x-kubernetes-preserve-unknown-fields", true)
	schema.AddExtension("x-kubernetes-map-type", "atomic")
	return common.OpenAPIDefinition{Schema: schema}
}
