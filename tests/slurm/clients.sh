#!/usr/bin/env bash
# Runs programs that were written for Slurm against Rota's Slurm commands:
# clients.sh ROTA_BINARY [CLIENT...]
# Needs ../shared, PyPI the first time, and for Nextflow its program on PATH. ROTA_CLIENTS_VENV
# names a venv to use as it is.
set -euo pipefail
rota=$(realpath "${1:?usage: clients.sh ROTA_BINARY [CLIENT...]}")
shift
(($#)) || set -- simple_slurm submitit dask snakemake hydra reportseff slurm2sql efficiency_report nextflow
here=$(cd "$(dirname "$0")" && pwd)
drivers=$here/../../../shared/slurm/clients
if [ ! -d "$drivers" ]; then
  echo "SKIPPED the Slurm clients: they need ../shared/slurm/clients"
  [ -z "${CI:-}" ]
  exit
fi

venv=${ROTA_CLIENTS_VENV:-}
if [ -z "$venv" ]; then
  venv=${XDG_CACHE_HOME:-$HOME/.cache}/rota/slurm-clients
  more=(hydra-core==1.3.8 hydra-submitit-launcher==1.2.0 reportseff==2.10.3 slurm2sql==0.9.9)
  wanted=$(cat "$drivers/requirements.txt" && printf '%s\n' "${more[@]}")
  if [ "$(cat "$venv/installed.txt" 2>/dev/null)" != "$wanted" ]; then
    python3 -m venv --clear "$venv"
    "$venv/bin/pip" install --quiet -r <(echo "$wanted")
    echo "$wanted" >"$venv/installed.txt"
  fi
fi

work=$(mktemp -d)
server=
# shellcheck disable=SC2317,SC2329
finish() {
  if [ -n "$server" ]; then
    # Jobs outlive their server.
    scancel --user "$(id -un)" || true
    for _ in {1..100}; do [ -n "$(squeue -h)" ] || break; sleep 0.1; done
    kill "$server" && wait "$server" || true
  fi
  rm -rf "$work"
}
trap finish EXIT

unset "${!SLURM_@}" "${!SBATCH_@}"
export ROTA_HOME=$work/home XDG_CACHE_HOME=$work/cache PATH=$work/bin:$venv/bin:$PATH
mkdir "$ROTA_HOME" "$work/bin"
cat >"$ROTA_HOME/rota.toml" <<END
[scheduler]
grace = "5s"

[nodes.node1]
simulated = true
cpus = 8
mem = "64000M"
gpus = [{ type = "a100", vram = "80G", count = 4 }]
END
"$rota" slurm link "$work/bin"
"$rota" serve --name node1 2>"$work/server.log" &
server=$!
until "$rota" nodes >/dev/null 2>&1; do
  kill -0 "$server" || { server=; cat "$work/server.log"; exit 1; }
  sleep 0.05
done

drive() {
  local python=(timeout 600 python)
  case $1 in
    submitit) "${python[@]}" "$drivers/drive_submitit.py" --requeue ;;
    hydra)
      "${python[@]}" "$here/clients/sweep.py" --multirun +x=1,2,3 hydra/launcher=submitit_slurm \
        hydra.launcher.{gpus_per_node=1,mem_gb=1,timeout_min=5,array_parallelism=2} &&
        diff <(printf '%s on 1 GPU\n' 1 4 9) <(cat result-{0,1,2}.txt)
      ;;
    reportseff | slurm2sql | efficiency_report) "${python[@]}" "$here/clients/readers.py" "$1" ;;
    nextflow) timeout 600 "$here/clients/nextflow.sh" ;;
    *) "${python[@]}" "$drivers/drive_$1.py" ;;
  esac
}

status=0
for client; do
  if [ "$client" = nextflow ] && ! command -v nextflow >/dev/null; then
    echo "SKIPPED nextflow: it is not on PATH"
    [ -z "${CI:-}" ] || status=1
    continue
  fi
  mkdir "$work/$client"
  began=$SECONDS
  if (cd "$work/$client" && drive "$client") >"$work/$client.log" 2>&1; then
    echo "ok $client ($((SECONDS - began)) s)"
  else
    echo "FAILED $client"
    find "$work/$client.log" "$work/$client" -type f -size +0 \
      \( -name '*.log' -o -name '*.out' -o -name '*.err' \) -exec tail -v -n 30 {} +
    status=1
  fi
done
exit $status
