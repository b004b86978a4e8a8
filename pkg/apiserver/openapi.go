package apiserver

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	openapinamer "k8s.io/apiserver/pkg/endpoints/openapi"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/kube-openapi/pkg/spec3"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/farhub-io/farhub/pkg/apis/openapi"
)

// unadvertised is served, but left out of OpenAPI so that `kubectl apply` treats the
// kinds as it does custom resources. A strategic patch cannot look into a body, so
// kubectl would put the whole of it in each one, and never find an object unchanged.
const unadvertised = string(types.StrategicMergePatchType)

// describe has c serve both versions of OpenAPI.
func describe(c *server.Config, scheme *runtime.Scheme) {
	namer := openapinamer.NewDefinitionNamer(scheme)
	c.OpenAPIConfig = server.DefaultOpenAPIConfig(openapi.GetOpenAPIDefinitions, namer)
	c.OpenAPIV3Config = server.DefaultOpenAPIV3Config(openapi.GetOpenAPIDefinitions, namer)
	c.OpenAPIConfig.Info.Title, c.OpenAPIV3Config.Info.Title = "Farhub", "Farhub"
	c.OpenAPIConfig.PostProcessSpec = func(doc *spec.Swagger) (*spec.Swagger, error) {
		for _, path := range doc.Paths.Paths {
			if op := path.Patch; op != nil { // its list is the router's own
				op.Consumes = slices.DeleteFunc(slices.Clone(op.Consumes), func(t string) bool { return t == unadvertised })
			}
		}
		return doc, nil
	}
	c.OpenAPIV3Config.PostProcessSpec = func(doc *spec3.OpenAPI) (*spec3.OpenAPI, error) {
		for _, path := range doc.Paths.Paths {
			if op := path.Patch; op != nil && op.RequestBody != nil {
				delete(op.RequestBody.Content, unadvertised)
			}
		}
		return doc, nil
	}
}
