#!/usr/bin/env bash
# Installs what `make dist` wrote, with the manual's own commands, on throwaway machines.
#
# Needs root on Debian or Ubuntu, and: curl man ip python3 (with venv) uv; zsh and fish to load their completions.
set -Eeuo pipefail
trap 'echo "FAILED  line $LINENO: $BASH_COMMAND" >&2' ERR
checkout=$(cd "$(dirname "$0")/.." && pwd)

skip() {
  echo "SKIPPED $*"
  [ -z "${CI-}" ]
}

sudo() { "$@"; }
as() { HOME=$work/$1 setpriv --reuid "$1" --regid "$1" --init-groups env -C "$work/$1" "${@:2}"; }
says() { grep -F -- "$1" >/dev/null; }
server() { cat /run/rota.pid; }

# The manual's one command that matches, and that begins with the second argument if there is one.
typed() {
  local line
  line=$(grep -hE "^(${2:-sudo|mkdir}) .*$1" "$checkout"/{README.md,docs/install.md} | sed 's/ *#.*//' | sort -u)
  [ "$(wc -l <<<"$line")" = 1 ]
  echo "$line"
}

install_package() { eval "$(typed 'apt install')" >"$work/said" 2>&1 || { cat "$work/said" && false; }; }

eventually() {
  for _ in {1..600}; do
    if "$@"; then return; fi
    sleep 0.1
  done
  "$@"
}

serves_the_site() {
  local file
  (cd dist/playground && find . -name '*.html' -o -path './assets/*') >files
  [ "$(grep -c '\.wasm$' files)" -gt 0 ]
  while read -r file; do
    curl -fsS --noproxy '*' --compressed "$1${file#./}" | cmp - "dist/playground/$file"
  done <files
}

works() {
  as ann "$1" run -- id -un | says ann
  rm -f address
  as ann "$1" play >address 2>/dev/null &
  eventually test -s address
  serves_the_site "$(cat address)"
}

has_its_manual() {
  local share=$1/share command
  for command in $("$1/bin/rota" --help | sed -n '/^Options/q; s/^  \([a-z]\+\) .*/\1/p' | grep -vx help); do
    man -M "$share/man" -w "rota-$command" >/dev/null
  done
  for command in "$share"/man/man1/rota*.1.gz; do
    [ -z "$(man --warnings -l "$command" 2>&1 >/dev/null)" ]
  done
  MANWIDTH=200 man -M "$share/man" rota-config-import-slurm | says SLURM_CONF
  MANWIDTH=200 man -M "$share/man" rota-run | says --vram
  (cd "$share/doc/rota" && ls README.md LICENSE-MIT LICENSE-APACHE docs/install.md examples/sweep/sweep.sh >/dev/null)
  says 'sled 0.' <"$share/doc/rota/THIRD-PARTY"

  # shellcheck disable=SC2016
  bash -c '. "$0"; COMP_WORDS=(rota run --vr) COMP_CWORD=2; _rota rota --vr run; echo "${COMPREPLY[*]}"' \
    "$share/bash-completion/completions/rota" | says --vram
  if command -v zsh >/dev/null; then
    # shellcheck disable=SC2016
    zsh -fc 'fpath=($1 $fpath); autoload compinit; compinit -u -D; autoload +X $_comps[rota]; functions _rota' \
      zsh "$share"/zsh/*/ | says --vram
  else
    skip "zsh's completions: they need zsh"
  fi
  if command -v fish >/dev/null; then
    XDG_CONFIG_HOME=$work XDG_DATA_HOME=$work XDG_CACHE_HOME=$work fish --no-config -c \
      "source $share/fish/vendor_completions.d/rota.fish; complete -C 'rota run --vr'" | says --vram
  else
    skip "fish's completions: they need fish"
  fi
}

start_a_long_job() {
  job=$(as ann rota submit -- sh -c 'echo $$ >pid; until [ -e go ]; do sleep 0.05; done')
  eventually test -s ann/pid
}

the_job_ran_once_to_its_end() {
  kill -0 "$(cat ann/pid)"
  touch ann/go
  rota wait "$job"
  rota show "$job" --json | python3 -c 'import json, sys; assert len(json.load(sys.stdin)["runs"]) == 1'
}

the_package_works_with_no_setting_up() {
  install_package
  says 'sudo rota install' <said
  [ ! -e /run/rota.pid ]
  [ ! -e /etc/rota ]
  works rota
  has_its_manual /usr
}

the_package_is_upgraded_removed_and_purged_under_a_running_job() {
  install_package
  rota install 2>/dev/null
  [ ! -e /usr/local/bin/rota ]
  [ ! -e /etc/systemd/system/rota.service ]
  echo '# ours' >>/etc/rota/rota.toml
  start_a_long_job

  local old
  old=$(server)
  dpkg-deb --raw-extract rota_*.deb next
  sed -i 's/^Version: .*/&+next/' next/DEBIAN/control
  dpkg-deb -Znone --build next next.deb >/dev/null
  dpkg --install next.deb >/dev/null
  [ "$(server)" != "$old" ]
  [ "/proc/$(server)/exe" -ef /usr/bin/rota ]
  rota queue --json | says '"running"'

  cp /usr/bin/rota other
  { ./other install 2>&1 || true; } | says "package is installed"
  [ -z "$(dpkg --verify rota)" ]

  dpkg --remove rota >/dev/null
  ! systemctl is-active rota || false
  [ -z "$(find /usr/bin /usr/lib/systemd /etc/systemd -name 'rota' -o -name rota.service)" ]
  find /etc/rota /var/lib/rota -type f -exec sha256sum {} + >kept
  dpkg --purge rota >/dev/null
  sha256sum --quiet --check kept

  install_package
  rota install 2>/dev/null
  says '# ours' </etc/rota/rota.toml
  the_job_ran_once_to_its_end
}

