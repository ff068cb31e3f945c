#!/usr/bin/env bash
# Runs as root in the guest that run.sh boots, and prints one line for each check.
# shellcheck disable=SC2317,SC2329 # The functions are called through check.
set -uo pipefail

if [ "$(cat /etc/hostname)" != guest ] || [ "$0" != /opt/test/checks.sh ]; then
  echo "This installs Rota system-wide, so it runs only in the guest: use run.sh" >&2
  exit 2
fi

export PATH=/usr/local/bin:/usr/sbin:/usr/bin
export LD_LIBRARY_PATH=/opt/test FAKE_NVML=/opt/test/cards
uuids=(GPU-00000000-0000-0000-0000-00000000000a GPU-00000000-0000-0000-0000-00000000000b)
passed=0 failed=0

# check DESCRIPTION COMMAND...: shows the command's output only if it fails.
check() {
  if "${@:2}" >/tmp/output 2>&1; then
    echo "ok      $1"
    passed=$((passed + 1))
  else
    echo "FAILED  $1"
    sed 's/^/          /' /tmp/output
    { echo "The journal when '$1' failed:" && journalctl --no-pager -n 60; } >/dev/console
    failed=$((failed + 1))
    return 1
  fi
}

finish() {
  if [ "$failed" = 0 ]; then
    echo "All $passed checks passed, on Linux $(uname -r) with $(systemctl --version | sed 1q)"
  else
    echo "$failed of $((passed + failed)) checks failed"
  fi
  # Setting the line waits for what was written to leave it.
  stty -F /dev/ttyS1 -onlcr
  exit
}

eventually() {
  local end=$((SECONDS + 40))
  until "$@" >/dev/null 2>&1; do
    [ "$SECONDS" -lt "$end" ] || { "$@"; return; }
    sleep 0.3
  done
}

# prints EXPECTED COMMAND...
prints() {
  local got
  got=$("${@:2}")
  [ "$got" = "$1" ] || { echo "${*:2}: expected '$1', got '$got'"; return 1; }
}

ann() { setpriv --reuid=ann --regid=ann --init-groups env HOME=/home/ann timeout 60 "$@"; }
state() { rota show "$1" --json | jq -r .state; }
enforcement() { rota nodes --json | jq -r '.[0].enforcement | "\(.devices) \(.memory) \(.cpus)"'; }
card_count() { rota gpus --json | jq 'arrays | length'; }
server() { systemctl show rota --property=MainPID --value; }

declare -A job

# start NAME OPTION...: a probe.sh of ann's.
start() {
  job[$1]=$(ann rota submit "${@:2}" -- /opt/test/probe.sh "$1") &&
    eventually prints running state "${job[$1]}"
}

tell() {
  rm -f "$1.answer"
  echo "$2" >"$1.next"
  mv "$1.next" "$1.ask"
}

ask() {
  tell "$1" "$2"
  eventually test -e "$1.answer" && cat "$1.answer"
}

ends_with() {
  local status=0
  tell "$1" "exit $2"
  ann rota wait "${job[$1]}" || status=$?
  prints "$2" echo "$status"
}

set_up() {
  stty -F /dev/ttyS1 -onlcr
  install -d -o ann -g ann /home/ann
  cd /home/ann || exit
  mknod -m 666 /dev/nvidia0 c 195 0
  mknod -m 666 /dev/nvidia1 c 195 1
  mknod -m 666 /dev/nvidiactl c 195 255
  cat >"$FAKE_NVML" <<END
0
0 00000000:01:00.0 ${uuids[0]} 24576 0 NVIDIA GeForce RTX 4090
0 00000000:02:00.0 ${uuids[1]} 24576 0 NVIDIA GeForce RTX 4090
END
  mkdir -p /etc/systemd/system/rota.service.d
  cat >/etc/systemd/system/rota.service.d/nvml.conf <<END
[Service]
Environment=LD_LIBRARY_PATH=$LD_LIBRARY_PATH FAKE_NVML=$FAKE_NVML
END
}

installs() {
  /opt/test/rota install && eventually prints 2 card_count &&
    systemctl is-active rota && systemctl is-enabled rota
}

# Without this, a probe that saw limits everywhere would pass.
is_free_outside_a_job() {
  ann /opt/test/probe.sh free &
  prints 'open open' ask free devices && prints 4 ask free cpus
  local status=$?
  tell free 'exit 0'
  wait $!
  return "$status"
}

overruns() {
  tell "$1" overrun
  eventually prints out_of_memory state "${job[$1]}"
}

dies_alone() {
  start neighbour --mem 100M && start greedy --mem 100M && overruns greedy &&
    prints running state "${job[neighbour]}" && ends_with neighbour 0
  local status=$?
  rota cancel "${job[neighbour]-}" "${job[greedy]-}" >/dev/null 2>&1
  return "$status"
}

has_no_card() {
  start cardless --mem 100M && prints 'denied denied' ask cardless devices
  local status=$?
  ends_with cardless 0 && return "$status"
}

