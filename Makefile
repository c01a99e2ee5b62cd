PREFIX ?= /usr/local
RELEASE = $(or $(CARGO_TARGET_DIR),target)/release

# Where scripts/setup puts Rust. It comes first, since the system's may be too old.
export PATH := $(or $(CARGO_HOME),$(HOME)/.cargo)/bin:$(PATH)

# A plugin is left out where its library, or the libclang that reads its headers, is missing.
without = $(shell { pkg-config --exists '$(1)' && /sbin/ldconfig -p | grep -q 'libclang[-.][0-9s]'; } \
	2>/dev/null || echo $(2:%=--exclude %))
CRATES = --workspace $(call without,libibverbs,weft-verbs) $(call without,ucx >= 1.12,weft-mx weft-ucx-sys) \
	$(call without,libfabric >= 1.17,weft-ofi weft-ofi-sys)
LEFT_OUT = $(patsubst weft-%,%,$(filter weft-verbs weft-mx weft-ofi,$(CRATES)))
NEEDS = verbs needs libibverbs-dev, mx libucx-dev 1.12, ofi libfabric-dev 1.17, and each libclang-dev and pkg-config

# A plugin that was left out is skipped, which fails in CI.
test_over = $(if $(filter weft-$(1),$(CRATES)),@echo "SKIPPED $(1): its library is missing"; \
	[ "$$CI" != true ],CRATES='$(CRATES)' scripts/test-transport $(1))

.PHONY: build demo test test-mx test-ofi test-verbs test-xdp lint cross count fuzz bench install package clean help setup-build setup-test setup-lint setup-cross
.NOTPARALLEL:

build: setup-build ## Build target/release/weft, its plugins and the MPI libraries
	cargo build --release $(CRATES) --exclude weft-tests
	$(if $(LEFT_OUT),@echo "Left out: $(LEFT_OUT). $(NEEDS)." >&2)

demo: build ## Measure shared memory and TCP on this machine
	$(RELEASE)/weft bench shm tcp

# Tests start `weft` and load the plugins, which `cargo test` alone would not build.
test: setup-test ## Run every test
	cargo build --all-targets $(CRATES)
	cargo test --no-fail-fast $(CRATES)
	$(call test_over,mx)
	$(call test_over,ofi)
	$(call test_over,xdp)
	$(call test_over,verbs)

test-mx test-ofi test-verbs test-xdp: setup-test
	cargo build --all-targets $(CRATES)
	CRATES='$(CRATES)' scripts/test-transport $(@:test-%=%)
test-mx: ## Run the common suite over mx, in both modes
test-ofi: ## Run the common suite over ofi, with two providers in both modes
test-verbs: ## Run the common suite over verbs: on a card, or else on Soft-RoCE
test-xdp: ## Run the common suite over xdp, between network namespaces; it needs root

lint: setup-lint ## Run the formatters' checks and the linters
	scripts/lint $(CRATES)

cross: setup-cross ## Check that the workspace compiles for aarch64
	scripts/cross-check $(CRATES)

fuzz: setup-test ## Run the fuzz targets for ten minutes; FUZZ='SECONDS TARGET...' chooses
	fuzz/run $(FUZZ)
count: setup-test build ## Check the hot path's instructions and allocations against bench/budgets
	bench/count $(RELEASE)

bench: build ## Compare with Open MPI, MPICH and Intel MPI; BENCH='...' gives arguments
	bench/run $(BENCH)

# Under sudo, what the user has built is installed: root may have no Rust.
install: $(if $(and $(SUDO_USER),$(wildcard $(RELEASE)/weft)),,build) ## Install under PREFIX
	scripts/install $(RELEASE) '$(DESTDIR)$(patsubst ~/%,$(HOME)/%,$(PREFIX))'

package: build ## Make a .deb and a tarball in target/packages
	$(if $(LEFT_OUT),$(error The packages hold every transport, and this build lacks: $(LEFT_OUT). $(NEEDS)))
	@[ -e $(RELEASE)/fortran/mpi_f08.mod ] || { echo "The packages hold the Fortran modules, which need gfortran." >&2; exit 1; }
	scripts/package $(RELEASE) target/packages

clean: ## Remove all that was built or downloaded
	rm -rf target fuzz/target

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.* ## /\1\t/p' Makefile | expand -t 12

setup-build setup-test setup-lint setup-cross:
	@scripts/setup $(@:setup-%=%)
