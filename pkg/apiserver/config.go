package apiserver

import (
	"crypto/tls"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/request/bearertoken"
	"k8s.io/apiserver/pkg/authentication/request/union"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	openapinamer "k8s.io/apiserver/pkg/endpoints/openapi"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/util/compatibility"
	"k8s.io/client-go/rest"

	"github.com/farhub-io/farhub/pkg/apis/openapi"
	"github.com/farhub-io/farhub/pkg/apiserver/access"
	"github.com/farhub-io/farhub/pkg/apiserver/page"
)

// configure sets up the library's server.
func (s *Server) configure() (*server.Config, error) {
	codecs := serializer.NewCodecFactory(s.scheme, serializer.WithStreamingCollectionEncodingToJSON())
	c := server.NewConfig(codecs)
	c.Serializer = textOnly{codecs}
	c.EffectiveVersion = compatibility.DefaultBuildEffectiveVersion()
	c.SecureServing = &server.SecureServingInfo{Listener: s.cfg.Listener, Cert: s.cert, MinTLSVersion: tls.VersionTLS12}
	c.ExternalAddress = s.cfg.Listener.Addr().String()
	c.LoopbackClientConfig = &rest.Config{} // required, and with no token it grants nothing
	c.EnableIndex, c.EnableProfiling, c.EnableMetrics = false, false, false
	c.MaxRequestBodyBytes = maxRequest
	c.ShutdownWatchTerminationGracePeriod = time.Second
	c.LongRunningFunc = func(_ *http.Request, info *request.RequestInfo) bool {
		return info.Verb == "watch" || info.Path == page.Prefix+"events"
	}
	guard := access.NewGuard(s.cfg.Client.Conn())
	c.BuildHandlerChainFunc = func(handler http.Handler, c *server.Config) http.Handler {
		handler = server.DefaultBuildHandlerChain(newIntake(handler, c.Serializer), c)
		return withControl(forBrowsers(whenJudgeable(handler, guard, c.Serializer)))
	}
	definitions := openapi.GetOpenAPIDefinitions
	namer := openapinamer.NewDefinitionNamer(s.scheme)
	c.OpenAPIConfig, c.OpenAPIV3Config = server.DefaultOpenAPIConfig(definitions, namer), server.DefaultOpenAPIV3Config(definitions, namer)
	c.OpenAPIConfig.Info.Title, c.OpenAPIV3Config.Info.Title = "Farhub", "Farhub"

	who := []authenticator.Request{bearertoken.New(guard)}
	if s.cfg.Aggregation != nil {
		if err := s.cfg.Aggregation.delegate(c); err != nil {
			return nil, err
		}
		who = append(who, c.Authentication.Authenticator)
	}
	c.Authentication.Authenticator = s.known(union.New(who...))
	c.Authorization.Authorizer = access.Authorize(c.Authorization.Authorizer)
	return c, nil
}

// textOnly withdraws the offer of protobuf, which the kinds do not have.
type textOnly struct{ serializer.CodecFactory }

func (t textOnly) SupportedMediaTypes() []runtime.SerializerInfo {
	return slices.DeleteFunc(slices.Clone(t.CodecFactory.SupportedMediaTypes()), func(info runtime.SerializerInfo) bool {
		return info.MediaType == runtime.ContentTypeProtobuf
	})
}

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
