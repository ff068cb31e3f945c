CARGO ?= cargo
TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
WASM := wasm32-unknown-unknown

.PHONY: build demo test test-all lint wasm wasm-target bench clean

build:
	$(CARGO) build --locked --release

demo: build
	$(TARGET)/release/rota demo

# Where the WASM target cannot be had, the test that needs it says that it skips.
test:
	@if $(MAKE) --no-print-directory wasm-target; then $(MAKE) --no-print-directory wasm; else rm -rf web/pkg; fi
	$(CARGO) check --locked -p rota-no-std --features check
	$(CARGO) build --locked --workspace
	ROTA_BIN=$(TARGET)/debug/rota $(CARGO) test --locked --workspace

# Adds many more seeds and kills, and a sweep from an installed binary, which needs PyPI.
test-all: test
	ROTA_TEST_SCALE=20 $(CARGO) test --locked --workspace --test properties
	ROTA_TEST_SCALE=10 ROTA_BIN=$(TARGET)/debug/rota $(CARGO) test --locked --workspace --test e2e crashes
	tests/installed-sweep.sh

lint:
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	shellcheck .ci/run $$(git ls-files '*.sh')
	ruff check . && ruff format --check .
	mypy --strict --ignore-missing-imports examples
	for file in $$(git ls-files '*.mjs'); do node --check $$file || exit; done

wasm: wasm-target
	$(CARGO) build --locked --release -p rota-web --target $(WASM)
	$(CARGO) run --locked -p rota-bindgen -- $(TARGET)/$(WASM)/release/rota_web.wasm web/pkg

wasm-target:
	@test -d "$$(rustc --print target-libdir --target $(WASM))" || rustup target add $(WASM)

bench: build
	ROTA_BIN=$(TARGET)/release/rota $(CARGO) bench --locked -p rota-tests

clean:
	$(CARGO) clean
	rm -rf web/pkg
