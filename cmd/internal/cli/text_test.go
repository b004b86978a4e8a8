package cli

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
)

func TestReadBody(t *testing.T) {
	const exact = ""
	for file, want := range map[string]string{
		"\ufeff{\r\n \"a\": 1\r\n}":        "{\r\n \"a\": 1\r\n}",
		"\ufeff" + `{"a":1,"a":2}`:         `{"a":1,"a":2}`,
		"\xff\xfe[\x001\x00]\x00":          "[1]",
		"\xfe\xff\x00[\x001\x00]":          "[1]",
		"\ufeffname,price\r\n":             exact,
		"\xff\xfe\x00\xd8\r\n\x00\x1a\x80": exact,
	} {
		if want == exact {
			want = file
		}
		if got, err := ReadBody(strings.NewReader(file)); err != nil || string(got) != want {
			t.Errorf("%q is read as %q, %v", file, got, err)
		}
	}
}

func FuzzReadBody(f *testing.F) {
	f.Add([]byte("\ufeff{}"))
	f.Add([]byte("\xff\xfe1"))
	f.Fuzz(func(t *testing.T, file []byte) {
		if got, err := ReadBody(bytes.NewReader(file)); err != nil || !bytes.Equal(got, file) && !json.Valid(got) {
			t.Fatalf("read as %q, %v", got, err)
		}
	})
}
