// Package backup saves a running store to one file, and makes a store from such a file.
//
// A backup has the CA, the tokens, the API's objects, and each node's identity, ledger and queue. Each node is as it
// was at one moment after the backup began. Leases and unread events are left out. The file holds the CA's key and
// every queued body, unencrypted.
//
// The file is gzip around lines of JSON: a Manifest, and then one stored message a line. gzip's own checksum and
// length show whether it is whole.
package backup

import (
	"bufio"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/farhub-io/farhub/pkg/broker"
)

// Format is the version of the file.
const Format = 1

const (
	// maxLine is several times the largest message that Farhub stores.
	maxLine = 8 << 20
	// ownHeaders start the headers that are kept. NATS's own are instructions for one write.
	ownHeaders = "Farhub-"
)

// ErrDamaged means that a file is not a whole backup.
var ErrDamaged = errors.New("not a whole Farhub backup")

// storedSubject keeps a file from having a restore publish anywhere but to the streams.
var storedSubject = regexp.MustCompile(`^farhub\.(meta|body|api|shard\.\d+)(\.[^\s.*>]+)+$`)

// Manifest is a backup's first line.
type Manifest struct {
	Format  int            `json:"farhubBackup"`
	Taken   time.Time      `json:"taken"`
	Install broker.Install `json:"install"`
}

type line struct {
	Subject string      `json:"subject"`
	Header  nats.Header `json:"header,omitempty"`
	Data    []byte      `json:"data"`
}

func (l line) check() error {
	if !storedSubject.MatchString(l.Subject) || l.Subject == broker.InstallSubject {
		return fmt.Errorf("subject %.80q has no place in it", l.Subject)
	}
	for name := range l.Header {
		if !strings.HasPrefix(name, ownHeaders) {
			return fmt.Errorf("header %.80q has no place in it", name)
		}
	}
	return nil
}

// writer is safe for concurrent use.
type writer struct {
	mu      sync.Mutex
	zip     *gzip.Writer
	encoder *json.Encoder
}

func newWriter(w io.Writer, m Manifest) (*writer, error) {
	zip, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // fails only for a bad level
	out := &writer{zip: zip, encoder: json.NewEncoder(zip)}
	return out, out.encoder.Encode(m)
}

func (w *writer) line(l line) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.encoder.Encode(l)
}

func (w *writer) records(records []broker.Record) error {
	for _, r := range records {
		if err := w.line(line{Subject: r.Subject, Data: r.Data}); err != nil {
			return err
		}
	}
	return nil
}

// Verify reads a backup to its end, and returns its manifest if this build can restore it.
func Verify(r io.Reader) (Manifest, error) {
	return read(r, func(line) error { return nil })
}

func read(r io.Reader, visit func(line) error) (m Manifest, err error) {
	zip, err := gzip.NewReader(r)
	if err != nil {
		return m, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	lines := bufio.NewScanner(zip)
	lines.Buffer(nil, maxLine)
	if !lines.Scan() || json.Unmarshal(lines.Bytes(), &m) != nil || m.Format == 0 {
		return m, fmt.Errorf("%w: it does not start with a manifest", ErrDamaged)
	}
	switch in := m.Install; {
	case m.Format != Format || in.Layout != broker.Layout:
		return m, fmt.Errorf("the backup has format %d and layout %d, and this build knows %d and %d: restore it with the Farhub that made it",
			m.Format, in.Layout, Format, broker.Layout)
	case in.ID == "" || in.Shards < 1 || in.Shards > 1024 || in.MaxBytes < 1:
		return m, fmt.Errorf("%w: its manifest describes no install", ErrDamaged)
	}
	for n := 2; lines.Scan() && lines.Err() == nil; n++ {
		var l line
		if err = json.Unmarshal(lines.Bytes(), &l); err == nil {
			err = l.check()
		}
		if err != nil {
			return m, fmt.Errorf("%w: line %d: %w", ErrDamaged, n, err)
		} else if err := visit(l); err != nil {
			return m, err
		}
	}
	if err := lines.Err(); err != nil {
		return m, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return m, nil
}
