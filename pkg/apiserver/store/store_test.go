package store_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/apis/example"
	examplev1 "k8s.io/apiserver/pkg/apis/example/v1"
	"k8s.io/apiserver/pkg/storage"
	suite "k8s.io/apiserver/pkg/storage/testing"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/farhub-io/farhub/pkg/apiserver/revlog"
	"github.com/farhub-io/farhub/pkg/apiserver/store"
	"github.com/farhub-io/farhub/pkg/broker/brokertest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// subject is a Store of pods with the hooks that the suite asks for.
type subject struct{ *store.Store }

func newSubject(t *testing.T) subject {
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, metav1.SchemeGroupVersion)
	must(t, example.AddToScheme(scheme))
	must(t, examplev1.AddToScheme(scheme))
	// The suite takes revision 1 for the start of time, as it is in a new etcd.
	conn := brokertest.Open(t, brokertest.Server(t))
	_, err := conn.Meta.Put(t.Context(), "farhub.meta.api.origin", fmt.Appendf(nil, `{"generation":%q,"revision":1}`, conn.Install.Generation))
	must(t, err)
	log, err := revlog.Open(t.Context(), conn)
	must(t, err)
	t.Cleanup(log.Close)
	return subject{&store.Store{
		Log: log, Prefix: "/pods/", New: func() runtime.Object { return &example.Pod{} },
		Codec:         serializer.NewCodecFactory(scheme).LegacyCodec(examplev1.SchemeGroupVersion),
		Transformer:   suite.NewPrefixTransformer([]byte("test!"), false),
		BookmarkEvery: time.Hour,
	}}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (s subject) UpdatePrefixTransformer(modify suite.PrefixTransformerModifier) func() {
	original := s.Transformer.(*suite.PrefixTransformer)
	clone := *original
	s.Transformer = modify(&clone)
	return func() { s.Transformer = value.Transformer(original) }
}

func (s subject) compact(ctx context.Context, t *testing.T, resourceVersion string) {
	rev, err := strconv.ParseUint(resourceVersion, 10, 64)
	must(t, err)
	must(t, s.Log.Compact(ctx, rev))
}

func (s subject) bump(ctx context.Context, t *testing.T) int64 {
	rev, err := s.Log.Put(ctx, "/other", s.Log.Get("/other"), nil, 0)
	must(t, err)
	return int64(rev)
}

func (s subject) stored(_ context.Context, t *testing.T, key string) {
	r := s.Log.Get(key)
	if r == nil {
		t.Fatalf("%s is not stored", key)
	}
	obj, err := runtime.Decode(s.Codec, r.Value[len("test!"):])
	must(t, err)
	if pod := obj.(*example.Pod); pod.ResourceVersion != "" {
		t.Errorf("%s is stored with resourceVersion %s", key, pod.ResourceVersion)
	}
}

// readsOnce checks that paging reads no object twice.
func (s subject) readsOnce(t *testing.T, _, want uint64) {
	if got := s.Transformer.(*suite.PrefixTransformer).GetReadsAndReset(); got != want {
		t.Errorf("%d objects were read, want %d", got, want)
	}
}

func (s subject) withBookmarks() subject {
	s.BookmarkEvery = 200 * time.Millisecond
	return s
}

// unhurried ignores the one-second TTL within which RunTestGet expects to finish.
type unhurried struct{ subject }

func (u unhurried) GuaranteedUpdate(ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	p *storage.Preconditions, update storage.UpdateFunc, cached runtime.Object,
) error {
	return u.subject.GuaranteedUpdate(ctx, key, out, ignoreNotFound, p, storage.SimpleUpdate(func(old runtime.Object) (runtime.Object, error) {
		obj, _, err := update(old, storage.ResponseMeta{})
		return obj, err
	}), cached)
}

type test func(context.Context, *testing.T, subject)

