package apiserver

import (
	"context"
	"net/http"
	"strings"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/farhub-io/farhub/pkg/apiserver/access"
	"github.com/farhub-io/farhub/pkg/apiserver/page"
)

// known refuses a caller without credentials, whatever a cluster's RBAC would
// allow them. The library would log each refusal as an error, and so let anyone
// fill the log.
func (s *Server) known(who authenticator.Request) authenticator.Request {
	warnings := &rate.Sometimes{Interval: 10 * time.Second}
	return authenticator.RequestFunc(func(r *http.Request) (*authenticator.Response, bool, error) {
		response, ok, err := who.AuthenticateRequest(r)
		if err != nil {
			warnings.Do(func() { s.cfg.Client.Conn().Log.Warn("refused an API request", "from", r.RemoteAddr, "error", err) })
		}
		return response, err == nil && ok && response.User.GetName() != user.Anonymous, nil
	})
}

// whenJudgeable answers 503 while tokens cannot be checked. The library's only
// answer is 401, which would tell the holder of a good token that it is bad.
func whenJudgeable(next http.Handler, guard *access.Guard, codecs runtime.NegotiatedSerializer) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := guard.CanJudge(r.Context(), strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")); err != nil {
			refuse(w, r, codecs, apierrors.NewServiceUnavailable(err.Error()))
			return
		}
		next.ServeHTTP(w, r)
	})
}

func isStream(_ *http.Request, info *request.RequestInfo) bool {
	return info.Verb == "watch" || info.Path == page.Prefix+"events"
}

// whileAdmitted ends a stream along with its token. The library judges a request
// only as it starts.
func whileAdmitted(next http.Handler, guard *access.Guard) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if info, ok := request.RequestInfoFrom(r.Context()); !ok || !isStream(r, info) {
			next.ServeHTTP(w, r)
			return
		}
		caller, _ := request.UserFrom(r.Context())
		guard.WhileAdmitted(r.Context(), caller, func(ctx context.Context) { next.ServeHTTP(w, r.WithContext(ctx)) })
	})
}

func refuse(w http.ResponseWriter, r *http.Request, codecs runtime.NegotiatedSerializer, err error) {
	responsewriters.ErrorNegotiated(err, codecs, schema.GroupVersion{Version: "v1"}, w, r)
}

// forBrowsers lets a browser ask for a token as the page's password. A browser
// then repeats it on requests that other sites cause, so it counts only for
// reading the page.
func forBrowsers(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		if r.URL.Path == "/" || r.URL.Path+"/" == page.Prefix {
			http.Redirect(w, r, page.Prefix, http.StatusFound)
			return
		}
		if r.Method == http.MethodGet && strings.HasPrefix(r.URL.Path, page.Prefix) {
			w.Header().Set("WWW-Authenticate", `Basic realm="Farhub: any name, and an API token as the password"`)
			if _, token, ok := r.BasicAuth(); ok {
				r.Header.Set("Authorization", "Bearer "+token)
			}
		}
		next.ServeHTTP(w, r)
	})
}
