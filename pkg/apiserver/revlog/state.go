package revlog

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"sort"
	"strconv"
	"strings"
	"time"

	"github.com/google/btree"
	"github.com/nats-io/nats.go"
)

// The stored format.
const (
	keySubjects  = "farhub.api.key."  // then the key in base64
	partSubjects = "farhub.api.part." // then an ID and an index

	formatHeader  = "Farhub-Format"
	format        = "1"
	deletedHeader = "Farhub-Deleted"
	ttlHeader     = "Farhub-Ttl"
	partsHeader   = "Farhub-Parts" // "ID.count": the value is in earlier messages

	// floorKey holds the oldest readable revision. Writing it is what compacts,
	// so that every replica forgets the same revisions at the same point.
	floorKey = "floor"
)

func keySubject(key string) string {
	return keySubjects + base64.RawURLEncoding.EncodeToString([]byte(key))
}

// versions is a key's revisions, oldest first.
type versions struct {
	key  string
	list []*Revision
}

func (v *versions) at(rev uint64) *Revision {
	for _, r := range slices.Backward(v.list) {
		if r.Rev <= rev {
			if r.deleted {
				return nil
			}
			return r
		}
	}
	return nil
}

// upload is a large value whose key has not been written yet.
type upload struct {
	rev   uint64
	parts [][]byte
}

// expiry is when a revision is to be deleted.
type expiry struct {
	*Revision
	due time.Time
}

// state is what replaying the stream up to rev gives. It does no I/O.
type state struct {
	rev, floor uint64
	keys       *btree.BTreeG[*versions]
	history    []Change // after floor
	uploads    map[string]*upload
	expiries   map[string]expiry

	// What the last compaction left to do. Garbage maps a subject to the
	// revision below which it is to be purged.
	garbage    map[string]uint64
	tombstones []*Revision
}

func newState(base uint64) *state {
	return &state{
		rev: base, floor: base, uploads: map[string]*upload{}, expiries: map[string]expiry{},
		keys: btree.NewG(32, func(a, b *versions) bool { return a.key < b.key }),
	}
}

func (s *state) get(key string, rev uint64) *Revision {
	if v, ok := s.keys.Get(&versions{key: key}); ok {
		return v.at(rev)
	}
	return nil
}

func (s *state) scan(span Span, from string, rev uint64) (found []*Revision) {
	s.keys.AscendGreaterOrEqual(&versions{key: max(from, span.Key)}, func(v *versions) bool {
		if !span.Contains(v.key) {
			return false
		}
		if r := v.at(rev); r != nil {
			found = append(found, r)
		}
		return true
	})
	return found
}

// after returns the index in history of the first change after rev.
func (s *state) after(rev uint64) int {
	return sort.Search(len(s.history), func(i int) bool { return s.history[i].Rev > rev })
}

// apply takes the next message. It returns no change for a part, and an error
// for a message that a Log did not write, which changes only the revision.
func (s *state) apply(rev uint64, written time.Time, subject string, header nats.Header, data []byte) (*Change, error) {
	s.rev = rev
	if got := header.Get(formatHeader); got != format {
		return nil, fmt.Errorf("format %q is not %s", got, format)
	}
	if part, ok := strings.CutPrefix(subject, partSubjects); ok {
		id, _, _ := strings.Cut(part, ".")
		if s.uploads[id] == nil {
			s.uploads[id] = &upload{}
		}
		s.uploads[id].rev = rev
		s.uploads[id].parts = append(s.uploads[id].parts, data)
		return nil, nil
	}
	key, err := base64.RawURLEncoding.DecodeString(strings.TrimPrefix(subject, keySubjects))
	if err != nil {
		return nil, errors.New("the subject names no key")
	}
	r := &Revision{Key: string(key), Rev: rev, Value: data, deleted: header.Get(deletedHeader) != "", Written: written}
	r.id = header.Get(nats.MsgIdHdr)
	if id, count, ok := strings.Cut(header.Get(partsHeader), "."); ok {
		u := s.uploads[id]
		if u == nil || strconv.Itoa(len(u.parts)) != count {
			return nil, errors.New("parts of the value are missing")
		}
		r.parts, r.Value = id, bytes.Join(u.parts, nil)
		delete(s.uploads, id)
	}
	v, ok := s.keys.Get(&versions{key: r.Key})
	if !ok {
		v = &versions{key: r.Key}
		s.keys.ReplaceOrInsert(v)
	}
	delete(s.expiries, r.Key)
	if ttl := header.Get(ttlHeader); ttl != "" {
		if d, err := time.ParseDuration(ttl); err == nil {
			s.expiries[r.Key] = expiry{r, written.Add(d)}
		}
	}
	change := Change{Key: r.Key, Rev: rev, Old: v.at(rev)}
	v.list = append(v.list, r)
	change.New = v.at(rev)
	s.history = append(s.history, change)
	if r.Key == floorKey {
		floor, _ := strconv.ParseUint(string(r.Value), 10, 64) // 0 compacts nothing
		s.compact(min(max(floor, s.floor), rev))
	}
	return &change, nil
}

// compact forgets what no read at floor or later can see. A tombstone goes one
// round after the values that it hides, so that a replica reading the stream
// meanwhile cannot meet a value and miss its deletion.
func (s *state) compact(floor uint64) {
	s.garbage = map[string]uint64{}
	for _, r := range s.tombstones {
		s.forget(r.Key, r.Rev+1)
	}
	s.tombstones = nil
	for id, u := range s.uploads {
		if u.rev <= s.floor { // its writer lost a race or died
			s.garbage[partSubjects+id+".*"] = u.rev + 1
			delete(s.uploads, id)
		}
	}
	n := s.after(floor)
	for _, c := range s.history[:n] {
		s.forget(c.Key, c.Rev)
		if c.New == nil {
			s.tombstones = append(s.tombstones, &Revision{Key: c.Key, Rev: c.Rev})
		}
	}
	s.history = slices.Clone(s.history[n:])
	s.floor = floor
}

// forget drops the revisions of key below rev.
func (s *state) forget(key string, rev uint64) {
	v, ok := s.keys.Get(&versions{key: key})
	if !ok {
		return
	}
	for len(v.list) > 0 && v.list[0].Rev < rev {
		r := v.list[0]
		s.garbage[keySubject(key)] = rev
		if r.parts != "" {
			s.garbage[partSubjects+r.parts+".*"] = r.Rev
		}
		v.list[0], v.list = nil, v.list[1:]
	}
	if len(v.list) == 0 {
		s.keys.Delete(v)
	}
}
