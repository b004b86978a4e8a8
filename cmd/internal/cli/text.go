package cli

import (
	"bytes"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/farhub-io/farhub/pkg/wire"
)

// maxText bounds a configuration, token or credentials file, in bytes.
const maxText = 1 << 20

// Text reads a file that a person saved as UTF-8, following a byte-order mark if it has one.
func Text(r io.Reader) io.Reader { return transform.NewReader(r, unicode.BOMOverride(transform.Nop)) }

// ReadText reads a small file through Text.
func ReadText(r io.Reader) ([]byte, error) { return readAtMost(Text(r), maxText) }

// ReadTextFile is ReadText for a path.
func ReadTextFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return ReadText(file)
}

// ReadBody returns r's exact bytes, except that JSON saved with a byte-order mark becomes plain JSON: with the mark, a
// stock edge would be sent it as a string.
func ReadBody(r io.Reader) ([]byte, error) {
	data, err := readAtMost(r, wire.MaxBody)
	if err != nil {
		return nil, err
	}
	if text, err := io.ReadAll(Text(bytes.NewReader(data))); err == nil && wire.IsJSON(text) {
		return text, nil
	}
	return data, nil
}

// readAtMost fails on a longer file, whose first part might well parse.
func readAtMost(r io.Reader, limit int) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if len(data) > limit {
		return nil, fmt.Errorf("the file is over the limit of %d bytes", limit)
	}
	return data, err
}
