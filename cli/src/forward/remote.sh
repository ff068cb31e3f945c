# shellcheck shell=sh
# What runs on the other cluster, as the job's user. Calls to these functions follow it.
#
# Each sending of a job has a token, which is its comment in Slurm and the name of a folder:
#   1, 2, ...   a try at sbatch: `owner` (host, then process ids), `reply`, `errors`, `doubtful`
#   withdrawn   no more tries may begin
#   job, exit   written by the job itself: its id, and how it ended
# A try begins with the mkdir of its folder, and only once the one before has surely failed. One that
# plainly fails removes its folder.

trap '' HUP PIPE
cd "${HOME:-/}" 2>/dev/null || cd / || exit
gone=
# sbatch's words when the controller may have taken the job, and when it may take it later.
unheard='Socket timed out on|Zero Bytes were|Connection reset by peer|Connection timed out|Interrupted system call|(Message |\()(receive|send|shutdown) failure'
passing='Unable to contact slurm controller|Communication connection failure|Connection refused|temporarily (unavailable|unable to accept)'
passing="$passing|in standby mode|Munge (en|de)code failed|Protocol authentication error|(Max|Grp)SubmitJob"
passing="$passing|Rate limit exceeded|Unable to create job record|try again (later|in a bit)|job queue full|temporarily disabled|submissions disabled"
passing="$passing|partition not available \(inactive or drain|Required node not available"
passing="$passing|Unable to establish control|Could not establish a configuration source|DNS SRV lookup failed|No route to host|Network is unreachable"

say() { printf '\nrota|%s\n' "$*"; }

words() { tr '\n' ' ' <"$1"; }

is_younger() { [ -n "$(find "$1" -prune -mmin "-$2")" ]; }

look() {
  unset SQUEUE_ACCOUNT SQUEUE_LICENSES SQUEUE_NAMES SQUEUE_PARTITION SQUEUE_QOS SQUEUE_FORMAT
  queue=$(SLURM_TIME_FORMAT=%s squeue --all --noheader --user="$(id -un)" --states=all \
    --Format='JobID:|,State:|,NodeList:|,StartTime:|,EndTime:|,exit_code:|,Reason:|,Comment:|') || exit
}

# TOKEN FOLDER. The job's folder stands in for a home that cannot be written.
find_mark() {
  for mark in "$2/.rota-forward/$1" "${HOME:-/}/.rota-forward/$1"; do
    [ -d "$mark" ] && touch "$mark" && return
  done
  false
}

make_mark() {
  find_mark "$1" "$2" && return
  for mark in "${HOME:-/}/.rota-forward/$1" "$2/.rota-forward/$1"; do
    (umask 077 && mkdir -p "$mark") 2>/dev/null && return
  done
  say "delayed|$1|cannot make the folder .rota-forward, at home or in $2"
  false
}

