package access

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/farhub-io/farhub/pkg/broker"
)

const (
	// freshFor is how long a revoked token may still work.
	freshFor = 2 * time.Second
	// usableFor keeps known callers in while the store elects a leader.
	usableFor = 30 * time.Second
	// recheckEvery is how often the token of a stream is looked at again.
	recheckEvery = time.Second
)

// Guard authenticates tokens and authorizes their holders.
type Guard struct {
	conn    *broker.Conn
	loading sync.Mutex // so that any number of bad tokens cost the store one read at a time
	known   atomic.Pointer[snapshot]
}

type snapshot struct {
	records map[string]record
	// began is when the read started, and tried when the last attempt at a newer one did.
	began, tried time.Time
	err          error // of that attempt
}

// NewGuard returns a Guard of the tokens in a store.
func NewGuard(conn *broker.Conn) *Guard {
	g := &Guard{conn: conn}
	g.known.Store(&snapshot{})
	return g
}

// holder is a type of its own, so that no name or group from a cluster's
// authentication can pass for a token's.
type holder struct {
	user.DefaultInfo
	role Role
}

// AuthenticateToken implements authenticator.Token.
func (g *Guard) AuthenticateToken(ctx context.Context, token string) (*authenticator.Response, bool, error) {
	r, err := g.lookUp(ctx, idOf(token))
	if err != nil || !r.admits(token) {
		return nil, false, err
	}
	info := user.DefaultInfo{Name: "farhub:" + r.User, UID: r.ID, Groups: []string{user.AllAuthenticated}}
	return &authenticator.Response{User: &holder{info, r.Role}}, true, nil
}

// WhileAdmitted calls serve with a context that ends once the caller's token is
// revoked, has expired or can no longer be checked. A cluster's users have no
// token of ours, and keep ctx.
func (g *Guard) WhileAdmitted(ctx context.Context, caller user.Info, serve func(context.Context)) {
	h, ours := caller.(*holder)
	if !ours {
		serve(ctx)
		return
	}
	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, end := context.WithCancel(ctx)
	defer end()
	wg.Go(func() {
		defer end()
		for broker.Sleep(ctx, recheckEvery) {
			if r, err := g.lookUp(ctx, h.UID); err != nil || !r.current() {
				return
			}
		}
	})
	serve(ctx)
}

// CanJudge returns an error if the store is away and a token is neither known
// to be good nor known to be bad.
func (g *Guard) CanJudge(ctx context.Context, token string) error {
	_, err := g.lookUp(ctx, idOf(token))
	return err
}

// lookUp returns the zero record for an ID that has none.
func (g *Guard) lookUp(ctx context.Context, id string) (record, error) {
	if id == "" {
		return record{}, nil
	}
	s := g.known.Load()
	if _, found := s.records[id]; !found || time.Since(s.tried) > freshFor {
		s = g.refresh(ctx)
	}
	if r, found := s.records[id]; s.err == nil || found && time.Since(s.began) < usableFor {
		return r, nil
	}
	return record{}, fmt.Errorf("cannot check the token: %w", s.err)
}

// refresh returns the result of a read that started after the call.
func (g *Guard) refresh(ctx context.Context) *snapshot {
	asked := time.Now()
	g.loading.Lock()
	defer g.loading.Unlock()
	s := *g.known.Load()
	if s.tried.After(asked) {
		return &s
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), freshFor)
	defer cancel()
	s.tried = time.Now()
	records, err := load(ctx, g.conn)
	if s.err = err; err == nil {
		s.records, s.began = records, s.tried
	} else {
		s.tried = time.Now()
	}
	g.known.Store(&s)
	return &s
}

// Authorize judges a token's holder by role, and leaves everyone else to
// others, which may be nil.
func Authorize(others authorizer.UnconditionalAuthorizer) authorizer.Authorizer {
	return authorizer.AuthorizerFunc(func(ctx context.Context, a authorizer.Attributes) (authorizer.Decision, string, error) {
		h, ours := a.GetUser().(*holder)
		switch {
		case !ours && others != nil:
			return others.Authorize(ctx, a)
		case !ours:
			return authorizer.DecisionNoOpinion, "", nil
		case strings.HasPrefix(a.GetVerb(), "impersonate"):
			return authorizer.DecisionDeny, "a Farhub token cannot act as another user", nil
		case h.role == Admin, h.role == ReadOnly && slices.Contains([]string{"get", "list", "watch"}, a.GetVerb()):
			return authorizer.DecisionAllow, "", nil
		}
		return authorizer.DecisionDeny, "this access is read-only", nil
	})
}