# shellcheck disable=SC2016 # The job's shell expands it.
has_a_bound_on_processes() {
  ann rota run -- sh -c 'cat "/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/pids.max"' </dev/null |
    grep -Ex '[0-9]+'
}

opens_only_its_card() {
  case $(ask "$1" card) in
    "${uuids[0]}") prints 'open denied' ask "$1" devices ;;
    "${uuids[1]}") prints 'denied open' ask "$1" devices ;;
    *) echo "$1 has no card of ours" && false ;;
  esac
}

start_both() { start first --gpus 1 --cpus 1 --mem 100M && start second --gpus 1 --cpus 1 --mem 100M; }
both_answer() { prints "$2" ask first "$1" && prints "$2" ask second "$1"; }
both_open_only_their_cards() { opens_only_its_card first && opens_only_its_card second; }

both_are_confined() {
  prints running state "${job[first]}" && prints running state "${job[second]}" &&
    both_open_only_their_cards && both_answer cpus 1
}

survive() { "$@" && eventually prints 2 card_count && both_are_confined; }

survive_a_new_server() {
  local old
  old=$(server)
  survive "$@" && [ "$(server)" != "$old" ]
}

in_the_service() { sed 's|.*|/proc/&/comm|' /sys/fs/cgroup/system.slice/rota.service/cgroup.procs; }
# shellcheck disable=SC2046 # One word for each process.
left_the_service() { prints rota grep -hvx rota-probe $(in_the_service); }

confines_a_new_job() {
  start third --gpus 1 --cpus 1 --mem 100M && opens_only_its_card third &&
    prints 1 ask third cpus && overruns third
}

limited_cgroups() { grep -rlvx max /sys/fs/cgroup/rota.slice --include=memory.max; }

# A reload when no job keeps the controllers in use.
confines_after_an_idle_reload() { systemctl daemon-reload && confines_a_new_job; }

# The guest's own packages are only unpacked, so dpkg knows none of them.
install_package() { dpkg --force-depends --install /opt/test/rota.deb; }
set_up_package() { install_package && /usr/bin/rota install; }

runs_the_package() {
  [ "/proc/$(server)/exe" -ef /usr/bin/rota ] && systemctl is-enabled rota &&
    [ /etc/systemd/system/multi-user.target.wants/rota.service -ef /usr/lib/systemd/system/rota.service ]
}

purges() { dpkg --purge rota && hash -r && ! systemctl is-active rota && both_answer cpus 1; }

check_confinement() {
  check "outside a job, a user has both cards and all CPUs" is_free_outside_a_job
  check "devices, memory and CPUs are said to be enforced by cgroups" prints 'cgroup cgroup cgroup' enforcement
  check "a job over its --mem ends as out_of_memory, and its neighbour lives" dies_alone
  check "a job without a card can open none" has_no_card
  check "a job has a pids.max" has_a_bound_on_processes
  check "two jobs start, with a card and a CPU each" start_both || finish
  check "--cpus 1 holds after taskset" both_answer cpus 1
  check "each opens its own card and not the other" both_open_only_their_cards
  check "each has CUDA_VISIBLE_DEVICES=0" both_answer mask 0
  check "only the server and its probe are in the service's cgroup" eventually left_the_service
  check "cards and CPUs hold after systemctl daemon-reload" survive systemctl daemon-reload
  check "cards and CPUs hold after systemctl restart rota" survive_a_new_server systemctl restart rota
  check "cards and CPUs hold after a second rota install" survive_a_new_server /opt/test/rota install
  check "a job that lived through all three gives its exit status" ends_with first 37
  check "the other is still held to its --mem" overruns second
  check "a job started after another reload is confined too" confines_after_an_idle_reload
  check "no ended job leaves its cgroup behind" eventually prints '' limited_cgroups
  check "rota doctor passes" rota doctor
}

check_package() {
  [ -e /opt/test/rota.deb ] || { echo "skipped the package, since none was given" && return; }
  check "two more jobs start" start_both || finish
  check "they hold while the package takes over" survive_a_new_server set_up_package
  check "the service is then the package's" runs_the_package
  check "they hold through an upgrade of the package" survive_a_new_server install_package
  check "logins are denied the cards" denies_logins
  check "a purge stops the server and not the jobs" purges
  check "the purge has lifted the denial" is_lifted
  check "the package finds them again" survive set_up_package
  check "they end when they are told to" end_both
  check "logins are allowed again" allows_logins
}

end_both() { ends_with first 0 && ends_with second 0; }

# shellcheck source=tests/guest/host.sh
. /opt/test/host.sh
# shellcheck source=tests/guest/logins.sh
. /opt/test/logins.sh

read -ra parts </opt/test/parts
[ ${#parts[@]} != 0 ] || parts=(personal upgrade confinement host logout denial package shutdown)
set_up
check "sshd and logind start" start_logins || finish
for part in "${parts[@]}"; do
  # The first two parts are about a machine that does not have this Rota yet.
  if [[ $part != personal && $part != upgrade && ! -e /etc/rota ]]; then
    check "rota install starts and enables the service" installs || finish
  fi
  "check_$part"
done
finish
