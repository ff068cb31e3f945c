#!/usr/bin/env bash
# boot.sh NAME FOLDER COMMAND...: runs the command as the first process of a throwaway machine.
#
# The machine is this one without Rota, under overlays: what is done to /etc, /usr and /var goes
# when the command ends, and so does every process. It has the users ann, bo, cora, gus and pat, with
# homes in FOLDER, and a stand-in for systemctl. Needs root; give it a network namespace yourself.
set -euo pipefail
if [ $$ != 1 ]; then
  exec unshare --mount --uts --pid --fork --kill-child --mount-proc "$0" "$@"
fi
name=$1 homes=$2
shift 2

mount -t tmpfs -o mode=755 tmpfs /run
for top in etc usr var; do
  mkdir -p /run/layers/$top/{upper,work}
  mount -t overlay -o "lowerdir=/$top,upperdir=/run/layers/$top/upper,workdir=/run/layers/$top/work" overlay /$top
done
# A server here finds no cgroups, and so leaves the real machine's alone.
[ ! -d /sys/fs/cgroup ] || mount -t tmpfs -o ro tmpfs /sys/fs/cgroup
echo "$name" >/proc/sys/kernel/hostname
rm -rf /etc/rota /var/lib/rota /usr/{,local/}bin/rota /{etc,usr/lib}/systemd/system/rota.service*
# Container images tell dpkg to leave out documents, and to start no services.
rm -f /etc/dpkg/dpkg.cfg.d/* /usr/sbin/policy-rc.d

mkdir -p /run/systemd/system
install -m755 "$(dirname "$0")/systemctl.sh" /usr/bin/systemctl
uid=61000
for user in ann bo cora gus pat; do
  uid=$((uid + 1))
  sed -i "/^$user:/d" /etc/passwd /etc/group
  echo "$user:x:$uid:$uid::$homes/$user:/bin/bash" >>/etc/passwd
  echo "$user:x:$uid:" >>/etc/group
  install -d -o $uid -g $uid "$homes/$user"
done
# Not exec: someone must reap the orphans.
"$@"
exit
