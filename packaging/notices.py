#!/usr/bin/env python3
"""Prints the licences of the crates and npm packages that are built into the binary and its site."""

import json
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SHIPPED = ["--package=rota-cli", "--package=rota-web", "--package=rota-web-lua"]
NAMES = ("licen", "copying", "copyright", "notice", "unlicense")


def cargo(*arguments: str) -> str:
    return subprocess.check_output(
        ["cargo", *arguments, "--locked"], cwd=ROOT, text=True
    )


def crates() -> Iterator[tuple[str, Path]]:
    targets = ["--target=host-tuple", "--target=wasm32-unknown-unknown"]
    tree = cargo(
        "tree", *SHIPPED, *targets, "--edges=normal,no-proc-macro", "--prefix=none"
    )
    used = {tuple(line.split()[:2]) for line in tree.splitlines()}
    for crate in json.loads(cargo("metadata", "--format-version=1"))["packages"]:
        name, version = crate["name"], crate["version"]
        if crate["source"] and (name, f"v{version}") in used:
            yield (
                f"{name} {version} ({crate['license']})",
                Path(crate["manifest_path"]).parent,
            )


def modules() -> Iterator[tuple[str, Path]]:
    lock = json.loads((ROOT / "web/package-lock.json").read_text())
    for path, module in lock["packages"].items():
        if path and not module.get("dev"):
            name = path.rpartition("node_modules/")[2]
            yield (
                f"{name} {module['version']} ({module['license']})",
                ROOT / "web" / path,
            )


def main() -> None:
    users: dict[bytes, list[str]] = defaultdict(list)
    for package, folder in [*crates(), *modules()]:
        files = [
            path for path in folder.iterdir() if path.name.lower().startswith(NAMES)
        ]
        texts = [path.read_bytes().strip() for path in sorted(files) if path.is_file()]
        for text in texts or [
            b"These name their licences, and come with no text of them."
        ]:
            users[text].append(package)
    for text, packages in users.items():
        heading = "\n".join(["=" * 72, *packages, "-" * 72, ""])
        sys.stdout.buffer.write(heading.encode() + text + b"\n\n")


if __name__ == "__main__":
    main()
