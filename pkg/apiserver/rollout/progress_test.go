package rollout

import (
	"fmt"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"pgregory.net/rapid"

	v1 "github.com/farhub-io/farhub/pkg/apis/v1"
)

// A simulated fleet answers a Rollout in any order, while an operator resumes
// every pause.
func TestWavesAreBoundedAndFinish(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size, limit := rapid.IntRange(1, 5).Draw(t, "wave size"), rapid.IntRange(0, 3).Draw(t, "failure limit")
		fates := rapid.SliceOfN(rapid.SampledFrom([]standing{acked, acked, failed, offline}), 1, 20).Draw(t, "fates")
		var nodes []*v1.EdgeNode
		var standings []standing
		for i, fate := range fates {
			nodes = append(nodes, &v1.EdgeNode{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("n%02d", i)}})
			if standings = append(standings, pending); fate == offline {
				standings[i] = offline
			}
		}
		r := &v1.Rollout{Spec: v1.RolloutSpec{RolloutPlan: v1.RolloutPlan{
			Selector: &metav1.LabelSelector{}, WaveSize: new(intstr.FromInt(size)), MaxFailures: new(intstr.FromInt(limit)),
		}}}
		current := func() *target { return newPlan(1, []*v1.Rollout{r}, nodes, &plan{}).targets[0] }
		var forgiven int32
		for range 3 * len(fates) {
			r = current().advance(standings)
			s := r.Status
			if s.Acked+s.Pending+s.Offline+s.Failed != int32(len(fates)) {
				t.Fatalf("the counts do not add up: %+v", s)
			}
			if due := s.Failed > max(int32(limit), forgiven); PausedItself(r) != due {
				t.Fatalf("paused = %v with %d failed, of which %d are forgiven", r.Spec.Paused, s.Failed, forgiven)
			}
			var flying []int
			for i, node := range nodes {
				if standings[i] == pending && current().released(node.Name) {
					flying = append(flying, i)
				}
			}
			if len(flying) > size || r.Spec.Paused && len(flying) > 0 {
				t.Fatalf("nodes %v are released at once; paused = %v", flying, r.Spec.Paused)
			}
			if r.Spec.Paused {
				r.Spec.Paused, forgiven = false, s.Failed
			} else if len(flying) > 0 {
				i := rapid.SampledFrom(flying).Draw(t, "answer")
				standings[i] = fates[i]
			}
		}
		if !slices.Equal(standings, fates) {
			t.Fatalf("the Rollout stopped at %v", standings)
		}
	})
}