# TOKEN. Reports the job if it is, or was, on the cluster.
is_found() {
  id=$({ cat "$mark/job" "$mark"/*/reply; printf '%s\n' "$queue" | grep "|$1|\$" | cut -d'|' -f1; } 2>/dev/null |
    sed -n 's/^\([0-9][0-9]*\)\(;.*\)\{0,1\}$/\1/p' | head -n 1)
  [ -n "$id" ] && say "taken|$1|$id"
}

# TRY. Whether sbatch, or the controller behind it, may still act on it.
is_open() {
  if [ -e "$1/doubtful" ]; then
    is_younger "$1/doubtful" 2
  elif [ "$(head -n 1 "$1/owner" 2>/dev/null)" = "$(uname -n)" ]; then
    sed 1d "$1/owner" | while read -r pid; do [ -e "/proc/$pid/cwd" ] && echo alive; done | grep -q alive && is_younger "$1" 60
  else
    is_younger "$1" 10
  fi
}

# TOKEN. Succeeds, and names the next try, if the job is surely not on the cluster.
is_absent() {
  is_found "$1" && return 1
  tries=0
  while [ -d "$mark/$((tries + 1))" ]; do tries=$((tries + 1)); done
  try=$mark/$((tries + 1))
  [ "$tries" = 0 ] && return
  if is_open "$mark/$tries" || [ ! -d "$mark/$tries" ]; then
    say "delayed|$1|an earlier sbatch may still go through"
    return 1
  fi
  sleep 2
  look
  ! is_found "$1"
}

# TOKEN FOLDER OUTPUT-FOLDER ERROR-FOLDER SCRIPT OPTION...
submit() {
  token=$1 folder=$2
  if ! find_mark "$token" "$folder" && [ ! -d "$folder" ]; then
    case $folder in */.rota/*)
      if [ -n "${undelivered-}" ]; then
        say "delayed|$token|its snapshot cannot be sent: $undelivered"
      else
        say "refused|$token|the server no longer has its snapshot; submit it again"
      fi
      return
      ;;
    esac
    say "refused|$token|there is no folder $folder; \`forward.folders\` in rota.toml maps the lab's folders to the cluster's"
    return
  fi
  make_mark "$token" "$folder" && is_absent "$token" && mkdir "$try" || return 0
  printf '%s\n' "$(uname -n)" $$ >"$try/owner"
  [ -e "$mark/withdrawn" ] && return
  mkdir -p "$3" "$4"
  # The job learns where its folder of marks is from its second line.
  printf "#!/bin/sh\nmark='%s'\n%s" "$(printf %s "$mark" | sed "s/'/'\\\\''/g")" "$5" >"$try/script" || return 0
  shift 5
  # shellcheck disable=SC2016 # The inner shell expands these.
  (cd "$folder" && exec sh -c 'echo $$ >>"$0" && exec sbatch "$@"' "$try/owner" "$@" \
    --parsable --comment="$token" "$try/script") >"$try/reply" 2>"$try/errors"
  status=$? errors=$(words "$try/errors")
  rm -f "$try/script"
  is_found "$token" && return
  if [ "$status" = 0 ] || [ "$status" -gt 128 ] && [ "$status" != 255 ] || grep -qiE "$unheard" "$try/errors"; then
    : >"$try/doubtful"
    say "delayed|$token|$errors"
  elif [ "$status" = 126 ] || [ "$status" = 127 ] || grep -qiE "$passing" "$try/errors"; then
    rm -r "$try"
    say "delayed|$token|$errors"
  else
    rm -r "$try"
    say "refused|$token|$errors"
  fi
}

# TOKEN FOLDER, for a job whose id never came back.
withdraw() {
  make_mark "$1" "$2" && : >"$mark/withdrawn" && is_absent "$1" && say "unsent|$1"
}

# TOKEN FOLDER ID
track() {
  find_mark "$1" "$2" && [ -s "$mark/exit" ] && say "exit|$3|$(words "$mark/exit")"
  printf '%s\n' "$queue" | grep -q "^$3|" || gone=$gone,$3
}

# Marks that nobody has asked about for a month.
tidy() {
  find "${HOME:-/}/.rota-forward" -mindepth 1 -maxdepth 1 -mtime +30 -exec rm -rf {} + 2>/dev/null
}

report() {
  printf '\n%s\n' "$queue" | sed 's/^/rota|queue|/'
  if [ -n "$gone" ]; then
    if past=$(SLURM_TIME_FORMAT=%s sacct --allocations --noheader --parsable2 --jobs="${gone#,}" \
      --format=JobIDRaw,State,NodeList,Start,End,ExitCode 2>&1); then
      printf '%s\n' "$past" | sed 's/^/rota|past|/'
      say "complete"
    else
      case $past in *disabled* | *'not found'*) say "complete" ;; esac
    fi
  fi
  say "now|$(date +%s)"
}

# FILE OFFSET MOST
piece() {
  [ -e "$1" ] || { say "missing" && return; }
  size=$(wc -c <"$1") || exit
  say "size|$((size))"
  tail -c "+$(($2 + 1))" "$1" | head -c "$3"
}

# COPY PROJECT. The archive comes on descriptor 3. A copy appears only once it is whole.
unpack() {
  outer=${1%/*} name=${1##*/} project=$2
  [ -d "$outer" ] && exit
  mkdir -p "${outer%/*}" && new=$(mktemp -d "$outer.XXXXXX") || exit
  trap 'rm -rf "$new"' EXIT
  cd "$new" && tar -xzf - --no-same-owner <&3 && ln -s "$project" .rota/root && ln -s "../$name" .rota/copy || exit
}

# PATH OTHERWISE. What git ignores is reached in the cluster's own folder of the project.
reach() {
  if [ -e "$project/$1" ]; then ln -s "$project/$1" "./$name/$1"; else "$2" "./$name/$1"; fi || exit
}

settle() {
  : >.rota/made && { [ -d "$outer" ] || mv "$new" "$outer"; }
}

# COPY
written() {
  cd "$1" || exit
  say archive
  find . \( -name __pycache__ -o -type d -exec test -e {}/pyvenv.cfg \; \) -prune -o ! -type d -cnewer ../.rota/made -print0 |
    tar -cf - --hard-dereference --null -T -
  if [ $? -le 1 ]; then echo 'rota|done'; else echo 'tar could not read all of the files'; fi
}
