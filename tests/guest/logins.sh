# shellcheck shell=bash disable=SC2154,SC2317,SC2329 # checks.sh reads this in, and calls its functions.
# Real logins over ssh: what a logout does to jobs, and `cards.logins = "deny"`.

# The packages are only unpacked, so this does what their scripts would.
start_logins() {
  local kind
  rm -r /var/run && ln -s /run /var/run
  for kind in auth account password; do echo "$kind required pam_permit.so" >/etc/pam.d/common-$kind; done
  echo 'session required pam_permit.so' >/etc/pam.d/common-session-noninteractive
  echo 'session required pam_systemd.so' >/etc/pam.d/common-session
  ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/key
  cat >/etc/ssh/sshd_config <<END
ListenAddress 127.0.0.1
HostKey /etc/ssh/key
AuthorizedKeysFile /etc/ssh/key.pub
KexAlgorithms curve25519-sha256
UsePAM yes
END
  echo "localhost $(</etc/ssh/key.pub)" >/etc/ssh/ssh_known_hosts
  printf '%s\n' "LD_LIBRARY_PATH=$LD_LIBRARY_PATH" "FAKE_NVML=$FAKE_NVML" >/etc/environment
  logind_kills no && systemctl start systemd-user-sessions ssh &&
    log_in ann 'cat /proc/self/cgroup' | grep session-
}

logind_kills() {
  printf '%s\n' '[Login]' "KillUserProcesses=$1" UserStopDelaySec=0 >/etc/systemd/logind.conf
  systemctl restart systemd-logind
}

log_in() { timeout 120 ssh -n -i /etc/ssh/key -o BatchMode=yes "$1@localhost" "${@:2}"; }
is_logged_out() { ! loginctl list-sessions --no-legend | grep -w ann; }
is_forgotten() { ! loginctl list-users --no-legend | grep -w ann; }
lingers() { test -e /var/lib/systemd/linger/ann; }
has_no_linger() { ! lingers; }

# Without this, the checks would pass under a logind that deletes nothing.
logout_deletes_shared_memory() {
  log_in ann 'touch /dev/shm/unused' && eventually test ! -e /dev/shm/unused
}

