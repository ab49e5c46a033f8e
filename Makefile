# Every build shares these flags, and so one build cache.
export CGO_ENABLED := 0
export GOFLAGS := -buildvcs=false -trimpath
# golangci-lint caches findings by content but under absolute paths, so a cache that outlives a path misreads nolint.
export GOLANGCI_LINT_CACHE := $(CURDIR)/.cache/lint-$(firstword $(shell pwd -P | cksum))

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
DEFAULT_IMAGE := localhost/failback:dev
IMAGE ?= $(DEFAULT_IMAGE)
OVERLAY ?= default
ARCHES ?= amd64 arm64
CLI_PLATFORMS ?= linux-amd64 linux-arm64 darwin-arm64 windows-amd64
BUILDER ?= $(shell docker info >/dev/null 2>&1 && echo docker || command -v podman || command -v buildah)
KUBECTL ?= kubectl
LINT_VERSION := 2.12.2
GOLANGCI_LINT ?= $(shell command -v golangci-lint || echo go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(LINT_VERSION))
FUZZTIME ?= 30s
SEEDS ?= 10000
CUTS ?= 2000
# The lab's long sweeps take a sample of their cases, unless this is all.
SWEEP ?= sample
upstream = $(shell go list -m -f '{{.Version}}' sigs.k8s.io/descheduler)
ldflags = -s -w -X main.version=$(VERSION) -X sigs.k8s.io/descheduler/pkg/version.version=$(upstream)
lab = go run ./test/lab/cmd/lab

.PHONY: help build lint test e2e unit tools race soak fuzz bench bench-disk disk-vm demo lab-up lab-down image deploy accept dist clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "  %-9s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

build: ## Build failback, kubectl-failback, descheduler and, on Linux, storage-resizer into bin/
	go build -ldflags '$(ldflags)' -o bin/ ./cmd/...
	ln -sf failback bin/kubectl-failback

lint: ## Run go vet and golangci-lint on both modules
	go vet -tags diskvm ./...
	$(GOLANGCI_LINT) run
	cd test/tools && go vet ./... && $(GOLANGCI_LINT) run

test: ## Run the lab's tests, and beside them all others; SWEEP=all runs the long sweeps whole
	@$(lab) prepare
	@$(MAKE) --no-print-directory -j2 e2e unit tools NICE=nice
e2e: ## Run the tests in the lab
	go test -count=1 -timeout=45m -parallel=4 $(if $(filter all,$(SWEEP)),,-short) ./test/e2e

unit: ## Run the tests that need no cluster, and the simulator
	$(NICE) go test -timeout=45m ./cmd/... ./jobs/... ./webhook/... ./test/simulator ./test/accept

tools: ## Run the tests of the disk tool, and those of the alerts in promtool
	$(NICE) go test -count=1 -timeout=45m ./test/disk/... ./test/alerts

race: ## Run the unit tests with the race detector, which needs a C compiler
	CGO_ENABLED=1 go test -race ./cmd/... ./jobs/... ./webhook/...

soak: ## Run the simulator for SEEDS seeds, and cut the power to the disk tool CUTS times
	go test -count=1 -timeout=0 ./test/simulator -seeds $(SEEDS)
	go test -count=1 -timeout=0 -v -run '^TestPowerCuts$$' ./test/disk/... -cuts $(CUTS)

fuzz: ## Fuzz each parser and the admission handlers for FUZZTIME
	@grep -rHo --include='*_test.go' '^func Fuzz[A-Za-z]*' jobs webhook | while IFS=': ' read -r file _ name; do \
		go test -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) "./$$(dirname "$$file")" || exit; done

bench: ## Measure failback beside its peers; ROWS=a,b picks rows, and BESIDE=DIR adds another source tree's build
	@go run ./test/bench -rows '$(ROWS)' -beside '$(BESIDE)'

bench-disk: ## Time the disk tool's shrink beside plain resize2fs
	go test -run '^$$' -bench . -benchtime 3x -timeout=0 ./test/disk/...

