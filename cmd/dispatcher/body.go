package main

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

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

func (f bodyFlags) read(log *slog.Logger) ([]byte, error) {
	if f.File == "" {
		return []byte(f.Data), nil
	}
	file, err := openInput(f.File)
	if err != nil {
		return nil, fmt.Errorf("--file: %w", err)
	}
	defer func() { _ = file.Close() }()
	body, err := cli.ReadBody(file)
	if err != nil {
		return nil, fmt.Errorf("--file: %w", err)
	}
	// Any bytes may be sent, so this is no error; but it is seldom what was meant.
	if strings.EqualFold(filepath.Ext(f.File), ".json") && !wire.IsJSON(body) {
		log.Warn("the file is not valid JSON in UTF-8; it is sent as it is, and a stock edge gets it as a string", "file", f.File)
	}
	return body, nil
}
