package identity

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/wire"
)

// MaxUses is the highest limit on a token's uses. Its users are listed in one record, which is what makes it exact.
const MaxUses = 20_000

var (
	// ErrDenied means that a credential does not entitle its holder. The text says why.
	ErrDenied = errors.New("denied")
	// ErrNoToken means that no token has that ID.
	ErrNoToken = errors.New("no such token")

	tokenID = regexp.MustCompile(`^[a-z2-7]{10}$`)
)

// TokenSpec says what a join token allows.
type TokenSpec struct {
	// Node, if set, is the only name that the token enrols. Only such a token can enrol a name again.
	Node string `json:"node,omitempty"`
	// Uses is how many enrolments the token allows. Zero is any number.
	Uses int `json:"uses,omitempty"`
	// TTL is 24 hours if zero.
	TTL time.Duration `json:"-"`
}

// Token is what is known of a join token. The secret is not: only its hash is stored.
type Token struct {
	ID string `json:"id"`
	TokenSpec
	Created time.Time `json:"created"`
	Expires time.Time `json:"expires"`
	// Used is counted only for a token that is limited to a number of uses or to a node.
	Used int `json:"used"`
}

type storedToken struct {
	Format int `json:"format"`
	Token
	Hash []byte `json:"hash"`
	// Users has a digest of the node and certificate generation of each use, so that a retry is not counted twice.
	Users [][]byte `json:"users,omitempty"`
}

// tokenSubject ends in the node, or "-", so that a node's tokens can be found. Either part may be a wildcard.
func tokenSubject(c *broker.Conn, id, node string) string {
	return c.Meta.Prefix + "token." + id + "." + cmp.Or(broker.Token(node), "-")
}

// CreateToken stores a token and returns its text, in the four parts that edgecore expects.
func CreateToken(ctx context.Context, c *broker.Conn, spec TokenSpec) (string, Token, error) {
	if spec.TTL < 0 || spec.Uses < 0 || spec.Uses > MaxUses {
		return "", Token{}, fmt.Errorf("%w token: the TTL must be positive, and the uses between 0 and %d", wire.ErrInvalid, MaxUses)
	} else if err := wire.CheckNode(cmp.Or(spec.Node, "any")); err != nil {
		return "", Token{}, err
	}
	ca, err := LoadCA(ctx, c)
	if err != nil {
		return "", Token{}, err
	}
	now, secret := time.Now(), rand.Text()
	t := Token{ID: strings.ToLower(rand.Text()[:10]), TokenSpec: spec, Created: now, Expires: now.Add(cmp.Or(spec.TTL, 24*time.Hour))}
	data, err := json.Marshal(storedToken{Format: format, Token: t, Hash: digest(secret)})
	if err == nil {
		_, err = c.Meta.Put(ctx, tokenSubject(c, t.ID, t.Node), data)
	}
	return ca.Hash() + ".fh1." + t.ID + "." + secret, t, err
}

// Tokens lists the tokens, oldest first, or with a node those made for it. Expired ones stay for a day.
func Tokens(ctx context.Context, c *broker.Conn, node string) ([]Token, error) {
	records, err := c.Meta.List(ctx, tokenSubject(c, "*", cmp.Or(node, "*")))
	tokens := make([]Token, 0, len(records))
	for _, r := range records {
		if t, err := decodeToken(r.Data); err == nil {
			tokens = append(tokens, t.Token)
		}
	}
	slices.SortFunc(tokens, func(a, b Token) int { return a.Created.Compare(b.Created) })
	return tokens, err
}

// RevokeToken removes a token, given its ID or its text.
func RevokeToken(ctx context.Context, c *broker.Conn, id string) error {
	if parts := strings.Split(id, "."); len(parts) == 4 {
		id = parts[2]
	}
	if !tokenID.MatchString(id) {
		return fmt.Errorf("%w: an ID has 10 letters and digits; see `dispatcher token list`", ErrNoToken)
	}
	n, err := c.Meta.Purge(ctx, tokenSubject(c, id, "*"), 0)
	if err == nil && n == 0 {
		return fmt.Errorf("%w: %s", ErrNoToken, id)
	}
	return err
}

// CollectTokens removes the tokens that expired over a day ago. Until then their holders are told that they expired.
func CollectTokens(ctx context.Context, c *broker.Conn) error {
	tokens, err := Tokens(ctx, c, "")
	for _, t := range tokens {
		if err == nil && time.Since(t.Expires) > 24*time.Hour {
			err = RevokeToken(ctx, c, t.ID)
		}
	}
	return err
}

// findToken checks what an edge presents: the token without its first part.
func findToken(ctx context.Context, c *broker.Conn, bearer, node string) (*storedToken, error) {
	unknown := fmt.Errorf("%w: the join token is unknown or revoked; make one with `dispatcher token create`", ErrDenied)
	parts := strings.Split(bearer, ".")
	if len(parts) != 3 || !tokenID.MatchString(parts[1]) {
		return nil, unknown
	}
	record, err := c.Meta.Latest(ctx, tokenSubject(c, parts[1], "*"))
	if errors.Is(err, broker.ErrNotFound) {
		return nil, unknown
	} else if err != nil {
		return nil, err
	}
	switch t, err := decodeToken(record.Data); {
	case err != nil:
		return nil, err
	case subtle.ConstantTimeCompare(t.Hash, digest(parts[2])) != 1:
		return nil, unknown
	case time.Now().After(t.Expires):
		return nil, fmt.Errorf("%w: the join token expired at %s; make another with `dispatcher token create`", ErrDenied, t.Expires.UTC().Format(time.RFC3339))
	case t.Node != "" && t.Node != node:
		return nil, fmt.Errorf("%w: the join token was made for another node", ErrDenied)
	default:
		return t, nil
	}
}

// spend counts a use of the token, unless it has been counted for this certificate generation of the node.
func (t *storedToken) spend(ctx context.Context, c *broker.Conn, node string, generation uint64) error {
	if t.Uses == 0 && t.Node == "" {
		return nil
	}
	user := digest(node + "/" + strconv.FormatUint(generation, 10))[:12]
	_, err := c.Meta.Update(ctx, tokenSubject(c, t.ID, t.Node), func(old []byte) ([]byte, error) {
		if old == nil {
			return nil, fmt.Errorf("%w: the join token was revoked", ErrDenied)
		}
		switch now, err := decodeToken(old); {
		case err != nil:
			return nil, err
		case slices.ContainsFunc(now.Users, func(u []byte) bool { return string(u) == string(user) }):
			return old, nil
		case now.Used >= cmp.Or(now.Uses, MaxUses):
			return nil, fmt.Errorf("%w: the join token has had its %d uses; make another with `dispatcher token create`", ErrDenied, now.Used)
		default:
			now.Used, now.Users = now.Used+1, append(now.Users, user)
			return json.Marshal(now)
		}
	})
	return err
}

func decodeToken(data []byte) (*storedToken, error) {
	var t storedToken
	if json.Unmarshal(data, &t) != nil || t.Format != format {
		return nil, fmt.Errorf("a stored token is not in format %d", format)
	}
	return &t, nil
}

func digest(text string) []byte {
	sum := sha256.Sum256([]byte(text))
	return sum[:]
}
