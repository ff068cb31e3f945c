#!/usr/bin/env python3
"""Rota beside Slurm, task-spooler and xargs, in one run.

  peers.py ROTA [SLURM_PROFILE...]    (fast and default)

Rota and Slurm are driven by ../shared/slurm/measure.py, on 8 CPUs and 4 made-up cards. The others run
the same shell lines. All are up at once and take turns, since a virtual machine's speed drifts from
minute to minute. It needs root, for Slurm, and Debian's task-spooler.
"""

import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

SHARED = Path(__file__).resolve().parents[3] / "shared/slurm"
STAMP = "date +%s.%N"
JOBS = 200
NODE = "nodes.ws1 = { simulated = true, cpus = 8, mem = '64000M', gpus = [{ type = 'a', vram = '24G', count = 4 }] }"
ON_LOOPBACK = ["unshare", "--uts", "sh", "-c", 'hostname localhost; exec "$@"', "sh"]

# A test's name in measure.py, its label, its rounds, and the way to its figure in the report.
TESTS = [
    ("idle", "idle CPU, % of a core", 1, []),
    ("memory", "idle memory, PSS MiB", 1, ["total", "pss_mib"]),
    ("sbatch", "one submission, ms", 15, ["ms", "median"]),
    ("start", "submit to start, ms", 5, ["ms", "median"]),
    ("handover", "gap between jobs, ms", 5, ["ms", "median"]),
    ("throughput", "separate jobs a second", 9, ["jobs_per_s", "median"]),
    ("array", "array tasks a second", 3, ["jobs_per_s", "median"]),
    ("queue", "squeue of 10,000, ms", 1, ["squeue_ms", "median"]),
]

# One round of each test that it takes part in.
Contender = dict[str, Callable[[], float]]


def run(*words: str | Path, **options: Any) -> str:
    return subprocess.run(
        words, check=True, stdout=subprocess.PIPE, text=True, **options
    ).stdout


def through_sbatch(home: Path, variables: dict[str, str]) -> Contender:
    def measure(test: str, rounds: int, way: list[str]) -> float:
        words = [sys.executable, SHARED / "measure.py", "--pid-dir", home / "pids"]
        options = ["--only", test, "--repeat", "1" if rounds > 1 else "5"]
        found = json.loads(run(*words, *options, env=os.environ | variables))[test]
        for key in way:
            found = found[key]
        return float(found)

    return {
        test: partial(measure, test, rounds, way)
        for test, _, rounds, way in TESTS
        if way
    }


def idle_percent(pid: int) -> float:
    def cpu_ms() -> float:
        threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
        return sum(int(file.read_text().split()[0]) for file in threads) / 1e6

    time.sleep(11)
    before = cpu_ms()
    time.sleep(10)
    return (cpu_ms() - before) / 100


@contextmanager
def rota(binary: Path, home: Path) -> Iterator[Contender]:
    variables = {"ROTA_HOME": str(home), "PATH": f"{home}/bin:/usr/bin:/bin"}
    (home / "rota.toml").write_text(NODE)
    (home / "pids").mkdir()
    quietly = {"env": os.environ | variables, "stderr": subprocess.DEVNULL}
    run(binary, "slurm", "link", home / "bin", **quietly)
    with subprocess.Popen([binary, "serve", "--name", "ws1"], **quietly) as server:
        try:
            (home / "pids/rota").write_text(str(server.pid))
            time.sleep(1)
            # It is idle as it would be in a lab: after a job, with the helper processes for that.
            run(binary, "run", "--", "true", stdin=subprocess.DEVNULL, **quietly)
            idle = partial(idle_percent, server.pid)
            yield through_sbatch(home, variables) | {"idle": idle}
        finally:
            server.terminate()


