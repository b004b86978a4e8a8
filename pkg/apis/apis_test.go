package apis_test

import (
	"encoding/json"
	"fmt"
	"math/rand"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/apitesting/fuzzer"
	"k8s.io/apimachinery/pkg/api/equality"
	metafuzzer "k8s.io/apimachinery/pkg/apis/meta/fuzzer"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/diff"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/randfill"

	"github.com/farhub-io/farhub/pkg/apis"
	v1 "github.com/farhub-io/farhub/pkg/apis/v1"
)

// TestEveryKindSurvivesEveryVersion fills every field at random, so a field
// that a conversion forgets fails it.
func TestEveryKindSurvivesEveryVersion(t *testing.T) {
	valid := func(serializer.CodecFactory) []any {
		return []any{
			func(j *v1.JSON, c randfill.Continue) { j.Raw = fmt.Appendf(nil, `{"n":%d}`, c.Uint64()) },
			func(s *v1.MessageSpec, c randfill.Continue) {
				c.FillNoCustom(s)
				s.Node = strings.ReplaceAll(s.Node, "/", "")
			},
		}
	}
	scheme := apis.NewScheme()
	codecs := serializer.NewCodecFactory(scheme)
	filler := fuzzer.FuzzerFor(fuzzer.MergeFuzzerFuncs(metafuzzer.Funcs, valid), rand.NewSource(1), codecs)
	kinds := scheme.KnownTypes(apis.Version(runtime.APIVersionInternal))
	delete(kinds, "WatchEvent")
	for kind := range kinds {
		for _, version := range scheme.PrioritizedVersionsForGroup(apis.Group) {
			for range 50 {
				want, err := scheme.New(apis.Version(runtime.APIVersionInternal).WithKind(kind))
				if err != nil {
					t.Fatal(err)
				}
				filler.Fill(want)
				got, err := runtime.Decode(codecs.UniversalDecoder(), []byte(runtime.EncodeOrDie(codecs.LegacyCodec(version), want)))
				if err != nil {
					t.Fatal(err)
				}
				if !equality.Semantic.DeepEqual(got, want) {
					t.Fatalf("%s changed through %s:\n%s", kind, version, diff.Diff(want, got))
				}
			}
		}
	}
}

// FuzzEnvelope checks that whatever v1alpha1 accepts comes back unchanged after
// being stored as v1.
func FuzzEnvelope(f *testing.F) {
	f.Add(`{"header":{"msg_id":"a","timestamp":1,"resourceversion":"7"},` +
		`"route":{"source":"s","group":"g","operation":"insert","resource":"node/n.1/ns/pod/p"},"content":{"big":9007199254740993}}`)
	f.Add(`{"route":{"resource":"node//x"},"content":"text"}`)
	f.Add(`{"route":{"resource":"node/n"}}`)
	codecs := serializer.NewCodecFactory(apis.NewScheme())
	f.Fuzz(func(t *testing.T, envelope string) {
		doc := []byte(`{"apiVersion":"farhub.io/v1alpha1","kind":"Message","spec":{"envelope":` + envelope + `}}`)
		given, err := runtime.Decode(codecs.UniversalDeserializer(), doc)
		if err != nil {
			return
		}
		stored, err := runtime.Encode(codecs.LegacyCodec(apis.Version("v1")), given)
		if err != nil {
			return // a call or a reply
		}
		back, err := runtime.Decode(codecs.UniversalDecoder(apis.Version("v1alpha1")), stored)
		if err != nil {
			t.Fatal(err)
		}
		want, _ := json.Marshal(given)
		if got, _ := json.Marshal(back); string(got) != string(want) {
			t.Fatalf("got  %s\nwant %s", got, want)
		}
	})
}

// FuzzBody checks that a body which is accepted can be read by a client, and
// that its canonical form is accepted too.
func FuzzBody(f *testing.F) {
	for _, seed := range []string{`{"b":[1.50,null], "a":"<\u00e9>"}`, `9007199254740993`, `1e999`, "\"\xff\"", `[[`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		var body v1.JSON
		if json.Unmarshal(text, &body) != nil {
			return
		}
		if err := utiljson.Unmarshal(body.Raw, new(any)); err != nil {
			t.Fatal(err)
		}
		canonical := v1.JSON{Raw: body.Canonical()}
		if err := json.Unmarshal(canonical.Raw, new(v1.JSON)); err != nil {
			t.Fatalf("%s: %v", canonical.Raw, err)
		}
	})
}
