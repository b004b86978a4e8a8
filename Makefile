VERSION ?= $(shell git describe --tags --always --dirty)
RELEASE := -s -w -X github.com/farhub-io/farhub/cmd/internal/cli.Release=$(VERSION)
# Property tests draw from this seed; 0 picks a new one.
SEED ?= 1
# The race detector needs a C compiler.
RACE ?= $(if $(filter 1,$(shell go env CGO_ENABLED)),-race)

.PHONY: build test tools lint fuzz bench dist clean

build:
	go build -o bin/ ./cmd/hub ./cmd/dispatcher

# One package at a time, since several start whole clusters. Vet is part of lint.
test: tools
	go build $(RACE) ./pkg/...
	RAPID_SEED=$(SEED) go test $(RACE) -vet=off -p 1 -timeout 30m ./...
	@docker info >/dev/null 2>&1 || echo "Skipped the containers' test: Docker is not running."
	@for program in chromium promtool haproxy; do command -v $$program >/dev/null || echo "Skipped the tests that need $$program."; done

# Builds the programs that the tests run, so that no test's time goes on compiling.
tools:
	go build -o bin/test/ ./cmd/hub ./cmd/dispatcher
	for tool in server kube-apiserver kube-controller-manager kubectl; do go -C test/tools tool -n $$tool >/dev/null || exit; done
	go -C test/tools/helm tool -n helm >/dev/null

lint:
	go build ./...
	go vet ./...
	golangci-lint run

FUZZTIME ?= 30s
fuzz:
	grep -rE --include='*_test.go' -o '^func Fuzz\w+' cmd pkg | while IFS=': ' read -r file _ name; do \
		go test "./$$(dirname $$file)" -run '^$$' -fuzz "^$$name$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 2s || exit; \
	done

# CLOUDCORE is the path of KubeEdge's cloudcore. Without it, that comparison is left out.
bench: build
	bin/hub bench
	bin/hub bench peer --nodes 2000 --durability same --duration 8s
	bin/hub bench peer --nodes 10000 --durability none --duration 8s
	FARHUB_CLOUDCORE=$(CLOUDCORE) go test ./test/e2e/kube -run '^$$' -bench AgainstCloudcore -timeout 30m

dist:
	for arch in amd64 arm64; do \
		dir=farhub-$(VERSION)-linux-$$arch; \
		CGO_ENABLED=0 GOOS=linux GOARCH=$$arch go build -trimpath -ldflags '$(RELEASE)' -o dist/$$dir/ ./cmd/hub ./cmd/dispatcher && \
		cp -r README.md docs dist/$$dir/ && tar -C dist -czf dist/$$dir.tar.gz $$dir && rm -r dist/$$dir || exit; \
	done

clean:
	rm -rf bin dist