@contextmanager
def slurm(profile: str, port: int, home: Path) -> Iterator[Contender]:
    script = [*ON_LOOPBACK, "bash", str(SHARED / "slurm-up.sh")]
    try:
        run(*script, "up", home, "--profile", profile, "--port", str(port))
        variables = {"SLURM_CONF": f"{home}/etc/slurm.conf", "PATH": "/usr/bin:/bin"}
        tests = through_sbatch(home, variables)
        # It would take longer than all the rest, to say what the array says.
        del tests["throughput"]
        yield tests
    finally:
        run(*script, "down", home)


def stamps(file: Path, count: int) -> list[float]:
    while not file.exists() or file.read_text().count("\n") < count:
        time.sleep(0.05)
    values = [float(line) for line in file.read_text().split()]
    file.unlink()
    return values


def rate(home: Path, submit_all: Callable[[str], object]) -> float:
    began = time.time()
    submit_all(f"{STAMP} >>{home}/done")
    return JOBS / (max(stamps(home / "done", JOBS)) - began)


@contextmanager
def task_spooler(home: Path) -> Iterator[Contender]:
    variables = os.environ | {"TS_SOCKET": f"{home}/socket", "TMPDIR": str(home)}

    def tsp(*words: str) -> float:
        began = time.perf_counter()
        subprocess.run(
            ["tsp", *words], check=True, env=variables, stdout=subprocess.DEVNULL
        )
        return (time.perf_counter() - began) * 1000

    submit = partial(tsp, "-n", "sh", "-c")

    def submission() -> float:
        """It cannot hold a job, so they wait behind one."""
        tsp("-S", "1")
        submit("sleep 1")
        median = statistics.median(submit("true") for _ in range(50))
        tsp("-w")
        return median

    def gap() -> float:
        tsp("-S", "1")
        for _ in range(4):
            pause = f"sleep {random.uniform(1, 2):.2f}"
            submit(f"{STAMP} >>{home}/begun; {pause}; {STAMP} >>{home}/ended")
        ended, begun = stamps(home / "ended", 4), stamps(home / "begun", 4)
        return statistics.median((b - e) * 1000 for e, b in zip(ended, begun[1:]))

    def throughput() -> float:
        tsp("-S", "8")
        return rate(home, lambda line: [submit(line) for _ in range(JOBS)])

    try:
        yield {"sbatch": submission, "handover": gap, "throughput": throughput}
    finally:
        tsp("-K")


@contextmanager
def xargs(home: Path) -> Iterator[Contender]:
    start = partial(run, "xargs", "-P8", "-n1", "sh", "-c", input="x\n" * JOBS)
    yield {"array": partial(rate, home, start)}


def compare(contenders: dict[str, Contender]) -> None:
    print(" " * 24 + "".join(f"{name:>22}" for name in contenders))
    for test, label, rounds, _ in TESTS:
        samples = defaultdict(list)
        for _ in range(rounds):
            for name, tests in contenders.items():
                if test in tests:
                    samples[name].append(tests[test]())
        medians = {name: statistics.median(all) for name, all in samples.items()}
        cells = {
            name: f"{median:.2f} ({median / medians['rota']:.2f}x)"
            for name, median in medians.items()
        }
        row = "".join(f"{cells.get(name, ''):>22}" for name in contenders)
        print(f"{label:<24}{row}", flush=True)


def main(binary: str, *profiles: str) -> None:
    if os.getuid() != 0 or not SHARED.exists() or not shutil.which("tsp"):
        print("SKIPPED the peers: they need root, ../shared/slurm and task-spooler")
        return
    starts = {
        "rota": partial(rota, Path(binary).resolve()),
        "tsp": task_spooler,
        "xargs": xargs,
    }
    for nth, profile in enumerate(profiles or ["fast", "default"]):
        starts[profile] = partial(slurm, profile, 17017 + 3 * nth)
    with ExitStack() as stack:
        contenders = {}
        for name, start in starts.items():
            home = stack.enter_context(tempfile.TemporaryDirectory(prefix="peers-"))
            os.chmod(home, 0o755)
            contenders[name] = stack.enter_context(start(Path(home)))
        compare(contenders)


if __name__ == "__main__":
    main(*sys.argv[1:])
