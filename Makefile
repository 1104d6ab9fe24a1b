# Tools that the system lacks are kept where internal/testbed looks for them.
ifeq ($(shell uname),Darwin)
export STOCKGATE_CACHE := $(HOME)/Library/Caches/stockgate
else
export STOCKGATE_CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/stockgate
endif

PACKAGES ?= ./...
TESTFLAGS ?=
VERSION ?= $(shell git describe --tags --always --dirty)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64

.PHONY: bench build chaos demo dist simulate test test-clients test-servers test-shops lint servers tools
# Neither apt-get nor micromamba can run beside itself.
.NOTPARALLEL:

build: ## Build bin/stockgate
	CGO_ENABLED=0 go build -trimpath -o bin/stockgate ./cmd/stockgate

dist: ## Build an archive for each platform in dist/, with checksums
	scripts/dist.sh '$(VERSION)' $(PLATFORMS)

demo: ## Run a flash sale directly, then through stockgate
	@scripts/install.sh database
	@go run ./examples/demo

servers: ## Install MySQL 8.4, MariaDB and Redis where they are missing
	@scripts/install.sh mariadb redis mysql

tools: servers ## Install all that CI needs
	@scripts/install.sh redis8 zookeeper chromium clients lint

test: servers ## Run every test on real servers, with the race detector
	@scripts/install.sh redis8 zookeeper chromium
	go run ./internal/testbed/cmd/withservers go test -race -count=1 -parallel=4 -timeout=20m $(TESTFLAGS) $(PACKAGES)

SCHEDULES ?= 1000000
simulate: ## Run the engine through a million seeded schedules; TESTFLAGS='-seed N' repeats one
	go test -count=1 -timeout=0 ./internal/simulation -schedules $(SCHEDULES) $(TESTFLAGS)

test-clients: servers ## Run real drivers, ORMs and tools directly and through stockgate
	@scripts/install.sh clients
	go test -tags clients -race -count=1 -parallel=4 $(TESTFLAGS) ./e2e/clients

test-shops: servers ## Hold sales in unmodified Vendure, directly and through stockgate
	@scripts/install.sh shops
	go test -tags shops -race -count=1 -timeout 1h $(TESTFLAGS) ./e2e/shops

MYSQL_VERSIONS ?= 5.7 8.0 9
test-servers: servers ## Play the race scripts on other versions of MySQL, one after the other, and test on Galera
	@scripts/install.sh galera $(addprefix mysql-,$(MYSQL_VERSIONS))
	@failed=; for version in $(MYSQL_VERSIONS); do \
		echo "MySQL $$version"; \
		STOCKGATE_TEST_SERVERS= STOCKGATE_MYSQL_VERSION=$$version \
			go test -count=1 -timeout=20m -run '^TestRaces$$//^mysql|^TestServerWithoutErrorMessages$$' $(TESTFLAGS) ./e2e || failed="$$failed $$version"; \
	done; test -z "$$failed" || { echo "failed on MySQL$$failed"; exit 1; }
	go test -count=1 -tags galera -run '^TestGalera$$' $(TESTFLAGS) ./e2e

chaos: servers ## Sell through three proxies while things break, and check the books; CHAOSFLAGS=-h lists options
	go run ./e2e/chaos $(CHAOSFLAGS)

bench: servers ## Measure stockgate against the same apps fixed by hand; BENCHFLAGS=-h lists options
	@scripts/install.sh haproxy
	go run ./e2e/bench $(BENCHFLAGS)

lint: ## Run gofmt, go vet and golangci-lint
	@scripts/install.sh lint
	@unformatted=$$(gofmt -l .) && test -z "$$unformatted" || { echo "needs gofmt: $$unformatted"; exit 1; }
	go vet -tags clients,shops,galera $(PACKAGES)
	PATH="$$STOCKGATE_CACHE/lint/bin:$$PATH" golangci-lint run --build-tags clients,shops,galera $(PACKAGES)
	cd e2e/clients/apps/go && go vet . && PATH="$$STOCKGATE_CACHE/lint/bin:$$PATH" golangci-lint run .
