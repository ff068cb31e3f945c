"""What the checks on real cards share. Lines that start with `|` are raw answers."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import probe

PROBE = [sys.executable, "-B", str(Path(probe.__file__).resolve())]
ROTA = os.path.abspath(sys.argv[1])
# CUDA can take this long to start on a machine with many cards and no persistence daemon.
PATIENCE = 90
# Rota is to show a change within 5 seconds; the rest is for a slow driver.
NOTICE = 20
OTHER_PIDS = (
    "the driver does not list processes by the pids seen here, as in a container"
)

tally: Counter[str] = Counter()


class Failed(Exception):
    pass


class Unjudged(Exception):
    pass


@contextlib.contextmanager
def check(what: str) -> Iterator[None]:
    try:
        yield
    except Unjudged as reason:
        verdict, what = "UNJUDGED", f"{what}: {reason}"
    except (Failed, subprocess.TimeoutExpired) as reason:
        verdict, what = "FAILED", f"{what}: {reason}"
    else:
        verdict = "ok"
    tally[verdict] += 1
    print(f"{verdict:8} {what}")


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Failed(otherwise)


def raw(title: str, answer: object) -> None:
    text = answer if isinstance(answer, str) else json.dumps(answer)
    print(f"  | {title}:", *(text.splitlines() or ["(nothing)"]), sep="\n  |   ")


def within(seconds: float, condition: Callable[[], object]) -> bool:
    end = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > end:
            return False
        time.sleep(0.2)
    return True


def attempt(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, capture_output=True, text=True, timeout=PATIENCE, check=False
    )


def output(*command: str) -> str:
    done = attempt(*command)
    require(done.returncode == 0, f"{' '.join(command)}: {done.stdout}{done.stderr}")
    return done.stdout


def rota(*arguments: str) -> Any:
    return json.loads(output(ROTA, *arguments, "--json"))


def card(uuid: str) -> Any:
    found = [each for each in rota("gpus") if each["uuid"] == uuid]
    require(found, f"Rota no longer lists {uuid}")
    return found[0]


def smi(kind: str, fields: str) -> list[dict[str, str]]:
    query = f"--query-{kind}={fields}"
    text = output("nvidia-smi", query, "--format=csv,noheader,nounits")
    raw(f"nvidia-smi {query}", text)
    rows = (line.split(", ") for line in text.splitlines() if ", " in line)
    return [dict(zip(fields.split(","), row)) for row in rows]


def driver_lists(pid: int) -> bool:
    rows = smi("compute-apps", "gpu_uuid,pid,used_memory")
    return any(row["pid"] == str(pid) for row in rows)


def bare(uuid: str) -> str:
    return re.sub("^(GPU|MIG)-", "", uuid).lower()


def address(text: str) -> list[int]:
    return [int(part, 16) for part in re.split("[:.]", text)]


class Probe:
    """The far end of a probe.py."""

    numbers = itertools.count()

    def __init__(self) -> None:
        self.name = os.path.abspath(f"probe{next(self.numbers)}")
        self.turn = 0

    def read(self, suffix: str) -> Any:
        path = Path(f"{self.name}.{suffix}")
        require(within(PATIENCE, path.exists), f"no {path.name} in {PATIENCE} s")
        return json.loads(path.read_text())

    def ask(self, mib: int) -> str:
        probe.write(f"{self.name}.{self.turn}.ask", mib)
        self.turn += 1
        return f"{self.turn - 1}.answer"

    def take(self, mib: int) -> None:
        answer = self.read(self.ask(mib))
        raw(f"CUDA, asked for {mib} MiB", answer)
        require(answer.get("refused") is False, f"CUDA did not give {mib} MiB")

    def end(self) -> None:
        Path(f"{self.name}.end").touch()


class Job(Probe):
    def __init__(self, *options: str) -> None:
        super().__init__()
        self.id = output(ROTA, "submit", *options, "--", *PROBE, self.name).strip()

    def state(self) -> str:
        return str(rota("show", self.id)["state"])

    def read(self, suffix: str) -> Any:
        try:
            return super().read(suffix)
        except Failed:
            raw(f"rota show {self.id}", output(ROTA, "show", self.id))
            raw(f"rota logs {self.id}", attempt(ROTA, "logs", self.id).stdout)
            raise

    def cards(self) -> list[str]:
        return str(self.read("seen")["ROTA_GPU_UUIDS"]).split(",")

    def sees_its_own(self) -> None:
        seen = self.read("seen")
        raw(f"job {self.id}", seen)
        own = [bare(uuid) for uuid in self.cards() if uuid]
        require(seen["uuids"] == own, f"given {own}, CUDA shows {seen['uuids']}")

    def __enter__(self):
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        attempt(ROTA, "cancel", self.id)
        attempt(ROTA, "wait", self.id)


@contextlib.contextmanager
def outsider(uuid: str) -> Iterator[Probe]:
    far = Probe()
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": uuid}
    with subprocess.Popen([*PROBE, far.name], env=environment) as process:
        try:
            yield far
        finally:
            process.kill()


@contextlib.contextmanager
def server(rules: str = "") -> Iterator[None]:
    """A server in a new folder, which the commands reach meanwhile."""
    home = Path(tempfile.mkdtemp(dir=".")).resolve()
    home.chmod(0o755)
    os.environ["ROTA_HOME"] = str(home)
    (home / "rota.toml").write_text(rules)
    with open(home / "output", "w") as log:
        process = subprocess.Popen(
            [ROTA, "serve", "--name", "ws1"], stdout=log, stderr=log
        )
    try:
        is_up = within(PATIENCE, lambda: attempt(ROTA, "nodes").returncode == 0)
        require(is_up, "the server did not start")
        yield
    finally:
        process.terminate()
        if not within(NOTICE, lambda: process.poll() is not None):
            process.kill()
        raw("the server's log", (home / "output").read_text())
