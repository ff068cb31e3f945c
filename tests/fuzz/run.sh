#!/usr/bin/env bash
# Fuzzes each parser for so many seconds (default 10), with libFuzzer on stable Rust.
# An input that fails is left in the target folder. Needs a C++ compiler.
set -euo pipefail
cd "$(dirname "$0")"
target=$(realpath -m "${CARGO_TARGET_DIR:-../../target}")/fuzz
host=$(rustc --print host-tuple)

# Naming the target keeps these flags from build scripts.
RUSTFLAGS="--cfg fuzzing -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=3 \
  -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
  -Cllvm-args=-sanitizer-coverage-trace-compares" \
  cargo build --quiet --release --target "$host" --target-dir "$target"

for name in directives hosts arrays times sizes formats traces cases; do
  mkdir -p "$target/corpus/$name"
  seeds=../../core/tests/parsers/seeds/$name longest=200
  if [ -d "$seeds" ]; then
    cp "$seeds"/* "$target/corpus/$name"
    longest=1500
  fi
  ROTA_FUZZ=$name "$target/$host/release/rota-fuzz" "$target/corpus/$name" -dict=words.txt -max_len="$longest" \
    -timeout=10 -max_total_time="${1:-10}" -artifact_prefix="$target/$name-" 2>"$target/$name.log" ||
    { tail -n 30 "$target/$name.log"; exit 1; }
  echo "ok      $name: $(tail -n 1 "$target/$name.log")"
done
