CARGO ?= cargo
TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
WASM := wasm32-unknown-unknown
MODULES := web/pkg/rota_web_bg.wasm web/pkg/rota_web_lua_bg.wasm
NPM := npm --prefix web --silent
BROWSER := $(or $(CHROMIUM),$(shell command -v chromium || command -v chromium-browser))
FIREFOX ?= $(shell command -v firefox-esr || command -v firefox)

.PHONY: build demo dist test test-slurm test-browser test-all test-gpu lint wasm wasm-target site site-if-able bench clean

build: site-if-able
	$(CARGO) build --locked --release

# The tour needs neither the web pages nor an optimised binary, and `make test` reuses this build.
demo:
	$(CARGO) build --locked --workspace --bin rota
	$(TARGET)/debug/rota demo

# Unlike `build`, it fails without the site.
dist: site
	$(CARGO) build --locked --release
	packaging/dist.sh $(TARGET)/release/rota dist

test: site-if-able
	$(CARGO) check --locked -p rota-no-std --features check
	$(CARGO) build --locked --workspace
	ROTA_BIN=$(TARGET)/debug/rota $(CARGO) test --locked --workspace
	@$(MAKE) --no-print-directory test-slurm test-browser

test-slurm:
	@if command -v python3 >/dev/null; then \
		tests/slurm/differential.py $(TARGET)/debug/rota; \
	else \
		echo "SKIPPED the comparison with Slurm's answers: it needs Python"; [ -z "$$CI" ]; \
	fi

test-browser:
	@if [ -n "$(BROWSER)" ] && [ -d web/dist ]; then \
	  CHROMIUM=$(BROWSER) ROTA_BIN=$(TARGET)/debug/rota $(NPM) test; \
	else \
	  echo "SKIPPED the browser tests: they need Chromium and the site"; [ -z "$$CI" ]; \
	fi
	@if [ -n "$(FIREFOX)" ] && [ -d web/dist ]; then \
	  FIREFOX=$(FIREFOX) ROTA_BIN=$(TARGET)/debug/rota $(NPM) run test-firefox; \
	else \
	  echo "SKIPPED the tests in Firefox: they need Firefox and the site"; [ -z "$$CI" ]; \
	fi

# Adds many more seeds and kills, and checks that need PyPI, C++, PoCL or QEMU; each script says what.
test-all: test dist
	ROTA_TEST_SCALE=20 $(CARGO) test --locked --workspace --test properties --test parsers --test import_slurm -- --skip busy_labs
	ROTA_TEST_SCALE=50 $(CARGO) test --locked --workspace --test properties busy_labs
	ROTA_TEST_SCALE=10 ROTA_BIN=$(TARGET)/debug/rota $(CARGO) test --locked --workspace --test e2e -- crashes disks
	ROTA_TEST_SCALE=50 $(CARGO) test --locked --workspace --bin rota simulation
	ROTA_BIN=$(TARGET)/debug/rota tests/upgrade.sh
	ROTA_BIN=$(TARGET)/debug/rota $(CARGO) test --locked --workspace --test e2e -- --ignored sklearn
	tests/inside.sh $(TARGET)/debug/rota
	tests/planted_bugs.py
	tests/installed-sweep.sh
	tests/lightning.py $(TARGET)/debug/rota
	tests/dist.sh dist
	tests/fuzz/run.sh
	tests/slurm/clients.sh $(TARGET)/debug/rota
	tests/gpu/opencl.sh $(TARGET)/debug/rota
	ROTA_V1_BIN=$${ROTA_V1_BIN:-$$(ls $(TARGET)/release-*/target/debug/rota 2>/dev/null)} tests/guest/run.sh $(TARGET)/debug/rota dist/*.deb

# On a machine with NVIDIA cards. With ROTA_BIN, that binary is checked and nothing is built.
test-gpu: $(if $(ROTA_BIN),,build)
	tests/gpu/run.sh $(or $(ROTA_BIN),$(TARGET)/release/rota) $(TARGET)/gpu-report.json

lint: site
	$(CARGO) fmt --all --check
	rustfmt --check --edition 2024 tests/fuzz/src/main.rs
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	$(NPM) run lint
	shellcheck .ci/run packaging/debian/* $$(git ls-files '*.sh')
	luacheck --quiet $$(git ls-files '*.lua')
	ruff check . && ruff format --check .
	mypy --strict --ignore-missing-imports cli/src examples packaging
	for file in $$(git ls-files '*.mjs'); do node --check $$file || exit; done

# Without npm or the WASM target all but the web pages works, and their tests say that they skip.
site-if-able:
	@if command -v npm >/dev/null && $(MAKE) --no-print-directory wasm-target; then \
	  $(MAKE) --no-print-directory site; \
	else \
	  echo "Leaving out the web pages: they need npm and Rust's $(WASM) target"; rm -rf web/pkg web/dist; \
	fi

site: wasm
	@$(MAKE) --no-print-directory web/dist/index.html

# A rebuilt site means a relinked binary, so it is built only when its sources have changed.
web/dist/index.html: web/node_modules/.package-lock.json $(MODULES) $(wildcard web/*.html web/*.ts) $(shell find web/site web/lessons)
	$(NPM) run build

web/node_modules/.package-lock.json: web/package-lock.json
	$(NPM) ci

wasm: wasm-target
	$(CARGO) build --locked --profile wasm -p rota-web -p rota-web-lua --target $(WASM)
	@$(MAKE) --no-print-directory $(MODULES)

web/pkg/%_bg.wasm: $(TARGET)/$(WASM)/wasm/%.wasm web/bindgen/src/main.rs
	$(CARGO) run --locked -p rota-bindgen -- $< web/pkg

wasm-target:
	@test -d "$$(rustc --print target-libdir --target $(WASM))" || rustup target add $(WASM)

bench: build
	ROTA_BIN=$(TARGET)/release/rota $(CARGO) bench --locked -p rota-tests
	$(CARGO) bench --locked -p rota-core --bench packing
	tests/benches/peers.py $(TARGET)/release/rota
	CHROMIUM=$(BROWSER) ROTA_BIN=$(TARGET)/release/rota $(NPM) run bench

clean:
	$(CARGO) clean
	rm -rf dist web/pkg web/dist web/node_modules
