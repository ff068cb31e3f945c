#!/usr/bin/env python3
"""Packs a prefix as a wheel: wheel.py PREFIX VERSION PLATFORM FOLDER

The prefix has bin/rota and share/, which an installer puts in the environment's own. Maturin writes
the same layout, but only from a build of its own, and the wheel must hold the very binary that the
other packages have.
"""

import base64
import hashlib
import os
import stat
import sys
import time
import zipfile
from pathlib import Path


def contents(prefix: Path, name: str, version: str, tag: str) -> dict[str, bytes]:
    doc = prefix / "share/doc/rota"
    files = {f"{name}.data/scripts/rota": (prefix / "bin/rota").read_bytes()}
    for path in sorted((prefix / "share").rglob("*")):
        if path.is_file():
            files[f"{name}.data/data/{path.relative_to(prefix)}"] = path.read_bytes()
    files[f"{name}.dist-info/METADATA"] = (
        "Metadata-Version: 2.1\n"
        "Name: rota\n"
        f"Version: {version}\n"
        "Summary: Share a lab's GPU workstations fairly\n"
        "License: MIT OR Apache-2.0\n"
        "Description-Content-Type: text/markdown\n\n"
    ).encode() + (doc / "README.md").read_bytes()
    files[f"{name}.dist-info/WHEEL"] = (
        f"Wheel-Version: 1.0\nGenerator: rota\nRoot-Is-Purelib: false\nTag: {tag}\n"
    ).encode()
    return files


def record_line(path: str, data: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=")
    return f"{path},sha256={digest.decode()},{len(data)}\n"


def main() -> None:
    if len(sys.argv) != 5:
        sys.exit(__doc__)
    prefix, version, platform, folder = sys.argv[1:]
    name, tag = f"rota-{version}", f"py3-none-{platform}"
    files = contents(Path(prefix), name, version, tag)
    record = f"{name}.dist-info/RECORD"
    lines = [record_line(path, data) for path, data in files.items()]
    files[record] = "".join([*lines, f"{record},,\n"]).encode()

    date = time.gmtime(float(os.environ.get("SOURCE_DATE_EPOCH", time.time())))[:6]
    with zipfile.ZipFile(Path(folder, f"{name}-{tag}.whl"), "w") as wheel:
        for path, data in files.items():
            # A zip file has no dates before 1980.
            entry = zipfile.ZipInfo(path, max(date, (1980, 1, 1, 0, 0, 0)))
            mode = 0o755 if ".data/scripts/" in path else 0o644
            entry.external_attr = (stat.S_IFREG | mode) << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    main()
