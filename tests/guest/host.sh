# shellcheck shell=bash disable=SC2154,SC2317,SC2329 # checks.sh reads this in, and calls its functions.
# Rota's place under systemd: its cgroups, the machine's cores and memory, an upgrade and a shutdown.

top_is_systemds() { prints '' find /sys/fs/cgroup -mindepth 1 -maxdepth 1 -type d ! -name '*.*'; }
scope_of() { ask "$1" cgroup | cut -d/ -f3; }
is_delegated() { prints yes systemctl show "$(scope_of "$1")" --property=Delegate --value; }
scope_count() { find /sys/fs/cgroup/rota.slice -maxdepth 1 -name '*.scope' | wc -l; }
first_run() { rota show "$1" --json | jq -r '.runs[0].outcome'; }
is_measured() { rota show "$1" --json | jq -e '[.. | .peak_mem_mib? | numbers] | length > 0'; }

runs_in_a_scope() { start one && is_delegated one && ends_with one 0; }

by_hand() { ROTA_HOME=/srv/by-hand "$@"; }

serves_from_a_terminal() {
  log_in root 'ROTA_HOME=/srv/by-hand rota serve' &
  eventually by_hand rota nodes && by_hand prints 'cgroup cgroup cgroup' enforcement &&
    by_hand runs_in_a_scope && top_is_systemds
  local status=$?
  by_hand rota stop
  wait $!
  return "$status"
}

outlives_its_scope() {
  start one && timeout 30 systemctl stop "$(scope_of one)" &&
    eventually prints failed state "${job[one]}" && confines_a_new_job
}

starts_before_docker() {
  systemd-run --no-block --unit=docker -p Type=oneshot sleep 600 && systemctl restart rota &&
    eventually prints 2 card_count && runs_in_a_scope
  local status=$?
  systemctl stop docker
  return "$status"
}

gets_whole_cores() {
  prints 2-3 cat /sys/devices/system/cpu/cpu2/topology/thread_siblings_list &&
    start one --cpus 1 && start two --cpus 2 && start last --cpus 1 &&
    prints 0 ask one cpu-list && prints 2-3 ask two cpu-list && prints 1 ask last cpu-list
  local status=$?
  ends_with one 0 && ends_with two 0 && ends_with last 0 && return "$status"
}

# The smallest of the three must be the one that the kernel chooses.
unreserved_goes_first() {
  local hold=(sh -c 'dd if=/dev/zero bs=200M count=1 | { head -c1 >>held && sleep 600; }') large small status
  large=$(ann rota submit --mem 400M -- "${hold[@]}") && small=$(ann rota submit -- sleep 600) &&
    systemd-run --unit=desktop --same-dir -p OOMScoreAdjust=200 "${hold[@]}" &&
    eventually prints 2 stat -c %s held && eventually prints running state "$small" &&
    echo f >/proc/sysrq-trigger && eventually prints out_of_memory state "$small" &&
    prints running state "$large" && systemctl is-active desktop
  status=$?
  systemctl stop desktop
  rota cancel "$large"
  return "$status"
}

check_host() {
  check "a job runs in a delegated scope" runs_in_a_scope
  check "nothing of Rota's is at the top of the cgroup tree" top_is_systemds
  check "nor when root runs rota serve in a login" serves_from_a_terminal
  check "the scopes of earlier servers have gone with their jobs" eventually prints 1 scope_count
  check "after the scope is stopped by hand, new jobs get another" outlives_its_scope
  check "jobs get a scope while Docker is still starting" starts_before_docker
  check "jobs share a core only when no whole one is free" gets_whole_cores
  check "out of host memory, a job that reserved none goes first" unreserved_goes_first
}

start_under_first_release() {
  /opt/test/first-release install && eventually prints 2 card_count && start_both &&
    ask first cgroup | grep '^/rota/'
}

supervisor_of() { grep -lzx "/var/lib/rota/state/runs/$1\.0" /proc/[0-9]*/cmdline | cut -d/ -f3; }

is_cleared_without_supervisor() {
  local group
  group=/sys/fs/cgroup$(ask "$1" cgroup)
  kill -KILL "$(supervisor_of "${job[$1]}")" && eventually prints node_fail state "${job[$1]}" &&
    eventually test ! -e "$group"
}

is_cancelled() { rota cancel "${job[$1]}" && eventually prints cancelled state "${job[$1]}"; }

check_upgrade() {
  [ -e /opt/test/first-release ] || { echo "skipped the upgrade, since no first release was given" && return; }
  check "the first release starts two jobs at the top of the tree" start_under_first_release || finish
  check "they hold through the upgrade" survive_a_new_server /opt/test/rota install
  check "they are measured" eventually is_measured "${job[first]}"
  check "their user gets linger" eventually lingers
  check "one can be cancelled" is_cancelled first
  check "the other's cgroup is cleared when its supervisor is killed" is_cleared_without_supervisor second
  check "the first release's cgroup is then empty" eventually rmdir /sys/fs/cgroup/rota{/supervisors,}
}

# One job fails when a service that it needs is stopped, which here comes before its own TERM. The
# other saves its work at TERM and exits with 0.
begin_shutdown() {
  start needy --no-requeue && ask needy share &&
    job[saver]=$(ann rota submit -- sh -c 'trap "exit 0" TERM; touch ready; sleep 600 & wait') &&
    eventually test -e ready &&
    systemd-run --unit=database -p "After=$(scope_of needy)" \
      -p "ExecStop=/bin/sh -c 'echo exit 1 >$PWD/needy.ask; sleep 5'" sleep 600 &&
    systemctl start --no-block poweroff.target && eventually prints 0 scope_count
}

call_off_shutdown() { systemctl cancel && systemctl start rota && eventually prints 2 card_count; }
starts_over() { prints node_fail first_run "$1" && eventually prints running state "$1"; }

check_shutdown() {
  check "a shutdown stops the jobs' scope" begin_shutdown
  check "it leaves no linger behind" has_no_linger
  check "it is called off at the last moment" call_off_shutdown || finish
  check "a job that failed in it counts as node_fail" eventually prints node_fail state "${job[needy]}"
  check "one that saved its work and exited with 0 starts over" starts_over "${job[saver]}"
}
