package wire

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
)

// BatchReader reads envelopes from a file: one a line, pretty-printed, or in a JSON array. A bad one is reported by
// its line, and reading goes on with the next.
type BatchReader struct {
	in   *bufio.Reader
	line int
	buf  []byte
}

// NewBatchReader reads UTF-8 from r.
func NewBatchReader(r io.Reader) *BatchReader {
	return &BatchReader{in: bufio.NewReaderSize(r, 256<<10), line: 1}
}

// Next returns an envelope and the line where it starts, or io.EOF. After ErrInvalid or ErrTooLarge, call it again.
func (r *BatchReader) Next() (*Envelope, int, error) {
	first, err := r.skipBetween()
	line := r.line
	if err != nil {
		return nil, line, err
	} else if first != '{' {
		r.skipLine()
		return nil, line, fmt.Errorf("%w envelope: it starts with %q, and should be a JSON object", ErrInvalid, first)
	}
	if err := r.readObject(); err != nil {
		return nil, line, err
	}
	e, err := Decode(r.buf)
	return e, line, err
}

// skipBetween passes white space and an array's punctuation, and peeks at what follows.
func (r *BatchReader) skipBetween() (byte, error) {
	for {
		next, err := r.in.Peek(1)
		if err != nil {
			return 0, err
		} else if bytes.IndexByte([]byte(" \t\r\n,[]\x1a"), next[0]) < 0 {
			return next[0], nil
		} else if next[0] == '\n' {
			r.line++
		}
		_, _ = r.in.Discard(1)
	}
}

func (r *BatchReader) skipLine() {
	for {
		if _, err := r.in.ReadSlice('\n'); !errors.Is(err, bufio.ErrBufferFull) {
			r.line++
			return
		}
	}
}

// readObject finds where the object ends without judging it, which is left to Decode. A JSON decoder could not go on
// after an error; this gives up on an object at a line break within a string, or at a '{' that starts a line where
// no value can be.
func (r *BatchReader) readObject() error {
	var depth, size int
	var inString, escaped, lineStart bool
	var last byte // outside strings, and not white space
	r.buf = r.buf[:0]
	for {
		if _, err := r.in.Peek(1); errors.Is(err, io.EOF) {
			return fmt.Errorf("%w envelope: the file ends in the middle of it", ErrInvalid)
		} else if err != nil {
			return err
		}
		chunk, _ := r.in.Peek(r.in.Buffered())
		for i, c := range chunk {
			if inString && c != '\n' {
				inString, escaped = escaped || c != '"', !escaped && c == '\\'
				continue
			}
			if c == '{' && lineStart && i > 0 {
				chunk = chunk[:i] // so that what follows can be looked at
				break
			}
			// A line cut after a colon or a comma looks as if the next envelope were its value, so look at that too.
			if inString || c == '{' && lineStart && (last != '[' && last != ':' && last != ',' || r.atEnvelope()) {
				_, _ = r.in.Discard(i)
				return fmt.Errorf("%w envelope: it is cut short at line %d", ErrInvalid, r.line)
			} else if c == '{' && lineStart {
				chunk, depth, last, lineStart = []byte{c}, depth+1, c, false // looking may have moved the buffer
				break
			}
			switch lineStart = c == '\n'; c {
			case '\n':
				r.line++
				continue
			case ' ', '\t', '\r':
				continue
			case '"':
				inString = true
			case '{':
				depth++
			case '}':
				depth--
			}
			if last = c; depth == 0 {
				chunk = chunk[:i+1]
				break
			}
		}
		if size += len(chunk); size <= MaxFrame {
			r.buf = append(r.buf, chunk...)
		}
		if _, _ = r.in.Discard(len(chunk)); depth == 0 && size > MaxFrame {
			return fmt.Errorf("%w: the envelope has %d bytes, and a body may have %d", ErrTooLarge, size, MaxBody)
		} else if depth == 0 {
			return nil
		}
	}
}

func (r *BatchReader) atEnvelope() bool {
	text, _ := r.in.Peek(len(`{"header"`))
	return bytes.HasPrefix(text, []byte(`{"header"`)) || bytes.HasPrefix(text, []byte(`{"route"`))
}
