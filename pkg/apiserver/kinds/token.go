package kinds

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/validation/field"

	v1 "github.com/farhub-io/farhub/pkg/apis/v1"
	"github.com/farhub-io/farhub/pkg/apiserver/fleet"
	"github.com/farhub-io/farhub/pkg/apiserver/registry"
	"github.com/farhub-io/farhub/pkg/apiserver/store"
	"github.com/farhub-io/farhub/pkg/identity"
)

func (k *Kinds) addTokens(r *registry.Registry) {
	type token = *v1.JoinToken
	k.Tokens = registry.Add(r, registry.Kind[token]{
		Columns: []registry.Column[token]{
			{Name: "Node", Cell: func(t token) string { return cmp.Or(t.Spec.Node, "<any>") }},
			{Name: "Uses", Cell: func(t token) string {
				if t.Spec.Uses == 0 {
					return "<any>"
				}
				return count(t.Status.Used) + "/" + count(t.Spec.Uses)
			}},
			{Name: "Expires", Cell: func(t token) string { return until(t.Status.ExpiryTime) }},
			{Name: "ID", Wide: true, Cell: func(t token) string { return t.Status.ID }},
		},
		Fields:   map[string]func(token) string{"spec.node": func(t token) string { return t.Spec.Node }},
		Validate: checkToken,
		Create:   k.createToken,
		Delete: func(ctx context.Context, t token) error {
			if err := k.client.RevokeToken(ctx, t.Status.ID); !errors.Is(err, identity.ErrNoToken) {
				return refusal(err)
			}
			return nil
		},
	})
}

func checkToken(t, old *v1.JoinToken) field.ErrorList {
	spec := field.NewPath("spec")
	if old != nil {
		return slices.Concat(unchanged(spec, t.Spec, old.Spec, "create another JoinToken"),
			unchanged(field.NewPath("status", "id"), t.Status.ID, old.Status.ID, "it is what a delete revokes"))
	}
	return slices.Concat(checkName(t), checkNode(spec.Child("node"), cmp.Or(t.Spec.Node, "any")),
		checkRange(spec.Child("uses"), t.Spec.Uses, identity.MaxUses), checkRange(spec.Child("ttlSeconds"), t.Spec.TTLSeconds, math.MaxInt32))
}

func (k *Kinds) createToken(ctx context.Context, table store.Table[*v1.JoinToken], t *v1.JoinToken) (*v1.JoinToken, error) {
	secret, made, err := identity.CreateToken(ctx, k.client.Conn(), identity.TokenSpec{
		Node: t.Spec.Node, Uses: int(t.Spec.Uses), TTL: time.Duration(t.Spec.TTLSeconds) * time.Second,
	})
	if err != nil {
		return nil, refusal(err)
	}
	t.Status = fleet.TokenStatus(made)
	if err := table.Admit(ctx, t); err != nil {
		_ = k.client.RevokeToken(ctx, made.ID) // nobody has its secret
		return nil, err
	}
	t.Status.Token = secret
	return t, nil
}
