# shellcheck shell=bash disable=SC2016
# What every case may use: these functions, and the scripts job.sh, nap.sh and vars.sh.

# script FILE LINE...: an executable shell script.
script() {
  printf '%s\n' '#!/bin/sh' "${@:2}" >"$1" && chmod +x "$1"
}

# await COMMAND...: until it succeeds.
await() {
  local end=$((SECONDS + 15))
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < end)) || { echo "gave up waiting for: $*" >&2; return 99; }
    sleep 0.03
  done
}

# prints TEXT COMMAND...: whether that is all it prints.
prints() { [[ $("${@:2}") == "$1" ]]; }

# submit ARGS...: sbatch, with the id in J.
submit() { J=$(sbatch --parsable "$@"); }

# started ARGS...: submit nap.sh, and wait until it runs.
started() { submit "$@" nap.sh && await test -e "up.$J"; }

# waits REASON: until job J waits for that reason.
waits() { await prints "$1" squeue -h -j "$J" -o %r; }

# ended [JOB]: until it has left the queue.
ended() { await prints '' squeue -h -j "${1:-$J}" -o %i; }

# booked ARGS...: submit and wait for the end. Slurm's accounts lose the name of a job that ends
# before they have heard of it, hence the hold.
booked() { submit -H "$@" && await listed PENDING && scontrol release "$J" && ended; }

# accounted STATE [STATE]: until the accounts have job J, and its batch step, in those states.
accounted() { await listed "$1" && await listed "${2:-$1}" .batch; }
listed() { sacct -n -P -o JobID,State -j "$J" | grep -q "^$J\(_.*\)\?$2|$1"; }

# stepped STEP STATE: until the accounts have that step of job J in that state.
stepped() { await listed "$2" ".$1"; }

# json EXPRESSION: print that Python expression, in which `it` is the JSON on standard input.
# keys(VALUE) lists the keys of an object at every depth.
json() {
  python3 -c 'import json, sys
def keys(value, at=""):
    items = sorted(value.items()) if isinstance(value, dict) else []
    return " ".join(keys(inner, f"{at}{key}.") or at + key for key, inner in items)
it = json.load(sys.stdin)
print(eval(sys.argv[1]))' "$1"
}

# ran ARGS...: submit, wait for the end, and print the default output files.
ran() {
  submit "$@" && ended || return
  local file
  for file in "slurm-$J".out "slurm-$J"_*.out; do
    [[ ! -e $file ]] || cat "$file"
  done
}

# show KEY...: those fields of job J, from scontrol.
show() { fields job "$J" "$@"; }

# reserved NAME KEY...: those fields of that reservation.
reserved() { fields reservation "$@"; }

fields() {
  local key record found=()
  record=" $(scontrol -o show "$1" "$2") " || return
  for key in "${@:3}"; do
    [[ $record =~ \ ($key=[^ ]*) ]] && found+=("${BASH_REMATCH[1]}")
  done
  echo "${found[*]}"
}

# asks KEY,KEY ARGS...: submit job.sh so that it does not start, and show those fields.
asks() {
  local keys
  IFS=, read -ra keys <<<"$1"
  submit --begin=now+1day "${@:2}" job.sh && show "${keys[@]}"
}

# reads KEY,KEY LINE...: the same for a job.sh that starts with those lines.
reads() { script job.sh "${@:2}" true && asks "$1"; }

# files: each output file below this folder, with its lines.
files() {
  local file
  find . -type f ! -name '*.sh' ! -name 'up.*' | sort | while read -r file; do
    echo "${file#./}:"
    sed 's/^/  /' "$file"
  done
}

SUITE=${BASH_SOURCE[0]%/*}

# policy FILE...: put that job_submit.lua and its modules in force. Slurm reads a script again
# when its time, in whole seconds, has advanced.
policy() {
  local file=$HOME/etc/job_submit.lua before
  before=$(stat -c %Y "$file")
  cp "$@" "$HOME/etc" && touch -d "@$((before + 1))" "$file" || return
  [[ -n ${SLURM_CONF-} ]] || scontrol reconfigure >/dev/null
}

# example NAME: a policy from examples/policies.
example() {
  cp "$SUITE/../../examples/policies/$1"/*.lua . && policy ./*.lua
}

# rule SUBMIT [MODIFY]: a policy with those bodies, which accepts if they do not return.
rule() {
  cat >job_submit.lua <<END
local probe = require("probe")
function slurm_job_submit(job, parts, uid) do $1 end return slurm.SUCCESS end
function slurm_job_modify(job, rec, parts, uid) do ${2-} end return slurm.SUCCESS end
END
  policy job_submit.lua "$SUITE/probe.lua"
}

# seen COMMAND...: only what probe.lua says of it.
seen() { "$@" 2>&1 | sed -n 's/.*seen: //p'; }

# noted CHANGE: update job J, and print its comment. Slurm's scontrol drops a policy's messages.
noted() { scontrol update "jobid=$J" "$1" && squeue -h -j "$J" -o %k | xargs -n 1; }

empty_queue() { await cancelled_all; }
cancelled_all() {
  prints '' squeue -h -o %i || { scancel -u "$USER" && prints '' squeue -h -o %i; }
}

printf '#!/bin/sh\necho hello\n' >job.sh
printf '#!/bin/sh\n: >"up.$SLURM_JOB_ID"\nexec sleep 100\n' >nap.sh
# vars.sh PATTERN: the variables whose whole names match, with or without SLURM_.
printf '#!/bin/sh\nenv | grep -E "^(SLURM_)?($1)=" | grep -vE "^(SLURM_CONF=|ROTA_)" | sort\n' >vars.sh
chmod +x job.sh nap.sh vars.sh
