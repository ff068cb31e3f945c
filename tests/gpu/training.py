"""A real PyTorch training on one card, which is preempted and resumes."""

from __future__ import annotations

import importlib.util
import json
import sys
from pathlib import Path

from harness import (
    PATIENCE,
    ROTA,
    Job,
    Unjudged,
    attempt,
    check,
    output,
    raw,
    require,
    rota,
    server,
    within,
)

TRAIN = str(Path(__file__).resolve().with_name("train.py"))
RULES = """
qos.urgent = { priority = 1, preempts = ["normal"] }
accounts.default.qos = "urgent"
"""


def check_training(rules: str) -> None:
    with check("a PyTorch training is preempted, saves, and resumes where it was"):
        if not importlib.util.find_spec("torch"):
            raise Unjudged(f"{sys.executable} has no PyTorch")
        with server(RULES + rules):
            command = sys.executable, TRAIN, "training"
            job = output(ROTA, "submit", "--gpus", "1", "--", *command).strip()
            try:
                preempt_and_resume(job)
            finally:
                raw(f"rota show {job}", attempt(ROTA, "show", job).stdout)
                raw(f"rota logs {job}", attempt(ROTA, "logs", job).stdout)
                attempt(ROTA, "cancel", job)


def preempt_and_resume(job: str) -> None:
    half = Path("training.half")
    within(PATIENCE, lambda: half.exists() or rota("show", job)["state"] == "failed")
    require(half.exists(), "it did not get half-way")
    with Job("--gpus", "1", "--qos", "urgent") as urgent:
        urgent.take(512)
        state = rota("show", job)["state"]
        require(state == "pending", f"beside the urgent job, it is {state}")
        Path("training.go").touch()
    output(ROTA, "wait", job)
    outcomes = [run["outcome"] for run in rota("show", job)["runs"]]
    require(outcomes == ["preempted", "completed"], f"its runs were {outcomes}")
    result = json.loads(Path("training.result").read_text())
    at, losses = result["resumed_at"], result["losses"]
    raw(
        "losses at the start, at the stop, after it, at the end",
        [losses[step] for step in (0, at - 1, at, -1)],
    )
    require(at == len(losses) // 2, f"it resumed at step {at}")
    require(max(losses[at], losses[-1]) < losses[0] / 2, "it lost what it had learnt")
