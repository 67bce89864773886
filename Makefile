VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)
COMMIT ?= $(shell git rev-parse --short HEAD 2>/dev/null || echo unknown)
LDFLAGS = -X main.version=$(VERSION) -X main.commit=$(COMMIT)

# The tests mostly wait on servers, so more run at once than there may be cores.
# Go's test cache cannot see the binary that they build.
GO_TEST = go test -count=1 -parallel=4

# RACE= runs test and test-long without the race detector, in half the time.
RACE ?= -race

# The MongoDB versions that test-long replicates, as source:target.
MATRIX ?= 6.0:6.0 7.0:7.0 8.3:8.3 6.0:8.0 7.0:8.3

# The cases of sharded replication that CI runs. test-long has all of them.
SHARDED_CORE = TestShardedToSharded/^(keys|schema|half_a_move_in_the_stream|wandering_keys|zones|another_key|balancer|repair|frozen_holder)$$|TestShardedToReplicaSet/^(keys|balancer)$$|TestReplicaSetToSharded/^(shard_key|empty_name|unrecorded_rename)$$|TestShardedReshaping/^tenants$$

# The tests that CI runs a second time: from MongoDB 6.0 to 8.3, and with the race detector.
CORE = Awkward|InEveryPhase|RandomHistory|Kills|InSlices|OverlappingRuns|APIDrives|VerifyNames|AmendTakes|MistakenDrop|UsersAndRoles|CutoverUnderWrites|CutoverAndTheWayBack|TheWayBackCopies|RenamesFollow|EveryKindOfQuery|ExactlyOneShare

GOLANGCI_LINT_VERSION = v2.16.0

.PHONY: build test test-long test-matrix test-sharded test-core lint demo bench

build:
	CGO_ENABLED=0 go build -trimpath -ldflags '$(LDFLAGS)' -o bin/pcsm ./cmd/pcsm

test:
	$(GO_TEST) $(RACE) -timeout=35m ./...

# A failure in one part does not keep the others from running.
test-long:
	$(GO_TEST) $(RACE) -timeout=4h -tags=long ./...; long=$$?; $(MAKE) test-matrix && exit $$long

# The race detector finds nothing with one server version that it misses with another, and doubles the time.
test-matrix:
	@failed=0; for versions in $(MATRIX); do \
		echo "MongoDB $${versions%:*} to $${versions#*:}"; \
		PCSM_TEST_SOURCE_VERSION=$${versions%:*} PCSM_TEST_TARGET_VERSION=$${versions#*:} \
			$(GO_TEST) -timeout=30m ./integration || failed=1; \
	done; exit $$failed

test-sharded:
	$(GO_TEST) -timeout=20m -tags=long -run '$(SHARDED_CORE)' ./integration

test-core:
	$(GO_TEST) -race $$(go list ./... | grep -v /integration)
	PCSM_TEST_SOURCE_VERSION=6.0 PCSM_TEST_TARGET_VERSION=8.3 $(GO_TEST) -race -timeout=20m -run '$(CORE)' ./integration

lint:
	go vet -tags=long ./...
	go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION) run

demo:
	@go run ./integration/demo

bench:
	go run ./integration/bench $(BENCH_FLAGS)

-include deploy/dist.mk
