#!/usr/bin/env bash
# Upgrades a server and a node of the first release, under their jobs, to this checkout's binary.
#
# It builds that release from the history, unless ROTA_V1_BIN names its binary. ROTA_BIN names the
# new one, which is otherwise built too. Arguments go to the tests.
set -euo pipefail
cd "$(dirname "$0")/.."
release=c1a78ef
cargo=${CARGO:-cargo}

if [ -z "${ROTA_V1_BIN-}" ]; then
  if ! git cat-file -e "$release^{commit}" 2>/dev/null; then
    echo "SKIPPED the upgrade: it needs commit $release in the history, or ROTA_V1_BIN"
    [ -z "${CI-}" ]
    exit
  fi
  old=$(realpath -m "${CARGO_TARGET_DIR:-target}/release-$release")
  mkdir -p "$old"
  # The files get the commit's time, so a second run builds nothing.
  git archive "$release" | tar -x -C "$old"
  (cd "$old" && CARGO_TARGET_DIR=$old/target "$cargo" build --locked -p rota-cli)
  ROTA_V1_BIN=$old/target/debug/rota
fi
ROTA_V1_BIN=$(realpath "$ROTA_V1_BIN")
export ROTA_V1_BIN
"$cargo" test --locked -p rota-tests --test e2e -- --ignored upgrade:: "$@"
