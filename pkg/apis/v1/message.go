package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
	Status MessageStatus `json:"status,omitempty"`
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
	// node is the name of the receiving node.
	// +required
	Node string `json:"node,omitempty"`

	Payload `json:",inline"`

	// ttlSeconds is how long a message, but not state, may wait to be
	// delivered. The default is for ever.
	TTLSeconds int32 `json:"ttlSeconds,omitempty"`
}

// The conditions of a Message.
const (
	// MessageAcked is true once the node has acked.
	MessageAcked = "Acked"
	// MessageFinished is true once the message has left the queue, in any way.
	MessageFinished = "Finished"
)

// MessageStatus is what became of a Message.
type MessageStatus struct {
	// phase is Pending or SetAside while the message is queued, and then Acked,
	// Sent (to a stock node, on a route that it never acks), Superseded, Expired,
	// Dropped or Unknown.
	Phase string `json:"phase,omitempty"`
	// seq is the message's position in the node's queue.
	Seq int64 `json:"seq,omitempty"`
	// storeGeneration is the generation of the store in which seq holds.
	StoreGeneration string `json:"storeGeneration,omitempty"`
	// bodyDigest is the SHA-256 of a body over 64 KiB, which is sent but not
	// kept in the spec.
	BodyDigest string `json:"bodyDigest,omitempty"`
	// conditions are Acked and Finished, for `kubectl wait`.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// MessageBatch sends many messages in one request. Nothing of it is stored but
// the entries in the nodes' queues.
type MessageBatch struct {
	metav1.TypeMeta `json:",inline"`

	// messages, 10,000 at most, reach each node in the order given. The response
	// leaves them out.
	// +listType=atomic
	Messages []MessageSpec `json:"messages,omitempty"`
	// status says which were accepted.
	// +optional
	Status MessageBatchStatus `json:"status,omitempty"`
}

// MessageBatchStatus says which messages of a batch were accepted.
type MessageBatchStatus struct {
	// accepted is the number of messages that were queued.
	Accepted int32 `json:"accepted"`
	// refused is the number that were not.
	Refused int32 `json:"refused"`
	// results has one entry for each message, in order.
	// +listType=atomic
	Results []SendResult `json:"results,omitempty"`
}

// SendResult is the fate of one message of a batch.
type SendResult struct {
	// seq is the message's position in its node's queue.
	Seq int64 `json:"seq,omitempty"`
	// error is why the message was refused.
	Error string `json:"error,omitempty"`
}
