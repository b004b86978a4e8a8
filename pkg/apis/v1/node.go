package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// EdgeNode is a node of the fleet. One appears for each node that enrols or is
// sent something; create one beforehand to give it labels. Deleting it removes
// the node's queue and keeps its certificate out.
type EdgeNode struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// status is a recent sample of the node's connection and queue.
	// +optional
	Status EdgeNodeStatus `json:"status,omitempty"`
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// EdgeNodeList is a list of EdgeNodes.
type EdgeNodeList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []EdgeNode `json:"items"`
}

// The phases of an EdgeNode that has enrolled or been sent something.
const (
	NodeOnline  = "Online"
	NodeOffline = "Offline"
	NodeRevoked = "Revoked"
)

// EdgeNodeStatus follows a change of connection within about a second. So that
// traffic causes no watch events, lists and watches show a backlog only once it
// is 5 seconds old, and update it every 10 seconds at most. A get of one node
// has the current backlog.
type EdgeNodeStatus struct {
	// phase is Online, Offline or Revoked, and empty for a node that exists only
	// as this object.
	Phase string `json:"phase,omitempty"`
	// conflict means that two live edges seem to be using the name.
	Conflict bool `json:"conflict,omitempty"`
	// hub is the hub that holds, or last held, the connection.
	Hub string `json:"hub,omitempty"`
	// transport is how the node last connected.
	Transport string `json:"transport,omitempty"`
	// epoch rises with each connection.
	Epoch int64 `json:"epoch,omitempty"`
	// connectTime is when the node last connected.
	ConnectTime *metav1.Time `json:"connectTime,omitempty"`
	// lastHeartbeatTime is when an online node was last heard. Gets and lists
	// ask its hub; watch events leave it out.
	LastHeartbeatTime *metav1.Time `json:"lastHeartbeatTime,omitempty"`
	// lastDisconnectReason is why the last connection ended.
	LastDisconnectReason string `json:"lastDisconnectReason,omitempty"`
	// certificateExpiryTime is when the node's certificate expires.
	CertificateExpiryTime *metav1.Time `json:"certificateExpiryTime,omitempty"`
	// backlog is the number of entries that the node has not acked.
	// +optional
	Backlog int32 `json:"backlog"`
	// oldestPendingTime is when the oldest of those was accepted.
	OldestPendingTime *metav1.Time `json:"oldestPendingTime,omitempty"`
	// stuck is the number of those that have had a failed try.
	Stuck int32 `json:"stuck,omitempty"`
	// stuckOn is why the last try failed.
	StuckOn string `json:"stuckOn,omitempty"`
	// setAside is the number of messages that wait for a retry or a drop.
	SetAside int32 `json:"setAside,omitempty"`
	// lastRefusal is why the last send to be refused was.
	LastRefusal string `json:"lastRefusal,omitempty"`
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// Queue is what a node has not acked, and why. It holds no bodies.
type Queue struct {
	metav1.TypeMeta `json:",inline"`

	// summary says in one sentence how the queue stands.
	Summary string `json:"summary"`
	// entries are the first 1,000, in the order of sending.
	// +listType=atomic
	Entries []QueueEntry `json:"entries,omitempty"`
}

// QueueEntry is one entry of a node's queue.
type QueueEntry struct {
	// seq is the entry's position, by which it is retried or dropped.
	Seq int64 `json:"seq"`
	// kind is state or message.
	Kind string `json:"kind"`
	// resource says what the entry is about.
	Resource string `json:"resource,omitempty"`
	// operation is the entry's verb.
	Operation string `json:"operation,omitempty"`
	// version is that of state.
	Version string `json:"version,omitempty"`
	// status is waiting, stuck or set_aside.
	Status string `json:"status,omitempty"`
	// bytes is the size of the body.
	Bytes int64 `json:"bytes,omitempty"`
	// acceptedTime is when the entry was queued.
	AcceptedTime *metav1.Time `json:"acceptedTime,omitempty"`
	// tries is the number of writes that the node did not ack.
	Tries int32 `json:"tries,omitempty"`
	// reason is why the entry waits.
	Reason string `json:"reason,omitempty"`
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// Action is posted to the retry, drop and resync subresources of an EdgeNode,
// and to the drain subresource of a Hub.
type Action struct {
	metav1.TypeMeta `json:",inline"`

	// seq is the queue entry to retry or drop. A retry without it takes every
	// message that is set aside.
	Seq int64 `json:"seq,omitempty"`
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// Call is a request to a connected node, and its reply. It is not stored.
type Call struct {
	metav1.TypeMeta `json:",inline"`

	// spec is the request.
	Spec CallSpec `json:"spec"`
	// status is the reply.
	// +optional
	Status CallStatus `json:"status,omitempty"`
}

// CallSpec is the request of a Call.
type CallSpec struct {
	Payload `json:",inline"`

	// timeoutSeconds is how long to wait for the reply, 30 at most. The default is 10.
	TimeoutSeconds int32 `json:"timeoutSeconds,omitempty"`
}

// CallStatus is the reply of a Call.
type CallStatus struct {
	// body is the node's answer. Text that is not JSON becomes a string, and
	// other bytes a string in base64.
	Body *JSON `json:"body,omitempty"`
}
