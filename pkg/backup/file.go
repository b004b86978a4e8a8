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
	"strconv"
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
	// maxName is several times the longest subject, header or ID, and well within a line of NATS's protocol.
	maxName = 2048
	// ownHeaders start the headers that are kept. NATS's own are instructions for one write.
	ownHeaders = "Farhub-"
)

// ErrDamaged means that a file is not a whole backup.
var ErrDamaged = errors.New("not a whole Farhub backup")

var (
	// storedSubject keeps a file from having a restore publish anywhere but to the streams.
	storedSubject = regexp.MustCompile(`^farhub\.(?:meta|body|api|shard\.(0|[1-9]\d{0,3}))(?:\.[^.*>]+)+$`)
	ownHeader     = regexp.MustCompile(`^` + ownHeaders + `[\w-]+$`)
)

// isName reports whether s can go into a line of NATS's protocol, or a log, as it is.
func isName(s string) bool {
	return s != "" && len(s) <= maxName && !strings.ContainsFunc(s, func(c rune) bool { return c <= ' ' || c > '~' })
}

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

// check refuses what a restore would fail on only after it had deleted the old store.
func (l line) check(shards int) error {
	match := storedSubject.FindStringSubmatch(l.Subject)
	if match == nil || !isName(l.Subject) || l.Subject == broker.InstallSubject {
		return fmt.Errorf("subject %.80q has no place in it", l.Subject)
	}
	if shard, err := strconv.Atoi(match[1]); err == nil && shard >= shards {
		return fmt.Errorf("there is no shard %d", shard)
	}
	size := 0
	for name, values := range l.Header {
		if !ownHeader.MatchString(name) || len(values) != 1 || !isName(values[0]) {
			return fmt.Errorf("header %.80q has no place in it", name)
		}
		size += len(name) + len(values[0])
	}
	if size > maxName {
		return fmt.Errorf("its headers have over %d bytes", maxName)
	}
	return nil
}

func (l line) msg() *nats.Msg { return &nats.Msg{Subject: l.Subject, Header: l.Header, Data: l.Data} }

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
	case !isName(in.ID) || in.Shards < 1 || in.Shards > 1024 || in.MaxBytes < 1:
		return m, fmt.Errorf("%w: its manifest describes no install", ErrDamaged)
	}
	n := 2
	for ; lines.Scan() && lines.Err() == nil; n++ {
		var l line
		if err = json.Unmarshal(lines.Bytes(), &l); err == nil {
			err = l.check(m.Install.Shards)
		}
		if err != nil {
			return m, fmt.Errorf("%w: line %d: %w", ErrDamaged, n, err)
		} else if err := visit(l); err != nil {
			return m, err
		}
	}
	if err := lines.Err(); errors.Is(err, bufio.ErrTooLong) {
		return m, fmt.Errorf("%w: line %d has over %d bytes", ErrDamaged, n, maxLine)
	} else if err != nil {
		return m, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return m, nil
}
