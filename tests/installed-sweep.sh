#!/usr/bin/env bash
# Installs the last commit as a user would, and runs examples/sweep with no configuration.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'if [ -x "$work/bin/rota" ]; then "$work/bin/rota" stop; fi; rm -rf "$work"' EXIT

unset ROTA_HOME
export XDG_STATE_HOME="$work/state" XDG_CONFIG_HOME="$work/config" PATH="$work/bin:$PATH"
cd "$work"
cargo install --quiet --locked --root "$work" --git "file://$checkout" rota-cli
cp -r "$checkout/examples/sweep" .
python3 -m venv venv
# shellcheck source=/dev/null
. venv/bin/activate
pip install --quiet scikit-learn

sweep/sweep.sh | tee best.txt
grep -q '^best of 6: ' best.txt
rota history
test "$(rota history --json | grep -c '"state": "completed"')" = 7
