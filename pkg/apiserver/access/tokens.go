// Package access decides who may use the REST API.
//
// Access is a bearer token with a role, stored as a hash. It has nothing in
// common with a node's certificate or a join token, so neither gives any.
package access

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/farhub-io/farhub/pkg/broker"
)

const (
	subjects    = "farhub.meta.api.access."
	tokenPrefix = "farhub-api."
)

var validID = regexp.MustCompile(`^[a-z2-7]{10}$`)

// Role is what a token allows.
type Role string

const (
	// Admin may do anything.
	Admin Role = "admin"
	// ReadOnly may look at everything but bodies.
	ReadOnly Role = "read-only"
)

// Grant is the stored half of a token.
type Grant struct {
	ID      string    `json:"id"`
	User    string    `json:"user"`
	Role    Role      `json:"role"`
	Expires time.Time `json:"expires"`
}

type record struct {
	Grant
	Hash []byte `json:"sha256"`
}

func (r record) admits(token string) bool {
	sum := sha256.Sum256([]byte(token))
	return subtle.ConstantTimeCompare(sum[:], r.Hash) == 1 && r.current()
}

func (r record) current() bool { return time.Now().Before(r.Expires) }

// idOf returns "" for what is not an API token.
func idOf(token string) string {
	rest, ours := strings.CutPrefix(token, tokenPrefix)
	if id, _, _ := strings.Cut(rest, "."); ours && validID.MatchString(id) {
		return id
	}
	return ""
}

// Issue returns a new token, which cannot be shown again. It removes those that
// expired long ago.
func Issue(ctx context.Context, conn *broker.Conn, user string, role Role, ttl time.Duration) (string, error) {
	if ttl <= 0 {
		return "", fmt.Errorf("a token's lifetime must be positive, not %s", ttl)
	}
	if err := removeExpired(ctx, conn); err != nil {
		return "", err
	}
	id := strings.ToLower(rand.Text()[:10])
	token := tokenPrefix + id + "." + rand.Text()
	sum := sha256.Sum256([]byte(token))
	data, err := json.Marshal(record{Grant{id, user, role, time.Now().Add(ttl).Truncate(time.Millisecond)}, sum[:]})
	if err != nil {
		return "", err
	}
	_, err = conn.Meta.Put(ctx, subjects+id, data)
	return token, err
}

// removeExpired waits a day, so that a caller whose clock is ahead does not
// remove tokens that are good.
func removeExpired(ctx context.Context, conn *broker.Conn) error {
	records, err := load(ctx, conn)
	for id, r := range records {
		if err == nil && validID.MatchString(id) && time.Since(r.Expires) > 24*time.Hour {
			_, err = conn.Meta.Purge(ctx, subjects+id, 0)
		}
	}
	return err
}

// List returns the grants that have not expired, soonest to do so first.
func List(ctx context.Context, conn *broker.Conn) ([]Grant, error) {
	records, err := load(ctx, conn)
	grants := []Grant{}
	for r := range maps.Values(records) {
		if r.current() {
			grants = append(grants, r.Grant)
		}
	}
	slices.SortFunc(grants, func(a, b Grant) int { return a.Expires.Compare(b.Expires) })
	return grants, err
}

// ErrNoGrant means that no token has the ID.
var ErrNoGrant = errors.New("no such API access")

// Revoke ends a token. Within a few seconds every replica refuses it, and ends
// its watches.
func Revoke(ctx context.Context, conn *broker.Conn, id string) error {
	if validID.MatchString(id) {
		if purged, err := conn.Meta.Purge(ctx, subjects+id, 0); err != nil || purged > 0 {
			return err
		}
	}
	return fmt.Errorf("%w: %q", ErrNoGrant, id)
}

func load(ctx context.Context, conn *broker.Conn) (map[string]record, error) {
	stored, err := conn.Meta.List(ctx, subjects+"*")
	records := make(map[string]record, len(stored))
	for _, s := range stored {
		var r record
		if json.Unmarshal(s.Data, &r) == nil {
			records[r.ID] = r
		}
	}
	return records, err
}
