# Included by the Makefile, which sets VERSION and LDFLAGS.

PLATFORMS ?= linux-amd64 linux-arm64 darwin-amd64 darwin-arm64
NFPM ?= go run github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.49.1

# A package's version begins with a digit and holds no hyphen. Before the first tag there is only a commit.
PACKAGE_VERSION = $(subst -,+,$(if $(filter v%,$(VERSION)),$(VERSION:v%=%),$(if $(findstring .,$(VERSION)),$(VERSION),0.0.0+$(VERSION))))

.PHONY: dist

dist:
	rm -rf dist
	for platform in $(PLATFORMS); do \
		CGO_ENABLED=0 GOOS=$${platform%-*} GOARCH=$${platform#*-} \
			go build -trimpath -ldflags '-s -w $(LDFLAGS)' -o dist/pcsm-$$platform ./cmd/pcsm || exit; \
	done
	for arch in $(patsubst linux-%,%,$(filter linux-%,$(PLATFORMS))); do for format in deb rpm; do \
		PACKAGE_ARCH=$$arch PACKAGE_VERSION=$(PACKAGE_VERSION) \
			$(NFPM) package --config deploy/nfpm.yaml --packager $$format --target dist/ || exit; \
	done; done
	cd dist && $(if $(shell command -v sha256sum),sha256sum,shasum -a 256) pcsm* > SHA256SUMS
