package mailbox

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"testing"

	"github.com/farhub-io/farhub/pkg/ledger"
)

// Records as format 1 stores them. Every later build must read them, so they are never regenerated.
const (
	root1 = "01030101036875620471756963046164647201016980a0f1c2b1340000000202616200010000010000000001000100000000000377687980" +
		"a0f1c2b13401090201001480a0f1c2b1340000010380a0f1c2b13480fdccc4b13400010e0163000000000001720005027878000101000301" +
		"030a026e6f1c0101010001016b020002056f776e657203746167000080a0f1c2b13401afc5a8de4701"
	page1 = "01010280a0f1c2b1340000001401620132016b0000067570646174650172000500"
)

func TestFormat1(t *testing.T) {
	data, rootErr := hex.DecodeString(root1)
	page, pageErr := hex.DecodeString(page1)
	root, err := DecodeRoot("n", 1, data)
	if err := errors.Join(rootErr, pageErr, err); err != nil {
		t.Fatal(err)
	}
	paged, pageErr := root.Entries(0, page)
	tail, tailErr := root.Entries(2, nil)
	book, err := ledger.Open(root.ledger, nil)
	if err := errors.Join(pageErr, tailErr, err); err != nil {
		t.Fatal(err)
	}
	record, _, _ := book.Get("k")
	got := fmt.Sprintln(root.Outcome(1), root.Outcome(2), root.Outcome(3), root.Trouble(3), root.Session.Epoch, root.Session.Hub,
		root.Identity.Serial, root.Fill, root.Refusal.Reason, paged[0].Envelope.Header, paged[0].Envelope.Meta.Key,
		string(tail[0].Envelope.Body), tail[0].Expires.Sub(tail[0].Accepted), record.Version, record.Owner, record.Tag)
	if want := "superseded pending set_aside {3 10 no} 1 hub ab 1 why {b  5 2 false} k xx 1h0m0s 2 owner tag\n"; got != want {
		t.Errorf("read %swant %s", got, want)
	}
	if !bytes.Equal(root.encode(), data) {
		t.Error("the encoding has changed, and the format's number has not")
	}
	data[0]++
	if _, err := DecodeRoot("n", 1, data); err == nil {
		t.Error("a later format was read")
	}
}
