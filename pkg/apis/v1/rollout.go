package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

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
	Status RolloutStatus `json:"status,omitempty"`
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// RolloutList is a list of Rollouts.
type RolloutList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Rollout `json:"items"`
}

// RolloutSpec is the state and where it goes. Farhub sets the payload's id,
// timestamp, version and operation for each node, and ignores those given.
// The resource cannot be changed.
type RolloutSpec struct {
	RolloutPlan `json:",inline"`
	Payload     `json:",inline"`
}

// RolloutPlan says which nodes get a Rollout, and how fast.
type RolloutPlan struct {
	// selector picks EdgeNodes by label. Write {} for all of them.
	// +required
	Selector *metav1.LabelSelector `json:"selector,omitempty"`
	// waveSize is how many nodes, or what percentage of the matching ones, get
	// a new version at once, in order of name. A wave starts when every online
	// node of the one before has acked or failed. The default is all at once.
	WaveSize *intstr.IntOrString `json:"waveSize,omitempty"`
	// maxFailures is how many nodes, or what percentage, may fail. With one more,
	// the Rollout sets paused. The default is 0 with waves, and otherwise no limit.
	MaxFailures *intstr.IntOrString `json:"maxFailures,omitempty"`
	// paused stops further nodes from getting the current version. They keep
	// what they have. Clearing it forgives the failures so far, and a new version
	// clears it if the Rollout paused itself.
	Paused bool `json:"paused,omitempty"`
}

// The phases of a Rollout. All but the first are also its conditions.
const (
	RolloutProgressing = "Progressing"
	RolloutComplete    = "Complete"
	RolloutPaused      = "Paused"
	RolloutConflict    = "Conflict"
)

// RolloutStatus counts each matching node once, as acked, pending, offline,
// failed or in conflict.
type RolloutStatus struct {
	// observedGeneration is the generation that the counts are for.
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// phase is Progressing, Complete, Paused or Conflict.
	Phase string `json:"phase,omitempty"`
	// matched is the number of nodes that the selector picks.
	// +optional
	Matched int32 `json:"matched"`
	// acked nodes have the current version.
	// +optional
	Acked int32 `json:"acked"`
	// pending nodes are online, and await the version or their wave.
	// +optional
	Pending int32 `json:"pending"`
	// offline nodes lack the version and are not connected.
	// +optional
	Offline int32 `json:"offline"`
	// failed nodes were sent the version and did not ack it. They are still tried.
	// +optional
	Failed int32 `json:"failed"`
	// conflicts is the number of nodes on which an older Rollout or another source
	// has the same key. They keep what they have.
	Conflicts int32 `json:"conflicts,omitempty"`
	// failedNodes are the first few of the failed nodes.
	// +listType=atomic
	FailedNodes []string `json:"failedNodes,omitempty"`
	// precedence rises from one new Rollout to the next. The lower wins a conflict.
	Precedence int64 `json:"precedence,omitempty"`
	// wave is how far the waves have got.
	// +optional
	Wave RolloutWave `json:"wave,omitzero"`
	// conditions are Complete, Paused and Conflict, for `kubectl wait`.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// RolloutWave is how far one version of a Rollout has been released.
type RolloutWave struct {
	// digest identifies the version.
	Digest string `json:"digest,omitempty"`
	// number counts the waves that have started.
	Number int32 `json:"number,omitempty"`
	// lastNode is the last name of the latest wave.
	LastNode string `json:"lastNode,omitempty"`
	// forgiven is the number of failures that do not pause the Rollout again.
	Forgiven int32 `json:"forgiven,omitempty"`
}
