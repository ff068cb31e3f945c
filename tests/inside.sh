#!/usr/bin/env bash
# Runs the tests that need Jupyter, JupyterHub or Apptainer: inside.sh ROTA_BINARY
# The first run installs those, from PyPI and with micromamba from conda-forge.
set -euo pipefail
ROTA_BIN=$(realpath "${1:?usage: inside.sh ROTA_BINARY}")
export ROTA_BIN
cd "$(dirname "$0")/.."

# Other users run these tools too, so they cannot be in a private home.
tools=${ROTA_TOOLS:-/var/tmp/rota-tools-$(id -u)}
if [ ! -e "$tools/installed" ]; then
  rm -rf "$tools"
  micromamba create --yes --quiet --always-copy --prefix "$tools" --channel conda-forge apptainer=1.4.5 python=3.11 pip
  "$tools/bin/pip" install --quiet jupyterlab jupyterhub batchspawner
  touch "$tools/installed"
fi
# The tests close terminals with HUP, which nohup would have their commands ignore.
env --default-signal=HUP PATH="$tools/bin:$PATH" \
  cargo test --locked --workspace --test e2e -- --ignored notebooks:: containers::
