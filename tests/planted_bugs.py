#!/usr/bin/env python3
"""Shows that the simulation catches bugs. They are planted in a copy of the sources, each behind
its name in ROTA_PLANTED, so that one build serves all."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TEST = "server::simulation::tests::faults_lose_nothing_and_all_work_ends"
SEEDS = 1000
COMMIT = "shared.store.commit(&changes)?;"

# The file in cli/src/server, a piece of it, and what takes its place. @ is the piece itself.
BUGS = {
    "answer before the commit": (
        "engine/mod.rs",
        COMMIT,
        "if BUG { for (to, reply) in shared.outbox.replies.drain(..) { drop(to.send(reply)) } } @",
    ),
    "launch before the commit": (
        "engine/mod.rs",
        COMMIT,
        """if BUG && shared.outbox.orders.is_empty() {
            for effect in shared.change_without_pass(|state, _| state.take_effects()) {
                self.launches.carry_out(shared, &self.links, effect)
            }
        } @""",
    ),
    "ignore a submission's key": (
        "intake/mod.rs",
        "cx.shared.store.submitted(&user, key)?",
        "@ && !BUG",
    ),
    "launch again after a reboot": (
        "links/reconcile.rs",
        "known.next() != present.next()",
        "@ && !BUG",
    ),
    "forget a run before its end is committed": (
        "links/mod.rs",
        "if link.left_to_finish.remove(&run).is_some() {",
        "if BUG { let _ = link.orders.send(Order::Forget(run)); } @",
    ),
    "give out the cards of a stray run": (
        "links/reconcile.rs",
        "self.unknown_runs.insert(run);",
        "if !BUG { @ }",
    ),
    "not repeat orders to a node that is back": (
        "engine/mod.rs",
        "in outbox.reassigned",
        "@.into_iter().filter(|_| !BUG)",
    ),
}


def plant(tree: Path) -> None:
    for name, (file, piece, bug) in BUGS.items():
        path = tree / "cli/src/server" / file
        text = path.read_text()
        if text.count(piece) != 1:
            sys.exit(f"cannot plant '{name}': {file} must have `{piece}` once")
        switch = f'std::env::var("ROTA_PLANTED").is_ok_and(|bug| bug == "{name}")'
        path.write_text(
            text.replace(piece, bug.replace("@", piece).replace("BUG", switch))
        )


def failing_seeds(command: list[str], bug: str) -> list[int]:
    variables = {**os.environ, "ROTA_PLANTED": bug, "ROTA_SEEDS": f"0..{SEEDS}"}
    done = subprocess.run(
        [*command, TEST], env=variables, capture_output=True, text=True, check=False
    )
    if "running 1 test" not in done.stdout:
        sys.exit(done.stderr)
    return [
        int(seed)
        for seed in re.findall(r"^seed (\d+) fails", done.stdout, re.MULTILINE)
    ]


def hunt(command: list[str]) -> None:
    if failing_seeds(command, ""):
        sys.exit("the simulation fails without a planted bug")
    for bug in BUGS:
        seeds = failing_seeds(command, bug)
        if not seeds:
            sys.exit(f"{bug}: not caught in {SEEDS} seeds")
        print(f"{bug}: caught after {seeds[0] + 1} seeds")


def main() -> None:
    tree = ROOT / "target/planted"
    for name in ["cli", "core", "tests", "web"]:
        shutil.rmtree(tree / name, ignore_errors=True)
        shutil.copytree(
            ROOT / name,
            tree / name,
            ignore=shutil.ignore_patterns("node_modules", "target"),
        )
    for name in ["Cargo.toml", "Cargo.lock"]:
        shutil.copy2(ROOT / name, tree)
    plant(tree)
    os.chdir(tree)
    hunt(["cargo", "test", "--locked", "--target-dir", "target", "--bin", "rota", "--"])


if __name__ == "__main__":
    main()
