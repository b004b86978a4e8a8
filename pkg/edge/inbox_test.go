package edge

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/farhub-io/farhub/pkg/wire"
)

func TestRepeatsAndStaleStateAreDroppedWithinAGeneration(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var s seen
		generation, handled, newest := "one", map[uint64]bool{}, map[string]uint64{}
		for range rapid.IntRange(1, 200).Draw(t, "steps") {
			if rapid.IntRange(0, 60).Draw(t, "restore") == 60 {
				generation, handled, newest = generation+"+", map[uint64]bool{}, map[string]uint64{}
			}
			seq := rapid.Uint64Range(1, 40).Draw(t, "seq")
			m := wire.Meta{Seq: seq, Key: []string{"", "", "a", "b"}[seq%4]}
			want := handled[seq] || m.Key != "" && seq < newest[m.Key]
			if s.has(generation, m) != want {
				t.Fatalf("%+v: want dropped %v", m, want)
			} else if !want {
				handled[seq], newest[m.Key] = rapid.Bool().Draw(t, "succeeds"), seq
				s.add(m, handled[seq])
			}
		}
	})
}
