package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/farhub-io/farhub/pkg/apis/v1"
)

// Envelope is a message as KubeEdge writes it.
type Envelope struct {
	// header identifies the message.
	// +optional
	Header Header `json:"header,omitzero"`
	// route says what the message is about.
	Route Route `json:"route"`
	// content is any JSON value, up to 16 MiB. It is shown only to those who may
	// update the object.
	// +patchStrategy=replace
	Content *v1.JSON `json:"content,omitempty" patchStrategy:"replace"`
}

// Header is the header of an Envelope.
type Header struct {
	// msg_id is the message ID. The default is a random one.
	ID string `json:"msg_id,omitempty"`
	// timestamp is in Unix milliseconds. The default is the time of sending.
	Timestamp int64 `json:"timestamp,omitempty"`
	// resourceversion, a whole number, makes the message state.
	ResourceVersion string `json:"resourceversion,omitempty"`
	// parent_msg_id must be empty: a reply is never stored.
	ParentID string `json:"parent_msg_id,omitempty"`
	// sync must be false: use the call subresource of an EdgeNode.
	Sync bool `json:"sync,omitempty"`
}

// Route is the route of an Envelope.
type Route struct {
	// source names the sender.
	Source string `json:"source,omitempty"`
	// group is the group of modules that a stock node hands the message to.
	Group string `json:"group,omitempty"`
	// operation is a verb, such as insert, update or delete.
	Operation string `json:"operation,omitempty"`
	// resource is node/<node>/... in a Message, and has no such prefix in a Rollout.
	Resource string `json:"resource"`
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// Message sends one payload to one node when it is created, and then shows the
// outcome. It is removed an hour after that is known. Deleting it does not
// recall it.
type Message struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec is what to send. It cannot be changed.
	Spec MessageSpec `json:"spec"`
	// status is the outcome.
	// +optional
	Status v1.MessageStatus `json:"status,omitempty"`
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// MessageList is a list of Messages.
type MessageList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Message `json:"items"`
}

// MessageSpec is what to send, and to whom.
type MessageSpec struct {
	// envelope is addressed by its route.resource.
	Envelope Envelope `json:"envelope"`
	// ttlSeconds is how long a message, but not state, may wait to be
	// delivered. The default is for ever.
	TTLSeconds int32 `json:"ttlSeconds,omitempty"`
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// MessageBatch sends many messages in one request. Nothing of it is stored but
// the entries in the nodes' queues.
type MessageBatch struct {
	metav1.TypeMeta `json:",inline"`

	// messages, 10,000 at most, reach each node in the order given.
	// +listType=atomic
	Messages []MessageSpec `json:"messages,omitempty"`
	// status says which were accepted.
	// +optional
	Status v1.MessageBatchStatus `json:"status,omitempty"`
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// Rollout keeps one piece of state on every node that matches a selector. A node
// that stops matching is sent the delete, as are all when the Rollout is deleted.
type Rollout struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec is the state and where it goes.
	Spec RolloutSpec `json:"spec"`
	// status is how far it has got.
	// +optional
	Status v1.RolloutStatus `json:"status,omitempty"`
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// RolloutList is a list of Rollouts.
type RolloutList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Rollout `json:"items"`
}

// RolloutSpec is the state and where it goes.
type RolloutSpec struct {
	v1.RolloutPlan `json:",inline"`

	// envelope is the state. Farhub sets its header and operation for each node.
	Envelope Envelope `json:"envelope"`
}
