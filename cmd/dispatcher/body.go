package main

import (
	"bytes"
	"fmt"
	"io"
	"os"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/farhub-io/farhub/cmd/internal/cli"
	"github.com/farhub-io/farhub/pkg/wire"
)

type bodyFlags struct {
	Data string `xor:"body" placeholder:"TEXT" help:"The body."`
	File string `xor:"body" placeholder:"FILE" help:"Take the body from a file; - is standard input."`
}

func openInput(name string) (*os.File, error) {
	if name == "-" {
		return os.Stdin, nil
	}
	return os.Open(name)
}

// read returns the body exactly as given, except that JSON saved with a byte-order mark becomes plain JSON.
func (f bodyFlags) read() ([]byte, error) {
	if f.File == "" {
		return []byte(f.Data), nil
	}
	file, err := openInput(f.File)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, wire.MaxBody+1))
	if err != nil {
		return nil, err
	} else if len(data) > wire.MaxBody {
		return nil, fmt.Errorf("%w: %s is over the limit of %d bytes", wire.ErrTooLarge, f.File, wire.MaxBody)
	}
	if len(data) > 0 && data[0] >= 0xEF { // each mark starts that high, and no JSON does
		if text, err := io.ReadAll(cli.Text(bytes.NewReader(data))); err == nil && jsontext.Value(text).IsValid() {
			return text, nil
		}
	}
	return data, nil
}
