#!/usr/bin/env bash
# Stands in for systemctl in boot.sh's machine, for rota.service alone. It reads the unit that
# systemd would, and follows its ExecStart and KillMode. tests/guest has the real systemd.
set -euo pipefail
while [[ $1 == -* ]]; do shift; done
unit=/etc/systemd/system/rota.service
[ -e $unit ] || unit=/usr/lib/systemd/system/rota.service
wanted=/etc/systemd/system/multi-user.target.wants/rota.service

main_pid() { cat /run/rota.pid 2>/dev/null; }
is_active() { kill -0 "$(main_pid)" 2>/dev/null; }

stop() {
  is_active || return 0
  grep -qx KillMode=process $unit || { echo "systemd would kill the jobs" >&2 && exit 1; }
  kill "$(main_pid)"
  while is_active; do sleep 0.02; done
}

start() {
  read -ra line < <(sed -n 's/^ExecStart=//p' $unit)
  (cd / && exec setsid "${line[@]}") </dev/null >>/run/rota.log 2>&1 &
  echo $! >/run/rota.pid
  until [ -S /var/lib/rota/rota.sock ]; do
    is_active || { cat /run/rota.log >&2 && exit 1; }
    sleep 0.02
  done
}

case $1 in
  daemon-reload) ;;
  reenable) mkdir -p "${wanted%/*}" && ln -sf $unit $wanted ;;
  disable) rm -f $wanted ;;
  is-enabled) [ -e $wanted ] && echo enabled ;;
  is-active) is_active ;;
  stop) stop ;;
  restart) stop; start ;;
  *) echo "the stand-in for systemctl cannot $*" >&2 && exit 1 ;;
esac
