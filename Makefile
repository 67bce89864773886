VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)
COMMIT ?= $(shell git rev-parse --short HEAD 2>/dev/null || echo unknown)
LDFLAGS = -X main.version=$(VERSION) -X main.commit=$(COMMIT)

# The tests mostly wait on servers, so more run at once than there may be cores.
# Go's test cache cannot see the binary that they build.
GO_TEST = go test -race -count=1 -parallel=4

# The MongoDB versions that test-long replicates, as source:target.
MATRIX ?= 6.0:6.0 7.0:7.0 8.3:8.3 6.0:8.0 7.0:8.3

GOLANGCI_LINT_VERSION = v2.16.0

.PHONY: build test test-long test-matrix lint demo bench

build:
	CGO_ENABLED=0 go build -trimpath -ldflags '$(LDFLAGS)' -o bin/pcsm ./cmd/pcsm

test:
	$(GO_TEST) -timeout=15m ./...

test-long: test-matrix
	$(GO_TEST) -timeout=4h -tags=long ./...

test-matrix:
	@for versions in $(MATRIX); do \
		echo "MongoDB $${versions%:*} to $${versions#*:}"; \
		PCSM_TEST_SOURCE_VERSION=$${versions%:*} PCSM_TEST_TARGET_VERSION=$${versions#*:} \
			$(GO_TEST) -timeout=30m ./... || exit; \
	done

lint:
	go vet -tags=long ./...
	go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION) run

demo:
	@go run ./integration/demo

bench:
	go run ./integration/bench $(BENCH_FLAGS)

-include deploy/dist.mk
