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
	mkdir dist/share
	go run ./cmd/pcsm man > dist/share/pcsm.1 && gzip -9n dist/share/pcsm.1
	for shell in bash zsh fish; do go run ./cmd/pcsm completion $$shell > dist/share/pcsm.$$shell || exit; done
	{ echo "Go $$(go env GOROOT)"; go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/pcsm | sort -u; } | \
		while read -r module folder; do \
			printf '\n==== %s ====\n\n' $$module; \
			find "$$folder/" -maxdepth 1 -type f \( -iname 'licen[cs]e*' -o -iname 'notice*' -o -iname 'copying*' \) -exec cat {} +; \
		done > dist/NOTICES
	for arch in $(patsubst linux-%,%,$(filter linux-%,$(PLATFORMS))); do for format in deb rpm; do \
		PACKAGE_ARCH=$$arch PACKAGE_VERSION=$(PACKAGE_VERSION) \
			$(NFPM) package --config deploy/nfpm.yaml --packager $$format --target dist/ || exit; \
	done; done
	rm -r dist/share
	cd dist && $(if $(shell command -v sha256sum),sha256sum,shasum -a 256) pcsm* > SHA256SUMS
