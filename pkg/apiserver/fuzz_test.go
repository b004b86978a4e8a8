package apiserver

import (
	"bytes"
	"encoding/json"
	"fmt"
	"testing"
)

// FuzzNesting holds nestedBeyond to another parser.
func FuzzNesting(f *testing.F) {
	for _, seed := range []string{`[[[]]]`, `[[[[]]]]`, `{"a":"[[[[","a":{"b":[1]}}`, "[\"\xff\",[[[1e999]]]]", `[[[[`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		got := nestedBeyond(text, 3)
		if !json.Valid(text) {
			return
		}
		tokens, depth, deepest := json.NewDecoder(bytes.NewReader(text)), 0, 0
		tokens.UseNumber()
		for token, err := tokens.Token(); err == nil; token, err = tokens.Token() {
			switch token {
			case json.Delim('['), json.Delim('{'):
				depth++
			case json.Delim(']'), json.Delim('}'):
				depth--
			}
			deepest = max(deepest, depth)
		}
		if got != (deepest > 3) {
			t.Errorf("got %v at a depth of %d", got, deepest)
		}
	})
}

func FuzzService(f *testing.F) {
	for _, seed := range []string{"default/farhub:443", "a/b/c:1", "a/b:65536", "[a/b]:01", ""} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		var s, again Service
		if s.UnmarshalText(text) != nil {
			return
		}
		if err := again.UnmarshalText(fmt.Appendf(nil, "%s/%s:%d", s.Namespace, s.Name, s.Port)); err != nil || again != s {
			t.Errorf("%+v reads back as %+v, %v", s, again, err)
		}
	})
}
