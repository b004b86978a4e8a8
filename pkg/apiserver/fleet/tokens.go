package fleet

import (
	"context"
	"slices"
	"time"

	v1 "github.com/farhub-io/farhub/pkg/apis/v1"
	"github.com/farhub-io/farhub/pkg/apiserver/store"
	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/identity"
)

// TokenStatus describes a join token.
func TokenStatus(t identity.Token) v1.JoinTokenStatus {
	return v1.JoinTokenStatus{ID: t.ID, Used: int32(t.Used), ExpiryTime: Time(t.Expires)}
}

// Tokens gives each join token a JoinToken. One made outside the API is named
// by its ID.
func Tokens(table store.Table[*v1.JoinToken], client *dispatch.Client) Job {
	step := func(ctx context.Context) error {
		// Objects first: a token is stored before its object is.
		have, err := table.All(ctx)
		if err != nil {
			return err
		}
		tokens, err := client.Tokens(ctx)
		if err != nil {
			return err
		}
		want := map[string]*v1.JoinToken{}
		for _, t := range tokens {
			spec := v1.JoinTokenSpec{Node: t.Node, Uses: int32(t.Uses), TTLSeconds: int32(t.Expires.Sub(t.Created).Seconds())}
			want[t.ID] = &v1.JoinToken{ObjectMeta: named(t.ID), Spec: spec, Status: TokenStatus(t)}
		}
		// A token caught between those two writes has two objects, and ours gives way.
		ours := func(t *v1.JoinToken) bool { return t.Name == t.Status.ID }
		have = append(slices.DeleteFunc(slices.Clone(have), ours), slices.DeleteFunc(have, func(t *v1.JoinToken) bool { return !ours(t) })...)
		return mirror(ctx, table, have, want,
			func(t *v1.JoinToken) string { return t.Status.ID }, func(t *v1.JoinToken) *v1.JoinTokenStatus { return &t.Status })
	}
	return Job{Name: "join tokens", Every: 2 * time.Second, Start: func() (Step, func()) { return step, nil }}
}
