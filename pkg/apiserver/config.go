package apiserver

import (
	"crypto/tls"
	"net/http"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/request/bearertoken"
	"k8s.io/apiserver/pkg/authentication/request/union"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/util/compatibility"
	"k8s.io/client-go/rest"

	"github.com/farhub-io/farhub/pkg/apiserver/access"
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
	c.LongRunningFunc = isStream
	guard := access.NewGuard(s.cfg.Client.Conn())
	c.BuildHandlerChainFunc = func(handler http.Handler, c *server.Config) http.Handler {
		handler = server.DefaultBuildHandlerChain(newIntake(whileAdmitted(handler, guard), c.Serializer), c)
		return withControl(forBrowsers(whenJudgeable(handler, guard, c.Serializer)))
	}
	describe(c, s.scheme)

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
