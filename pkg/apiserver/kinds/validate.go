package kinds

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	v1 "github.com/farhub-io/farhub/pkg/apis/v1"
	"github.com/farhub-io/farhub/pkg/apiserver/registry"
	"github.com/farhub-io/farhub/pkg/wire"
)

// maxRouteName keeps a source and a group within a ledger record.
const maxRouteName = 253

func checkName(obj metav1.Object) (errs field.ErrorList) {
	for _, problem := range validation.NameIsDNSSubdomain(obj.GetName(), false) {
		errs = append(errs, field.Invalid(field.NewPath("metadata", "name"), field.OmitValueType{}, problem))
	}
	return errs
}

func checkNode(path *field.Path, name string) field.ErrorList {
	if name == "" {
		return field.ErrorList{field.Required(path, "in an envelope, start route.resource with node/<node>/")}
	}
	if err := wire.CheckNode(name); err != nil {
		return field.ErrorList{field.Invalid(path, field.OmitValueType{}, err.Error())}
	}
	return nil
}

func checkRange(path *field.Path, n, most int32) field.ErrorList {
	if n < 0 || n > most {
		return field.ErrorList{field.Invalid(path, n, fmt.Sprintf("must be between 0 and %d", most))}
	}
	return nil
}

// unchanged never quotes the value, which may be a body.
func unchanged[V any](path *field.Path, is, was V, advice string) field.ErrorList {
	if registry.Equal(is, was) {
		return nil
	}
	return field.ErrorList{field.Forbidden(path, "cannot be changed; "+advice)}
}

func checkPayload(path *field.Path, p *v1.Payload) (errs field.ErrorList) {
	if p.Resource == "" {
		errs = append(errs, field.Required(path.Child("resource"), ""))
	}
	for _, f := range [...]struct {
		name, value string
		limit       int
	}{
		{"resource", p.Resource, wire.MaxField}, {"id", p.ID, wire.MaxField}, {"operation", p.Operation, maxRouteName},
		{"source", p.Source, maxRouteName}, {"group", p.Group, maxRouteName},
	} {
		if len(f.value) > f.limit {
			errs = append(errs, field.TooLong(path.Child(f.name), "", f.limit))
		} else if strings.ContainsFunc(f.value, unicode.IsControl) {
			errs = append(errs, field.Invalid(path.Child(f.name), f.value, "must have no control characters"))
		}
	}
	if v, err := strconv.ParseUint(p.Version, 10, 64); p.Version != "" && (err != nil || v == 0) {
		errs = append(errs, field.Invalid(path.Child("version"), field.OmitValueType{}, "must be a whole number above 0"))
	}
	if len(p.Body.Bytes()) > wire.MaxBody {
		errs = append(errs, field.TooLong(path.Child("body"), "", wire.MaxBody))
	}
	return errs
}

// keepBody undoes a change that is only in the spelling of a body.
func keepBody(is, was *v1.Payload) {
	if bytes.Equal(is.Body.Bytes(), was.Body.Bytes()) || bytes.Equal(is.Body.Canonical(), was.Body.Canonical()) {
		is.Body = was.Body
	}
}