the_tarball_works_without_root() {
  cp rota-*.tar.gz ann
  as ann bash -ec "$(typed 'tar .*~/.local')"
  works "$work/ann/.local/bin/rota"
  has_its_manual "$work/ann/.local"
}

# Ann's command, in her virtual environment.
activated() { as ann bash -ec ". venv/bin/activate; $1"; }

install_wheel() {
  cp rota-*.whl ann
  as ann python3 -m venv venv
  activated "$(typed 'install ./rota-' pip) --quiet --disable-pip-version-check"
}

the_wheel_works_in_a_virtual_environment() {
  install_wheel
  works "$work/ann/venv/bin/rota"
  has_its_manual "$work/ann/venv"
}

the_wheel_works_as_a_tool_of_uv() {
  command -v uv >/dev/null || { skip "uv's install: it needs uv" && return; }
  # Ann may be unable to read the folder that has it.
  install -D "$(command -v uv)" ann/tools/uv
  cp rota-*.whl ann
  as ann bash -ec "tools/$(typed 'tool install' uv) --quiet"
  works "$work/ann/.local/bin/rota"
}

a_server_outlives_the_virtual_environment_that_it_came_from() {
  install_wheel
  activated 'rota slurm link bin; rota submit -- sh -c "until [ -e go ]; do sleep 0.05; done"' &>/dev/null
  activated 'pip install --quiet --disable-pip-version-check --force-reinstall ./rota-*.whl'
  as ann bin/squeue -h | says ann
  cp ann/venv/bin/rota other
  rm -r ann/venv
  as ann "$work/other" run -- id -un | says ann
  touch ann/go
  as ann "$work/other" wait 1
}

the_system_server_keeps_nothing_of_a_virtual_environment() {
  install_wheel
  ann/venv/bin/rota install 2>/dev/null
  rm -r ann/venv
  systemctl restart rota
  [ "$(stat -c %U "$(readlink "/proc/$(server)/exe")")" = root ]
  as bo rota run -- id -un | says bo
}

