#!/usr/bin/env python3
"""Gives the commands in cases/ to Rota, and compares with what Slurm 22.05 answered.

  differential.py ROTA [FILTER]                 against answers/ and differences.txt
  differential.py --live ROTA [FILTER]          also checks answers/ against a real Slurm
  differential.py --record [FILTER]             rewrites answers/ from a real Slurm
  differential.py --accept KEY,KEY ROTA FILTER  lists Rota's answers in differences.txt

FILTER is a regular expression, searched for in FILE/CASE. A key names a row or an anchor of
docs/slurm.md. A real Slurm needs root and ../shared/slurm/slurm-up.sh.
The cases of a file named policy* run with a job_submit.lua in force, which they write.
"""

import argparse
import difflib
import re
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path

import clusters
from clusters import HERE, Cluster
from transcript import Case, prompt, read, same, write

DIFFERENCES = HERE / "differences.txt"
DOCS = HERE.parents[1] / "docs/slurm.md"
FIRST_PORT = 16917

Files = dict[str, list[Case]]


def ask(
    files: Files, start: Callable[[int, bool], AbstractContextManager[Cluster]]
) -> dict[str, Case]:
    """Each file has a cluster of its own, on which its cases run in turn."""

    def one(number: int, file: str) -> list[Case]:
        with start(number, file.startswith("policy")) as cluster:
            return [cluster.answer(case) for case in files[file]]

    with ThreadPoolExecutor(len(files)) as pool:
        answered = pool.map(one, range(len(files)), files)
        return {case.name: case for cases in answered for case in cases}


def ask_slurm(files: Files) -> dict[str, Case]:
    return ask(files, lambda n, policy: clusters.slurm(FIRST_PORT + 3 * n, policy))


def diff(expected: dict[str, list[str]], got: Case) -> list[str]:
    lines = []
    for command, answer in got.answers.items():
        if command not in expected:
            lines += [*prompt(command), "has no recorded answer"]
        elif not same(expected[command], answer):
            changes = difflib.unified_diff(expected[command], answer, n=1, lineterm="")
            lines += prompt(command)
            lines += [line for line in list(changes)[2:] if not line.startswith("@@")]
    return lines


def faults(slurm: Case, known: Case | None, got: Case) -> list[str]:
    if known is None:
        return diff(slurm.answers, got)
    lines = diff(slurm.answers | known.answers, got)
    for command in known.answers:
        if command not in got.answers:
            lines += [*prompt(command), "is in differences.txt, but not in the case"]
        elif same(slurm.answers.get(command, []), got.answers[command]):
            lines += [*prompt(command), "no longer differs from Slurm"]
    return lines


def list_faults(known: dict[str, Case], names: list[str]) -> list[str]:
    docs = DOCS.read_text(encoding="utf-8") if DOCS.exists() else ""
    documented = {
        *re.findall(r'<a (?:id|name)="([\w-]+)"', docs),
        *re.findall(r"^\| *`?([\w-]+)`? *\|", docs, flags=re.MULTILINE),
    }
    keys = {key for case in known.values() for key in case.keys}
    return [
        *(f"`{key}` is not in docs/slurm.md" for key in sorted(keys - documented)),
        *(f"{name} names no key" for name in known if not known[name].keys),
        *(f"{name} is not a case" for name in known if name not in names),
    ]


def report(title: str, lines: list[str]) -> bool:
    if lines:
        print(f"FAILED {title}", *lines, sep="\n    ")
    return bool(lines)


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--record", action="store_true")
    mode.add_argument("--live", action="store_true")
    mode.add_argument("--accept")
    if "--record" not in sys.argv:
        parser.add_argument("rota", type=Path)
    parser.add_argument("filter", nargs="?", default="")
    args = parser.parse_args()
    if args.accept and not args.filter:
        parser.error("--accept needs a filter")

    every = {path.stem: read(path) for path in sorted(HERE.glob("cases/*.txt"))}
    names = [name for cases in every.values() for name in cases]
    if len(set(names)) < len(names):
        sys.exit("two files have a case of the same name")
    files: Files = {}
    stored: dict[str, Case] = {}
    for file, cases in every.items():
        stored |= read(HERE / f"answers/{file}.txt")
        for name, case in cases.items():
            if re.search(args.filter, f"{file}/{name}"):
                files.setdefault(file, []).append(case)
    if not files:
        sys.exit("no case matches")

    if args.record:
        stored |= ask_slurm(files)
        for file in files:
            heading = "Slurm 22.05's answers, written by differential.py --record."
            recorded = [stored[name] for name in every[file] if name in stored]
            write(HERE / f"answers/{file}.txt", heading, recorded)
        return 0

    failed = 0
    if args.live:
        for name, fresh in ask_slurm(files).items():
            lines = diff(stored.get(name, Case(name)).answers, fresh)
            failed += report(f"{name} (- recorded, + Slurm now)", lines)
            stored[name] = fresh

    known = read(DIFFERENCES)
    answers = ask(files, lambda _, policy: clusters.rota(args.rota.resolve(), policy))
    if args.accept:
        for name, got in answers.items():
            slurm = stored[name].answers
            unlike = {c: a for c, a in got.answers.items() if not same(slurm[c], a)}
            known[name] = Case(name, args.accept.split(","), unlike)
        heading = (
            "What Rota answers instead, on purpose. docs/slurm.md explains each key."
        )
        listed = [
            known[name] for name in names if name in known and known[name].answers
        ]
        write(DIFFERENCES, heading, listed)
        return 0

    for name, got in answers.items():
        lines = faults(stored.get(name, Case(name)), known.get(name), got)
        failed += report(f"{name} (- expected, + Rota)", lines)
    failed += report("differences.txt", list_faults(known, names))
    commands = sum(len(case.answers) for case in answers.values())
    print(
        f"{len(answers)} cases of {commands} commands, "
        f"{len(answers.keys() & known)} with known differences: {failed} failed"
    )
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
