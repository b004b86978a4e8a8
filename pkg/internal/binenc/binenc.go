// Package binenc reads and writes the fields of stored records: varints and length-prefixed bytes, in a fixed order.
package binenc

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"
)

// ErrCorrupt means that a record was cut short or is not ours.
var ErrCorrupt = errors.New("corrupt record")

// Writer appends fields to itself.
type Writer []byte

func (w *Writer) Uint(v uint64) { *w = binary.AppendUvarint(*w, v) }
func (w *Writer) Int(v int)     { w.Uint(uint64(v)) }

func (w *Writer) Bool(v bool) {
	if v {
		w.Uint(1)
	} else {
		w.Uint(0)
	}
}

func (w *Writer) Bytes(v []byte) { w.Int(len(v)); *w = append(*w, v...) }
func (w *Writer) Text(v string)  { w.Int(len(v)); *w = append(*w, v...) }

// Time keeps milliseconds, and the zero time.
func (w *Writer) Time(v time.Time) {
	if v.IsZero() {
		w.Uint(0)
		return
	}
	w.Uint(uint64(v.UnixMilli()))
}

// Reader takes fields off a record. After a failure it returns zero values; check Err once, at the end.
type Reader struct {
	rest []byte
	err  error
}

// NewReader reads fields that have no format version of their own.
func NewReader(data []byte) *Reader { return &Reader{rest: data} }

// Open reads a record that starts with its format version.
func Open(data []byte, version uint64) *Reader {
	r := NewReader(data)
	if got := r.Uint(); got != version {
		r.rest, r.err = nil, fmt.Errorf("%w: format %d, and this build reads %d", ErrCorrupt, got, version)
	}
	return r
}

// Err reports the first failure.
func (r *Reader) Err() error { return r.err }

// Fail marks the record corrupt, for checks that only the caller can make.
func (r *Reader) Fail() {
	if r.rest = nil; r.err == nil {
		r.err = ErrCorrupt
	}
}

func (r *Reader) Uint() uint64 {
	v, n := binary.Uvarint(r.rest)
	if n <= 0 {
		r.Fail()
		return 0
	}
	r.rest = r.rest[n:]
	return v
}

func (r *Reader) Int() int   { return int(r.Uint() & (1<<31 - 1)) }
func (r *Reader) Bool() bool { return r.Uint() != 0 }

// Len reads the length of a list. It cannot exceed the bytes left, so it is safe to allocate by.
func (r *Reader) Len() int {
	n := r.Uint()
	if n > uint64(len(r.rest)) {
		r.Fail()
		return 0
	}
	return int(n)
}

// Bytes shares memory with the record.
func (r *Reader) Bytes() []byte {
	n := r.Len()
	v := r.rest[:n:n]
	r.rest = r.rest[n:]
	return v
}

func (r *Reader) Text() string { return string(r.Bytes()) }

func (r *Reader) Time() time.Time {
	if ms := r.Uint(); ms != 0 {
		return time.UnixMilli(int64(ms))
	}
	return time.Time{}
}

// List reads a length and then that many items.
func List[T any](r *Reader, read func(*Reader) T) []T {
	n := r.Len()
	if n == 0 {
		return nil
	}
	items := make([]T, 0, min(n, 1024))
	for ; n > 0 && r.err == nil; n-- {
		items = append(items, read(r))
	}
	return items
}

// PutList writes what List reads.
func PutList[T any](w *Writer, items []T, write func(T, *Writer)) {
	w.Int(len(items))
	for _, item := range items {
		write(item, w)
	}
}
