package rollout

import (
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	v1 "github.com/farhub-io/farhub/pkg/apis/v1"
)

const (
	// reasonFailures marks a pause that the Rollout made itself.
	reasonFailures = "TooManyFailures"
	// namedFailures bounds status.failedNodes.
	namedFailures = 10
)

// standing is where one node is with one Rollout.
type standing int

const (
	pending standing = iota
	offline
	acked
	failed
	// taken means that a source other than Rollouts holds the key.
	taken
)

// PausedItself reports whether a Rollout is paused because too many nodes failed.
func PausedItself(r *v1.Rollout) bool {
	c := meta.FindStatusCondition(r.Status.Conditions, v1.RolloutPaused)
	return r.Spec.Paused && c != nil && c.Reason == reasonFailures
}

// advance returns the Rollout as it should be, given the standing of each of
// its nodes: counted, and paused or a wave further on where that is due.
func (t *target) advance(standings []standing) *v1.Rollout {
	r := *t.Rollout // the body stays shared
	old := r.Status.DeepCopy()
	r.Status = v1.RolloutStatus{Precedence: old.Precedence, Conditions: old.Conditions, Wave: old.Wave, Matched: int32(len(t.nodes))}
	s := &r.Status
	if s.Wave.Digest != t.digest {
		s.Wave = v1.RolloutWave{Digest: t.digest}
	}
	var conflict string
	var waiting []string // online, and of no wave yet
	busy := false
	for i, node := range t.nodes {
		switch winner := t.beaten[node]; {
		case winner != "":
			s.Conflicts, conflict = s.Conflicts+1, fmt.Sprintf("on node %s, Rollout %s has it", node, winner)
		case standings[i] == taken:
			s.Conflicts, conflict = s.Conflicts+1, fmt.Sprintf("on node %s, another source has it", node)
		case standings[i] == acked:
			s.Acked++
		case standings[i] == offline:
			s.Offline++
		case standings[i] == failed:
			if s.Failed++; s.Failed <= namedFailures {
				s.FailedNodes = append(s.FailedNodes, node)
			}
		case node > s.Wave.LastNode:
			s.Pending, waiting = s.Pending+1, append(waiting, node)
		default:
			s.Pending, busy = s.Pending+1, true
		}
	}

	pausedBy := "Requested"
	if PausedItself(t.Rollout) {
		pausedBy = reasonFailures
	} else if !r.Spec.Paused && s.Failed > max(s.Wave.Forgiven, t.failureLimit()) {
		r.Spec.Paused, r.Generation, pausedBy = true, r.Generation+1, reasonFailures
	}
	if s.Wave.Forgiven = min(s.Wave.Forgiven, s.Failed); r.Spec.Paused {
		s.Wave.Forgiven = s.Failed
	} else if r.Spec.WaveSize != nil && !busy && len(waiting) > 0 {
		size := max(1, t.scale(r.Spec.WaveSize, true))
		s.Wave.Number, s.Wave.LastNode = s.Wave.Number+1, waiting[min(int(size), len(waiting))-1]
	}

	s.ObservedGeneration, s.Phase = r.Generation, v1.RolloutProgressing
	setCondition(&r, v1.RolloutComplete, s.Acked == s.Matched, "AllAcked", "every matching node has acked")
	setCondition(&r, v1.RolloutConflict, s.Conflicts > 0, "KeyTaken",
		fmt.Sprintf("%s is taken on %d nodes: %s", r.Spec.Resource, s.Conflicts, conflict))
	setCondition(&r, v1.RolloutPaused, r.Spec.Paused, pausedBy, fmt.Sprintf("%d nodes have failed; clear spec.paused to go on", s.Failed))
	return &r
}

func (t *target) failureLimit() int32 {
	switch {
	case t.Spec.MaxFailures != nil:
		return t.scale(t.Spec.MaxFailures, false)
	case t.Spec.WaveSize != nil:
		return 0
	}
	return int32(len(t.nodes))
}

func (t *target) scale(amount *intstr.IntOrString, roundUp bool) int32 {
	n, _ := intstr.GetScaledValueFromIntOrPercent(amount, len(t.nodes), roundUp) // validation refuses a malformed one
	return int32(n)
}

// setCondition also makes a true condition the phase, so the last one set wins.
func setCondition(r *v1.Rollout, name string, holds bool, reason, message string) {
	c := metav1.Condition{Type: name, Status: metav1.ConditionFalse, Reason: "Not" + name, ObservedGeneration: r.Generation}
	if holds {
		c.Status, c.Reason, c.Message, r.Status.Phase = metav1.ConditionTrue, reason, message, name
	}
	meta.SetStatusCondition(&r.Status.Conditions, c)
}
