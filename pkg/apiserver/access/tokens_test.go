package access

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/farhub-io/farhub/pkg/broker/brokertest"
)

func TestIssuingRemovesWhatExpiredLongAgo(t *testing.T) {
	ctx, conn := t.Context(), brokertest.Open(t, brokertest.Server(t))
	left := map[string]time.Duration{"longagoaaa": -25 * time.Hour, "latelyaaaa": -time.Hour, "currentaaa": time.Hour}
	for id, d := range left {
		data, err := json.Marshal(record{Grant: Grant{ID: id, Expires: time.Now().Add(d)}})
		if err == nil {
			_, err = conn.Meta.Put(ctx, subjects+id, data)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	if _, err := Issue(ctx, conn, "new", Admin, time.Hour); err != nil {
		t.Fatal(err)
	}
	records, err := load(ctx, conn)
	if _, kept := records["longagoaaa"]; err != nil || kept || len(records) != 3 {
		t.Errorf("the store has %v: %v", records, err)
	}
}