# outlives_logout NAME ROTA: the job has made its shared memory before its user logs out.
outlives_logout() {
  job[$1]=$(log_in ann "echo share >$1.ask && $2 submit -- /opt/test/probe.sh $1 &&
    until [ -e $1.answer ]; do sleep 0.3; done") && is_unharmed "$1"
}

# No event says that logind has decided to do nothing, so it gets several times what it needs.
is_unharmed() { sleep 6 && prints tensor ask "$1" shared; }

own() { ann /opt/test/rota "$@"; }
own_server() { tr -d " " </home/ann/.local/state/rota/guest/server.lock; }

stays_in_its_login() {
  outlives_logout kept /opt/test/rota && has_no_linger && tell kept 'exit 0' &&
    own wait "${job[kept]}" && own stop && eventually is_forgotten
}

# A desktop puts each terminal in a scope of the user's service manager.
leaves_a_desktop() {
  outlives_logout drawn 'systemd-run --user --scope --quiet /opt/test/rota' && is_logged_out &&
    tell drawn 'exit 0' && own wait "${job[drawn]}" && own stop && eventually is_forgotten
}

leaves_its_login() {
  logind_kills yes && outlives_logout moved /opt/test/rota && is_logged_out &&
    kill -0 "$(own_server)" && own doctor | grep '^ok *logout'
}

lingers_until_the_last_job() {
  own stop && is_unharmed moved && tell moved 'exit 0' && eventually has_no_linger &&
    eventually is_forgotten
}

other() { XDG_STATE_HOME=/home/ann/other "$@"; }

# The server that turned linger on stops first. Linger that went off and on again would be a new file.
shares_linger() {
  local made
  log_in ann '/opt/test/rota run -- true && XDG_STATE_HOME=~/other /opt/test/rota run -- true' &&
    made=$(stat -c %y /var/lib/systemd/linger/ann) && own stop && sleep 6 &&
    prints "$made" stat -c %y /var/lib/systemd/linger/ann && other own doctor | grep '^ok *logout'
  local status=$?
  other own stop && eventually has_no_linger && eventually is_forgotten && return "$status"
}

# The second server stays in its login, and so would need no keeper for itself.
clears_own_linger_after_a_crash() {
  log_in ann '/opt/test/rota run -- true' && systemctl kill --signal=KILL user@1000.service &&
    sleep 3 && lingers && logind_kills no && log_in ann '/opt/test/rota run -- true' && own stop &&
    eventually has_no_linger && eventually is_forgotten
}

is_not_aged() {
  local home=/var/tmp/rota-1000
  log_in ann "XDG_STATE_HOME=$home /opt/test/rota run -- true" && mkdir /var/tmp/idle && sleep 2 &&
    find $home -type f | sort >/tmp/before && echo 'd /var/tmp 1777 - - 1s' | systemd-tmpfiles --clean - &&
    [ ! -e /var/tmp/idle ] && find $home -type f | sort | diff /tmp/before -
  local status=$?
  XDG_STATE_HOME=$home own stop && eventually is_forgotten && return "$status"
}

check_personal() {
  check "a logout deletes the shared memory of a user without jobs" logout_deletes_shared_memory
  check "a personal server's job outlives a logout, with no linger" stays_in_its_login
  check "so does that of one started in a desktop's terminal" leaves_a_desktop
  check "with KillUserProcesses, the server and its job outlive it too" leaves_its_login
  check "its linger lasts until the server and its last job have ended" lingers_until_the_last_job
  check "two servers of one user keep linger until both have stopped" shares_linger
  check "linger that a crash left on goes with the next server" clears_own_linger_after_a_crash
  check "tmpfiles does not age a personal server's state away" is_not_aged
}

# The keeper looks every 2 seconds, and holds linger for 5 after a start.
keeps_linger() { sleep 10 && lingers && loginctl disable-linger ann; }
keeps_earlier_linger() { loginctl enable-linger ann && start one && ends_with one 0 && keeps_linger; }

keeps_later_linger() {
  start one && eventually lingers && loginctl enable-linger ann && ends_with one 0 && keeps_linger
}

is_unharmed_without_server() { systemctl stop rota && log_in ann true && is_unharmed "$1"; }
ends_without_server() { tell "$1" 'exit 0' && eventually has_no_linger && eventually is_forgotten; }

clears_linger_after_a_crash() {
  local scope
  systemctl start rota && eventually prints 2 card_count && start one --no-requeue && eventually lingers &&
    scope=$(scope_of one) && systemctl kill --signal=KILL "$scope" && sleep 3 && lingers &&
    systemctl restart rota && eventually has_no_linger && eventually prints 2 card_count
}

check_logout() {
  logind_kills yes
  check "a job keeps its shared memory when its user logs out" outlives_logout trainer rota
  check "and through a restart of the service" eval 'systemctl restart rota && is_unharmed trainer'
  check "and through a logout while the service is stopped" is_unharmed_without_server trainer
  check "linger ends with the last job, even then" ends_without_server trainer
  check "linger that a crash left on is turned off at the next start" clears_linger_after_a_crash
  check "linger that was on before a job stays on" keeps_earlier_linger
  check "so does linger that is turned on during one" keeps_later_linger
}

set_logins() {
  sed -i '/^\[cards\]/,$d' /etc/rota/rota.toml
  printf '%s\n' '[cards]' "logins = \"$1\"" >>/etc/rota/rota.toml
  rota config reload
}

login_opens() { prints "$2" log_in "$1" /opt/test/probe.sh --devices; }
denies_logins() { set_logins deny && eventually login_opens ann 'denied denied'; }
is_lifted() { login_opens ann 'open open' && prints '' ls /run/motd.d; }
allows_logins() { set_logins allow && eventually is_lifted; }

tells_the_user() {
  echo exit | timeout 60 ssh -tt -i /etc/ssh/key ann@localhost | grep 'rota shell.*rota top'
}

# As under sudo, root's process is in the user's login.
spares_root_in_a_login() {
  log_in ann 'cut -d: -f3 /proc/self/cgroup >login && until [ ! -e login ]; do sleep 0.3; done' &
  eventually test -s login &&
    prints 'open open' sh -c "echo 0 >/sys/fs/cgroup$(<login)/cgroup.procs && /opt/test/probe.sh --devices"
  local status=$?
  rm login
  wait $!
  return "$status"
}

jobs_keep_their_cards() {
  prints 'open open' log_in ann rota run --gpus 2 -- /opt/test/probe.sh --devices
}

ssh_into_a_job_has_its_cards() {
  start one --gpus 2 && prints 'open open' log_in ann \
    "rota ssh-config >ssh-config && ssh -F ssh-config rota-${job[one]} /opt/test/probe.sh --devices"
  local status=$?
  ends_with one 0 && return "$status"
}

doctor_says() { log_in ann rota doctor | tr -s ' \n' ' ' | grep "$1"; }

# Filters that had piled up would go on denying the card.
spares_a_display() {
  local connector=/sys/bus/pci/devices/0000:01:00.0/drm/card0/card0-DP-1 status
  mount -t tmpfs tmpfs /sys/bus/pci/devices && mkdir -p $connector && echo connected >$connector/status &&
    eventually login_opens ann 'open denied' && doctor_says 'display: NVIDIA GeForce RTX 4090 at 0000:01' &&
    echo disconnected >$connector/status && eventually login_opens ann 'denied denied'
  status=$?
  umount /sys/bus/pci/devices
  return "$status"
}

holds_through_restarts() {
  systemctl stop rota && login_opens ann 'denied denied' && systemctl start rota &&
    eventually prints 2 card_count && systemctl restart rota && systemctl daemon-reload &&
    eventually prints 2 card_count && login_opens ann 'denied denied'
}

# Nothing would stand in the way of a user's own filter if the denial were not attached as one of many.
lets_units_filter_too() {
  prints 'denied denied' systemd-run --quiet --pipe --slice=user.slice -p DevicePolicy=closed /opt/test/probe.sh --devices
}

removal_lifts_it() {
  denies_logins && rota install --remove && hash -r && is_lifted && ! systemctl is-active rota &&
    [ ! -e /usr/local/bin/rota ] && [ ! -e /etc/systemd/system/rota.service ]
}

check_denial() {
  check "by default, a login opens both cards" login_opens ann 'open open'
  check "with logins = \"deny\", it opens neither" denies_logins
  check "nor does a service of the user's" \
    prints 'denied denied' log_in ann systemd-run --user --quiet --pipe /opt/test/probe.sh --devices
  check "the login is told what to use" tells_the_user
  check "root's login opens both" login_opens root 'open open'
  check "so does root in a user's login" spares_root_in_a_login
  check "a job that is started from a login opens its cards" jobs_keep_their_cards
  check "so does ssh into a job" ssh_into_a_job_has_its_cards
  check "doctor says what is covered and what is not" doctor_says 'ok logins .*Not covered: Docker'
  check "doctor's report says why it lacks the cards" \
    eval 'log_in ann rota doctor --report | jq -e .system.is_denied_cards'
  check "systemd can still filter the devices of a unit in user.slice" lets_units_filter_too
  check "the denial holds through a stop, a restart and a reload" holds_through_restarts
  check "a card is spared while it drives a display" spares_a_display
  check "logins = \"allow\" lifts it" allows_logins
  check "rota install --remove lifts it" removal_lifts_it
  check "rota install brings it back" eval 'installs && eventually login_opens ann "denied denied" && allows_logins'
}
