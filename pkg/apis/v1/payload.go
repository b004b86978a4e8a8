package v1

import (
	"bytes"
	"encoding/json"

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

// UnmarshalJSON implements json.Unmarshaler.
func (j *JSON) UnmarshalJSON(data []byte) error {
	j.Raw = bytes.Clone(data)
	return nil
}

// OpenAPIDefinition makes the value atomic to server-side apply, which would
// otherwise merge bodies and list their keys in managedFields for all to read.
func (JSON) OpenAPIDefinition() common.OpenAPIDefinition {
	schema := spec.Schema{SchemaProps: spec.SchemaProps{Description: "Any JSON value."}}
	schema.AddExtension("x-kubernetes-preserve-unknown-fields", true)
	schema.AddExtension("x-kubernetes-map-type", "atomic")
	return common.OpenAPIDefinition{Schema: schema}
}