// plain adapts a test that needs no hook.
func plain[S any](run func(context.Context, *testing.T, S)) test {
	return func(ctx context.Context, t *testing.T, s subject) { run(ctx, t, any(s).(S)) }
}

func skip(reason string) test {
	return func(_ context.Context, t *testing.T, _ subject) { t.Skip(reason) }
}

// TestKubernetesSuite runs every test in k8s.io/apiserver/pkg/storage/testing.
func TestKubernetesSuite(t *testing.T) {
	noCorrupt := skip("the AllowUnsafeMalformedObjectDeletion feature is not offered")
	type c = context.Context
	for name, run := range map[string]test{
		"Create":                func(ctx c, t *testing.T, s subject) { suite.RunTestCreate(ctx, t, s, s.stored) },
		"CreateWithKeyExist":    plain(suite.RunTestCreateWithKeyExist),
		"Get":                   func(ctx c, t *testing.T, s subject) { suite.RunTestGet(ctx, t, unhurried{s}) },
		"KeySchema":             plain(suite.RunTestKeySchema),
		"Stats":                 func(ctx c, t *testing.T, s subject) { suite.RunTestStats(ctx, t, s, s.Codec, s.Transformer, true) },
		"TransformationFailure": plain(suite.RunTestTransformationFailure),
		"CompactRevision": func(ctx c, t *testing.T, s subject) {
			s.bump(ctx, t)
			suite.RunTestCompactRevision(ctx, t, s, s.bump, s.compact)
		},

		"UnconditionalDelete":                        plain(suite.RunTestUnconditionalDelete),
		"ConditionalDelete":                          plain(suite.RunTestConditionalDelete),
		"DeleteWithConflict":                         plain(suite.RunTestDeleteWithConflict),
		"DeleteWithSuggestion":                       plain(suite.RunTestDeleteWithSuggestion),
		"DeleteWithSuggestionAndConflict":            plain(suite.RunTestDeleteWithSuggestionAndConflict),
		"DeleteWithSuggestionOfDeletedObject":        plain(suite.RunTestDeleteWithSuggestionOfDeletedObject),
		"ValidateDeletionWithSuggestion":             plain(suite.RunTestValidateDeletionWithSuggestion),
		"ValidateDeletionWithOnlySuggestionValid":    plain(suite.RunTestValidateDeletionWithOnlySuggestionValid),
		"PreconditionalDeleteWithSuggestion":         plain(suite.RunTestPreconditionalDeleteWithSuggestion),
		"PreconditionalDeleteWithOnlySuggestionPass": plain(suite.RunTestPreconditionalDeleteWithOnlySuggestionPass),

		"GuaranteedUpdate":                          func(ctx c, t *testing.T, s subject) { suite.RunTestGuaranteedUpdate(ctx, t, s, s.stored) },
		"GuaranteedUpdateChecksStoredData":          plain(suite.RunTestGuaranteedUpdateChecksStoredData),
		"GuaranteedUpdateWithConflict":              plain(suite.RunTestGuaranteedUpdateWithConflict),
		"GuaranteedUpdateWithSuggestionAndConflict": plain(suite.RunTestGuaranteedUpdateWithSuggestionAndConflict),

		"List": func(ctx c, t *testing.T, s subject) { suite.RunTestList(ctx, t, s, s.compact, false, nil) },
		"ConsistentList": func(ctx c, t *testing.T, s subject) {
			suite.RunTestConsistentList(ctx, t, s, s.bump, false, true, false)
		},
		"GetListNonRecursive":          func(ctx c, t *testing.T, s subject) { suite.RunTestGetListNonRecursive(ctx, t, s.bump, s) },
		"GetListRecursivePrefix":       plain(suite.RunTestGetListRecursivePrefix),
		"ListContinuation":             func(ctx c, t *testing.T, s subject) { suite.RunTestListContinuation(ctx, t, s, s.readsOnce) },
		"ListContinuationWithFilter":   func(ctx c, t *testing.T, s subject) { suite.RunTestListContinuationWithFilter(ctx, t, s, s.readsOnce) },
		"ListPaginationRareObject":     func(ctx c, t *testing.T, s subject) { suite.RunTestListPaginationRareObject(ctx, t, s, s.readsOnce) },
		"ListInconsistentContinuation": func(ctx c, t *testing.T, s subject) { suite.RunTestListInconsistentContinuation(ctx, t, s, s.compact) },
		"ListPaging":                   plain(suite.RunTestListPaging),
		"ListResourceVersionMatch":     plain(suite.RunTestListResourceVersionMatch),
		"NamespaceScopedList":          plain(suite.RunTestNamespaceScopedList),

		"Watch":                                  plain(suite.RunTestWatch),
		"WatchFromZero":                          func(ctx c, t *testing.T, s subject) { suite.RunTestWatchFromZero(ctx, t, s, s.compact) },
		"WatchFromNonZero":                       plain(suite.RunTestWatchFromNonZero),
		"DeleteTriggerWatch":                     plain(suite.RunTestDeleteTriggerWatch),
		"DelayedWatchDelivery":                   plain(suite.RunTestDelayedWatchDelivery),
		"WatchError":                             plain(suite.RunTestWatchError),
		"WatchErrorIsBlockingFurtherEvents":      plain(suite.RunWatchErrorIsBlockingFurtherEvents),
		"WatchContextCancel":                     plain(suite.RunTestWatchContextCancel),
		"WatcherTimeout":                         plain(suite.RunTestWatcherTimeout),
		"WatchDeleteEventObjectHaveLatestRV":     plain(suite.RunTestWatchDeleteEventObjectHaveLatestRV),
		"WatchInitializationSignal":              plain(suite.RunTestWatchInitializationSignal),
		"ClusterScopedWatch":                     plain(suite.RunTestClusterScopedWatch),
		"NamespaceScopedWatch":                   plain(suite.RunTestNamespaceScopedWatch),
		"SendInitialEventsBackwardCompatibility": plain(suite.RunSendInitialEventsBackwardCompatibility),
		"WatchSemantics":                         plain(suite.RunWatchSemantics),
		"WatchSemanticInitialEventsExtended":     plain(suite.RunWatchSemanticInitialEventsExtended),
		"WatchListMatchSingle":                   plain(suite.RunWatchListMatchSingle),
		"ProgressNotify": func(ctx c, t *testing.T, s subject) {
			suite.RunOptionalTestProgressNotify(ctx, t, s.withBookmarks(), s.bump)
		},
		"WatchDispatchBookmarkEvents": func(ctx c, t *testing.T, s subject) {
			suite.RunTestWatchDispatchBookmarkEvents(ctx, t, s.withBookmarks(), true)
		},
		"WatchBookmarksWithCorrectResourceVersion": func(ctx c, t *testing.T, s subject) {
			suite.RunTestOptionalWatchBookmarksWithCorrectResourceVersion(ctx, t, s.withBookmarks())
		},

		"CreateWithTTL":           plain(suite.RunTestCreateWithTTL),
		"GuaranteedUpdateWithTTL": plain(suite.RunTestGuaranteedUpdateWithTTL),

		"DeleteExpectedTransformOrDecodeError":                         noCorrupt,
		"DeleteWithConflictAndMissingExpectedTransformOrDecodeError":   noCorrupt,
		"DeleteWithSuggestionAndMissingExpectedTransformOrDecodeError": noCorrupt,
		"GetListWithErrorAggregation":                                  noCorrupt,
		"GetListWithoutErrorAggregation":                               noCorrupt,
		"WatchWithUnsafeDelete":                                        noCorrupt,
	} {
		t.Run(name, func(t *testing.T) {
			if !strings.HasPrefix(name, "WatchSemantic") && name != "WatchListMatchSingle" { // these set a feature gate
				t.Parallel()
			}
			run(t.Context(), t, newSubject(t))
		})
	}
}
