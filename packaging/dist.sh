#!/usr/bin/env bash
# Packs a built binary and the site in it: a tarball, a wheel, a Debian package and the playground.
#
# Needs: dpkg-deb readelf strip python3 cargo, and web/dist and web/node_modules from `make site`.
set -euo pipefail
umask 022

die() {
  echo "$0: $*" >&2
  exit 1
}

[ $# = 2 ] && [ -x "$1" ] || die "usage: $0 ROTA_BINARY FOLDER"
built=$(realpath "$1") out=$(realpath -m "$2")
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH LC_ALL=C

usr=$work/deb/usr
rota=$usr/bin/rota doc=$usr/share/doc/rota
mkdir -p "$usr/bin" "$doc" "$work/out"
strip -o "$rota" "$built"
chmod 755 "$rota"

# The name of an asset holds a hash of its content, so a stale site fails here as a missing one does.
[ -f web/dist/index.html ] || die "the site is not built; run \`make site\`"
for asset in web/dist/assets/*; do
  grep -qF "${asset#web/dist/}" "$rota" || die "$built lacks $asset; build it again"
done

version=$("$rota" --version | cut -d' ' -f2)
glibc=$(readelf --version-info "$rota" | grep -oP 'Name: GLIBC_\K[0-9.]+' | sort -V | tail -1)
depends="libc6 (>= $glibc)"
for library in $(readelf --dynamic "$rota" | grep -oP 'Shared library: \[\K[^]]+'); do
  case $library in
    libc.so.* | libm.so.* | libdl.so.* | libpthread.so.* | librt.so.* | libutil.so.* | ld-linux*) ;;
    libgcc_s.so.1) depends+=", libgcc-s1" ;;
    *) die "the binary needs $library, and no package is known for that" ;;
  esac
done

"$rota" man "$usr/share/man/man1"
gzip -9n "$usr"/share/man/man1/*
for pair in bash:bash-completion/completions/rota zsh:zsh/site-functions/_rota fish:fish/vendor_completions.d/rota.fish; do
  "$rota" completions "${pair%%:*}" | install -Dm644 /dev/stdin "$usr/share/${pair#*:}"
done
cp -r README.md CHANGELOG.md LICENSE-* docs "$doc"
{ git ls-files examples 2>/dev/null || find examples -type f; } | xargs cp --parents -t "$doc"
packaging/notices.py >"$doc/THIRD-PARTY"
cp cli/src/commands/install/rota.service "$doc"
cp -r web/dist "$work/out/playground"
cp LICENSE-* "$doc/THIRD-PARTY" "$work/out/playground"
chmod -R u=rwX,go=rX "$work"/*

# It unpacks into a prefix. With no entries for folders, it leaves their modes and links alone.
(cd "$usr" && find bin share -type f | sort | tar --create --gzip --files-from - \
  --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" \
  --transform "s,^,rota-$version/," --file "$work/out/rota-$version-$(uname -m)-glibc$glibc.tar.gz")

# The manylinux tags allow each library that the loop above lets through.
packaging/wheel.py "$usr" "$version" "manylinux_$(cut -d. -f1,2 <<<"$glibc" | tr . _)_$(uname -m)" "$work/out"

mkdir -p "$usr/lib/systemd/system" "$work/deb/DEBIAN"
mv "$doc/rota.service" "$usr/lib/systemd/system"
mv "$usr/share/zsh/site-functions" "$usr/share/zsh/vendor-completions"
cat LICENSE-MIT - >"$doc/copyright" <<END

Or, at your choice, /usr/share/common-licenses/Apache-2.0.
THIRD-PARTY, beside this file, has the licences of what is built in.
END
install -m755 packaging/debian/* "$work/deb/DEBIAN"
(cd "$work/deb" && find usr -type f | sort | xargs md5sum >DEBIAN/md5sums)
cat >"$work/deb/DEBIAN/control" <<END
Package: rota
Version: $version
Architecture: $(dpkg --print-architecture)
Maintainer: The Rota authors
Installed-Size: $(du -sk --apparent-size "$usr" | cut -f1)
Depends: $depends
Section: admin
Priority: optional
Description: share a lab's GPU workstations fairly
 A job scheduler for one machine or a few, with Slurm's commands, a simulator
 and a playground that teaches scheduling. Nothing is started until the first
 job, or until "sudo rota install" sets the machine up for all its users.
END
dpkg-deb --root-owner-group -Zxz --build "$work/deb" "$work/out" >/dev/null
(cd "$work/out" && sha256sum rota* >SHA256SUMS)

mkdir -p "$out"
rm -rf "$out"/{playground,rota-*.tar.gz,rota-*.whl,rota_*.deb}
mv "$work"/out/* "$out"
ls -d "$out"/*
echo "The binary needs glibc $glibc or later."
