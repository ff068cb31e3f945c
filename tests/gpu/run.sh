#!/usr/bin/env bash
# Checks a built Rota against this machine's real NVIDIA cards, on a server of its own. It needs
# nvidia-smi and Python 3.8, and for some checks PyTorch and a C compiler. This folder is all that has
# to be copied beside the binary. It changes no card's settings, and leaves the machine's report in a file.
#
# It takes the free cards for a few minutes, unknown to any other scheduler here. As root it also
# exercises the device filter and, with a driver that has it, the cap on a card's memory.
#
# Exits 0 if all passed, 1 if a check failed, and 3 if none failed but some could not be judged.
set -euo pipefail

if [ $# -lt 1 ] || [ $# -gt 2 ] || [ ! -x "$1" ]; then
  echo "usage: $0 ROTA_BINARY [REPORT_FILE]" >&2
  exit 2
fi
for tool in nvidia-smi python3; do
  command -v "$tool" >/dev/null || { echo "FAILED  the test on real cards needs $tool" >&2; exit 1; }
done
exec python3 -B -u "$(dirname "$0")/checks.py" "$1" "${2:-rota-report.json}"
