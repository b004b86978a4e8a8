package revlog

import (
	"bytes"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
)

// FuzzMessage checks that whatever is published to the stream leaves other keys alone.
func FuzzMessage(f *testing.F) {
	f.Add(keySubject("/k"), "", "1s", "", []byte("value"))
	f.Add(keySubject("/k"), "id.1", "", "true", []byte(nil))
	f.Add(keySubject(floorKey), "", "-1h", "", []byte("18446744073709551615"))
	f.Add(partSubjects+"id.1", "", "", "", []byte("part"))
	f.Add("farhub.api.other", ".", "x", "", []byte(nil))
	f.Fuzz(func(t *testing.T, subject, parts, ttl, deleted string, data []byte) {
		s, kept := newState(0), []byte("kept")
		fuzzed := &nats.Msg{Subject: subject, Data: data, Header: nats.Header{
			formatHeader: {format}, partsHeader: {parts}, ttlHeader: {ttl}, deletedHeader: {deleted},
		}}
		compact := newMsg(keySubject(floorKey), []byte("5"))
		for _, m := range []*nats.Msg{newMsg(keySubject("/kept"), kept), newMsg(partSubjects+"id.0", nil), fuzzed, fuzzed, compact, compact} {
			if change, _ := s.apply(s.rev+1, time.Now(), m.Subject, m.Header, m.Data); m == fuzzed && change != nil && change.Key == "/kept" {
				return
			}
		}
		if r := s.get("/kept", s.rev); r == nil || !bytes.Equal(r.Value, kept) || s.floor > s.rev {
			t.Errorf("the value is %v, with the floor at %d of %d", r, s.floor, s.rev)
		}
	})
}
