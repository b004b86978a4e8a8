package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// JoinToken lets nodes enrol. Deleting it revokes it.
type JoinToken struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec limits the token. It cannot be changed.
	// +optional
	Spec JoinTokenSpec `json:"spec"`
	// status has the secret, in the response to the create only.
	// +optional
	Status JoinTokenStatus `json:"status,omitempty"`
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// JoinTokenList is a list of JoinTokens.
type JoinTokenList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []JoinToken `json:"items"`
}

// JoinTokenSpec limits a JoinToken.
type JoinTokenSpec struct {
	// node is the only name that the token may enrol. The default is any new name.
	Node string `json:"node,omitempty"`
	// uses is how many nodes may enrol. The default is any number.
	Uses int32 `json:"uses,omitempty"`
	// ttlSeconds is how long the token is valid. The default is a day.
	TTLSeconds int32 `json:"ttlSeconds,omitempty"`
}

// JoinTokenStatus is the state of a JoinToken.
type JoinTokenStatus struct {
	// token is what a node joins with. It is shown once and stored nowhere.
	Token string `json:"token,omitempty"`
	// id names the token in `dispatcher token list`.
	ID string `json:"id,omitempty"`
	// used is how many nodes have enrolled with a token that has a limit.
	// +optional
	Used int32 `json:"used"`
	// expiryTime is when the token stops being valid.
	ExpiryTime *metav1.Time `json:"expiryTime,omitempty"`
}
