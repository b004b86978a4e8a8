package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// Hub is a running hub replica. It appears and goes with its process.
type Hub struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// status is a recent sample of the hub's load.
	// +optional
	Status HubStatus `json:"status,omitempty"`
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// HubList is a list of Hubs.
type HubList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Hub `json:"items"`
}

// HubStatus is a recent sample of a hub's load.
type HubStatus struct {
	// nodes is the number of connections that the hub holds.
	// +optional
	Nodes int32 `json:"nodes"`
	// nodeLimit is the most that it accepts.
	NodeLimit int32 `json:"nodeLimit,omitempty"`
	// draining says that the hub is handing its nodes to the others.
	// +optional
	Draining bool `json:"draining"`
	// startTime is when the hub started.
	StartTime *metav1.Time `json:"startTime,omitempty"`
}
