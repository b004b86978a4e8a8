package access

import (
	"strings"
	"testing"
)

// FuzzToken checks that no token has an ID that could be more than one word of a subject.
func FuzzToken(f *testing.F) {
	for _, seed := range []string{"abcde23456.SECRET", "abcde23456\n.x", "*.>", ""} {
		f.Add(tokenPrefix + seed)
	}
	f.Fuzz(func(t *testing.T, token string) {
		if id := idOf(token); id != "" && (!strings.HasPrefix(token, tokenPrefix+id) || strings.ContainsAny(id, ".*> \t\r\n")) {
			t.Errorf("the ID is %q", id)
		}
	})
}