the_package_takes_over_from_the_tarball_only_when_told() {
  eval "$(typed 'tar .*/usr/local')"
  rota install 2>/dev/null
  rota slurm link /usr/local/bin 2>/dev/null
  start_a_long_job

  local old
  old=$(server)
  install_package
  says 'sudo /usr/bin/rota install' <said
  dpkg --purge rota >/dev/null
  [ "$(server)" = "$old" ]
  systemctl is-active rota
  systemctl is-enabled rota >/dev/null

  install_package
  /usr/bin/rota install 2>/dev/null
  [ "/proc/$(server)/exe" -ef /usr/bin/rota ]
  [ /usr/local/bin/squeue -ef /usr/bin/rota ]
  [ ! -e /etc/systemd/system/rota.service ]
  squeue -h | says ann
  the_job_ran_once_to_its_end
}

the_playground_needs_only_a_static_host() {
  python3 -m http.server --bind 127.0.0.1 8000 &>/dev/null &
  eventually curl -fs --noproxy '*' -o /dev/null http://127.0.0.1:8000/
  serves_the_site http://127.0.0.1:8000/dist/playground/
  ! grep -E '(src|href)="(/|http)' dist/playground/index.html || false
}

the_oldest_glibc_is_as_stated() {
  (cd dist && sha256sum --quiet --check SHA256SUMS)
  local glibc
  dpkg-deb --extract rota_*.deb unpacked
  glibc=$(objdump -T unpacked/usr/bin/rota | grep -oP 'GLIBC_\K[0-9.]+' | sort -V | tail -1)
  dpkg-deb --field rota_*.deb Depends | says "libc6 (>= $glibc)"
  tar -xOf rota-*-glibc"$glibc".tar.gz --wildcards '*/bin/rota' | cmp - unpacked/usr/bin/rota
  python3 -m zipfile --extract rota-*-py3-none-manylinux_"${glibc/./_}_$(uname -m)".whl wheel
  cmp wheel/*.data/scripts/rota unpacked/usr/bin/rota
  # The manual gives the figure for one system that builds it.
  if grep -q 'Debian GNU/Linux 12' /etc/os-release; then
    says "glibc $glibc" <"$checkout/docs/install.md"
    says "glibc $glibc" <"$checkout/README.md"
  fi
}

if [ "${1-}" = --inside ]; then
  [ $PPID = 1 ] && [ -d /run/layers ] || exit 2
  work=$2
  cd "$work"
  ip link set lo up
  "$3"
  exit
fi

[ $# = 1 ] && [ -d "$1" ] || { echo "usage: $0 DIST_FOLDER" >&2 && exit 2; }
[ "$(id -u)" = 0 ] || { skip "the release's test: it needs root" && exit; }
all=$(mktemp -d)
trap 'rm -rf "$all"' EXIT
chmod 755 "$all"
for story in the_oldest_glibc_is_as_stated the_package_works_with_no_setting_up \
  the_package_is_upgraded_removed_and_purged_under_a_running_job the_tarball_works_without_root \
  the_wheel_works_in_a_virtual_environment the_wheel_works_as_a_tool_of_uv \
  a_server_outlives_the_virtual_environment_that_it_came_from the_system_server_keeps_nothing_of_a_virtual_environment \
  the_package_takes_over_from_the_tarball_only_when_told the_playground_needs_only_a_static_host; do
  work=$(mktemp -d -p "$all")
  chmod 755 "$work"
  cp -r "$1" "$work/dist"
  cp "$1"/rota* "$work"
  env -i PATH="/usr/local/bin:/usr/sbin:/usr/bin:$PATH" LC_ALL=C.UTF-8 CI="${CI-}" \
    unshare --net "$checkout/tests/machine/boot.sh" ws1 "$work" "$checkout/tests/dist.sh" --inside "$work" $story </dev/null
  echo "ok      ${story//_/ }"
done