disk-vm: ## Run the disk tool on a block device, in a Debian guest that QEMU emulates
	go test -count=1 -timeout=45m -v -tags diskvm -run '^TestOnABlockDevice$$' ./test/disk

demo: ## Watch plain VMs come home after a patch round and a power cut, in the lab
	@$(lab) demo

lab-up: ## Start a lab with failback installed, and print its KUBECONFIG
	@$(lab) up

lab-down: ## Stop that lab
	@$(lab) down

image: ## Build IMAGE for ARCHES as dist/failback-image.tar, with docker, podman or buildah
	@test -n '$(BUILDER)' || { echo 'make image needs a running docker, podman or buildah' >&2; exit 1; }
	for arch in $(ARCHES); do GOOS=linux GOARCH=$$arch go build -ldflags '$(ldflags)' -o dist/image/linux-$$arch/ ./cmd/failback ./cmd/descheduler || exit; done
	sh cmd/image.sh '$(BUILDER)' '$(IMAGE)' '$(ARCHES)' dist/image dist/failback-image.tar
	rm -r dist/image

# $(call render,OVERLAY) prints an overlay with IMAGE in it.
render = $(KUBECTL) kustomize kustomize/overlays/$(1) | sed 's|image: $(DEFAULT_IMAGE)$$|image: $(IMAGE)|'

deploy: ## Install OVERLAY with IMAGE on the current cluster
	$(call render,$(OVERLAY)) | $(KUBECTL) apply -f -

# The commands reach the shell as they were typed, with their quotes and dollar signs.
accept: export ACCEPT_POWER_OFF = $(value POWER_OFF)
accept: export ACCEPT_POWER_ON = $(value POWER_ON)
accept: export ACCEPT_SHUTDOWN = $(value SHUTDOWN)
accept: ## Prove on the current cluster that copies of VM, in NAMESPACE, come home to NODE; see docs/accept.md
	@go run ./test/accept --vm '$(VM)' --namespace '$(NAMESPACE)' --node '$(NODE)' --stories '$(STORIES)' \
		--power-off "$$ACCEPT_POWER_OFF" --power-on "$$ACCEPT_POWER_ON" --shutdown "$$ACCEPT_SHUTDOWN" \
		$(if $(TIMEOUT),--timeout '$(TIMEOUT)') $(if $(filter 1,$(YES)),--yes)

dist: ## Write the archives of the CLI and the disk tool, an install.yaml for each overlay, and checksums into dist/
	@command -v $(KUBECTL) >/dev/null || { echo 'make dist needs kubectl; set KUBECTL if it is not on PATH' >&2; exit 1; }
	rm -rf dist/cli dist/failback_* dist/storage-resizer_* && mkdir -p dist
	for platform in $(CLI_PLATFORMS); do \
		export GOOS=$${platform%-*} GOARCH=$${platform#*-}; exe=$$(go env GOEXE); \
		go build -ldflags '$(ldflags)' -o dist/cli/ ./cmd/failback && ln dist/cli/failback$$exe dist/cli/kubectl-failback$$exe && \
		tar -czf dist/failback_$(VERSION)_$${GOOS}_$$GOARCH.tar.gz -C dist/cli failback$$exe kubectl-failback$$exe && rm -r dist/cli || exit; done
	for arch in $(ARCHES); do \
		GOOS=linux GOARCH=$$arch go build -ldflags '$(ldflags)' -o dist/cli/ ./cmd/storage-resizer && \
		tar -czf dist/storage-resizer_$(VERSION)_linux_$$arch.tar.gz -C dist/cli storage-resizer && rm -r dist/cli || exit; done
	for overlay in $(notdir $(wildcard kustomize/overlays/*)); do \
		mkdir -p dist/$$overlay && $(call render,$$overlay) > dist/$$overlay/install.yaml && test -s dist/$$overlay/install.yaml || exit; done
	cd dist && $$(command -v sha256sum || echo shasum -a 256) $$(ls *.tar* */install.yaml) > checksums.txt

clean: ## Remove bin/, dist/ and the linter's cache
	rm -rf bin dist .cache
