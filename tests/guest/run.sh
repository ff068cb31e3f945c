#!/usr/bin/env bash
# Runs checks.sh in a QEMU guest that has a real systemd, logind and sshd, and every cgroup v2 controller.
#
# The guest is Debian's kernel and a few packages, unpacked into a RAM disk. It has no network and
# sees none of this machine's files. Nothing is installed here, and root is not needed.
#
# Needs Debian on x86-64, with its package lists fetched, and: qemu-system-x86 cpio gcc
# Without PACKAGE, the package's checks are left out. ROTA_V1_BIN names a binary of the first
# release, to upgrade from. ROTA_GUEST_PARTS chooses among the parts that checks.sh lists.
# ROTA_GUEST_TIMEOUT is the limit in seconds; ROTA_GUEST_LOG names a file to keep the console in.
set -euo pipefail

die() {
  echo "FAILED  $*" >&2
  exit 1
}

[ $# -le 2 ] && [ -x "${1-}" ] && [ -f "${2-$1}" ] || die "usage: $0 ROTA_BINARY [PACKAGE]"
rota=$(realpath "$1") package=${2-}
here=$(cd "$(dirname "$0")" && pwd)
limit=${ROTA_GUEST_TIMEOUT:-1500}
for tool in qemu-system-x86_64 cpio cc strip apt-get dpkg-deb; do
  command -v "$tool" >/dev/null || die "the guest test needs $tool"
done

packages=(systemd bash dash coreutils util-linux mount grep sed jq libgcc-s1 base-files
  dpkg diffutils libc-bin usr-is-merged init-system-helpers perl-base
  dbus dbus-user-session libpam-systemd libpam-modules openssh-server openssh-client findutils polkitd)
# The guest is of this machine's release, so that it can run what was built here.
key=$({ cat /etc/os-release; echo "${packages[*]}"; } | cksum | cut -d' ' -f1)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/rota-guest/$key

work=$(mktemp -d)
qemu=
trap '[ -z "$qemu" ] || kill "$qemu" 2>/dev/null || true; rm -rf "$work" "$cache.$$"' EXIT
trap 'exit 130' INT TERM
umask 022

pack() {
  (cd "$1" && find . -print0 | cpio --null --create --format=newc --owner=0:0 --quiet)
}

build_base() {
  local debs=$work/debs root=$work/base kernel deb folder
  mkdir -p "$debs/partial" "$work/kernel" "$cache.$$"
  kernel=$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends: linux-image/ { print $2; exit }') || true
  [ -n "$kernel" ] || die "apt knows no linux-image-cloud-amd64; run apt-get update"
  # With an empty list of installed packages, apt fetches every dependency.
  touch "$work/status"
  {
    apt-get install --download-only --yes --no-install-recommends -o Debug::NoLocking=1 \
      -o Dir::State::status="$work/status" -o Dir::State::extended_states="$work/states" \
      -o Dir::Cache="$debs" -o Dir::Cache::archives="$debs" "${packages[@]}" &&
      (cd "$work/kernel" && apt-get download "$kernel")
  } >"$work/apt.log" 2>&1 || {
    tail "$work/apt.log" >&2
    die "could not fetch the guest's packages; try apt-get update"
  }

  for folder in bin sbin lib lib64; do
    mkdir -p "$root/usr/$folder"
    ln -s "usr/$folder" "$root/$folder"
  done
  for deb in "$debs"/*.deb; do
    dpkg-deb --fsys-tarfile "$deb" | tar -x -C "$root" --keep-directory-symlink \
      --exclude='./usr/share/'{doc,info,locale,man} --exclude=gconv
  done
  pack "$root" >"$cache.$$/root.cpio"
  dpkg-deb --fsys-tarfile "$work"/kernel/*.deb | tar -xO --wildcards './boot/vmlinuz-*' >"$cache.$$/vmlinuz"
  mv -T "$cache.$$" "$cache" || [ -d "$cache" ]
}

build_overlay() {
  local root=$work/overlay
  mkdir -p "$root"/{etc/systemd/system,opt/test,usr/local/bin}
  strip -o "$root/opt/test/rota" "$rota"
  [ -z "$package" ] || cp "$package" "$root/opt/test/rota.deb"
  [ -z "${ROTA_V1_BIN-}" ] || strip -o "$root/opt/test/first-release" "$ROTA_V1_BIN"
  echo "${ROTA_GUEST_PARTS-}" >"$root/opt/test/parts"
  cc -shared -fPIC -o "$root/opt/test/libnvidia-ml.so.1" "$here/../fixtures/nvml.c"
  install -m 755 "$here"/{checks,host,logins,probe}.sh "$root/opt/test"
  install -m 644 "$here/checks.service" "$root/etc/systemd/system"
  printf '%s\n' root:x:0:0::/root:/bin/bash ann:x:1000:1000::/home/ann:/bin/bash \
    {messagebus:x:100,polkitd:x:101,sshd:x:102}:100::/:/bin/false >"$root/etc/passwd"
  printf '%s\n' root:x:0: ann:x:1000: messagebus:x:100: >"$root/etc/group"
  echo guest >"$root/etc/hostname"
  echo '127.0.0.1 localhost guest' >"$root/etc/hosts"
  # An empty id, unlike none, skips the questions of a first boot.
  touch "$root/etc/machine-id"
  pack "$root"
}

# /dev/kvm can exist and yet not work, as in many virtual machines. An emulated CPU has two threads to
# a core only as Intel's.
accelerator=(-accel tcg -cpu "qemu64,vendor=GenuineIntel")
if [ -w /dev/kvm ] && grep -qwE 'vmx|svm' /proc/cpuinfo; then
  accelerator=(-accel kvm -accel tcg -cpu "max,topoext=on")
fi

if [ ! -d "$cache" ]; then
  echo "Fetching the guest's packages, once, into $cache"
  build_base
fi
{ cat "$cache/root.cpio"; build_overlay; } >"$work/initrd"

console=${ROTA_GUEST_LOG:-$work/console}
touch "$work/results"
timeout --foreground --kill-after=5 "$limit" qemu-system-x86_64 "${accelerator[@]}" \
  -smp 4,cores=2,threads=2 -m 2048 -nodefaults -nic none -display none -no-reboot \
  -kernel "$cache/vmlinuz" -initrd "$work/initrd" \
  -append 'console=ttyS0 panic=-1 loglevel=4 systemd.show_status=error rdinit=/lib/systemd/systemd systemd.unit=checks.service' \
  -serial "file:$console" -serial "file:$work/results" </dev/null &
qemu=$!
tail --pid="$qemu" -n +1 -f "$work/results" &
status=0
wait "$qemu" || status=$?
qemu=
wait

# Only the last line of checks.sh counts: a guest that dies early has no failed check to show.
if [ "$status" != 0 ] || ! grep -q '^All [0-9]* checks passed' "$work/results"; then
  echo "The end of the guest's console:" >&2
  tail -n 60 "$console" >&2
  [ "$status" != 124 ] || die "the guest did not finish in $limit seconds"
  die "the guest test"
fi
