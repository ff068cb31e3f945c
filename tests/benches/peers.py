#!/usr/bin/env python3
"""Rota beside Slurm, task-spooler and xargs, in one run.

  peers.py ROTA [rota,fast,default]

Rota and Slurm are driven by ../shared/slurm/measure.py, on 8 CPUs and 4 made-up cards. The others run
the same shell lines. It needs root, for Slurm, and Debian's task-spooler.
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
from collections.abc import Callable
from pathlib import Path
from typing import Any

SHARED = Path(__file__).resolve().parents[3] / "shared/slurm"
STAMP = "date +%s.%N"
JOBS = 200
NODE = "nodes.ws1 = { simulated = true, cpus = 8, mem = '64000M', gpus = [{ type = 'a', vram = '24G', count = 4 }] }"
ON_LOOPBACK = ["unshare", "--uts", "sh", "-c", 'hostname localhost; exec "$@"', "sh"]

Figures = dict[str, float]


def run(*words: str | Path, **options: Any) -> str:
    return subprocess.run(
        words, check=True, stdout=subprocess.PIPE, text=True, **options
    ).stdout


def measure(home: Path, variables: dict[str, str], *options: str) -> Figures:
    words = [SHARED / "measure.py", "--pid-dir", home / "pids", *options]
    report = json.loads(run(sys.executable, *words, env=os.environ | variables))
    rates = {
        name: report[name]["jobs_per_s"]["median"]
        for name in ("throughput", "array")
        if name in report
    }
    times = {
        name: report[name]["ms"]["median"] for name in ("sbatch", "start", "handover")
    }
    squeue, memory = report["queue"]["squeue_ms"]["median"], report["memory"]["total"]
    return (
        times
        | rates
        | {"squeue": squeue, "rss": memory["rss_mib"], "pss": memory["pss_mib"]}
    )


def cpu_ms(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(file.read_text().split()[0]) for file in threads) / 1e6


def rota(home: Path, binary: str) -> Figures:
    variables = {"ROTA_HOME": str(home), "PATH": f"{home}/bin:/usr/bin:/bin"}
    (home / "rota.toml").write_text(NODE)
    (home / "pids").mkdir()
    quietly = {"env": os.environ | variables, "stderr": subprocess.DEVNULL}
    run(binary, "slurm", "link", home / "bin", **quietly)
    with subprocess.Popen([binary, "serve", "--name", "ws1"], **quietly) as server:
        try:
            (home / "pids/rota").write_text(str(server.pid))
            time.sleep(1)
            # It is idle as it would be in a lab: after a job, with the helper process for that.
            run(binary, "run", "--", "true", stdin=subprocess.DEVNULL, **quietly)
            time.sleep(11)
            before = cpu_ms(server.pid)
            time.sleep(10)
            idle = (cpu_ms(server.pid) - before) / 100
            return measure(home, variables) | {"idle": idle}
        finally:
            server.terminate()


def slurm(home: Path, profile: str) -> Figures:
    script = [*ON_LOOPBACK, "bash", str(SHARED / "slurm-up.sh")]
    try:
        run(*script, "up", home, "--profile", profile, "--port", "17017")
        variables = {"SLURM_CONF": f"{home}/etc/slurm.conf", "PATH": "/usr/bin:/bin"}
        # One round of its array takes as long as all of Rota's tests.
        return measure(
            home,
            variables,
            "--only",
            "memory,sbatch,start,handover,array,queue",
            "--repeat",
            "1" if profile == "default" else "2",
        )
    finally:
        run(*script, "down", home)


def stamps(file: Path, count: int) -> list[float]:
    while not file.exists() or file.read_text().count("\n") < count:
        time.sleep(0.05)
    values = [float(line) for line in file.read_text().split()]
    file.unlink()
    return values


def rate(home: Path, submit_all: Callable[[str], object]) -> float:
    def once() -> float:
        began = time.time()
        submit_all(f"{STAMP} >>{home}/done")
        return JOBS / (max(stamps(home / "done", JOBS)) - began)

    return statistics.median(once() for _ in range(3))


def task_spooler(home: Path) -> Figures:
    variables = os.environ | {"TS_SOCKET": f"{home}/socket", "TMPDIR": str(home)}

    def tsp(*words: str) -> float:
        began = time.perf_counter()
        subprocess.run(
            ["tsp", *words], check=True, env=variables, stdout=subprocess.DEVNULL
        )
        return (time.perf_counter() - began) * 1000

    try:
        submits = [
            tsp(
                "-n",
                "sh",
                "-c",
                f"{STAMP} >>{home}/begun; sleep {random.uniform(1, 2):.2f}; {STAMP} >>{home}/ended",
            )
            for _ in range(10)
        ]
        ended, begun = stamps(home / "ended", 10), stamps(home / "begun", 10)
        gaps = [(next_one - last) * 1000 for last, next_one in zip(ended, begun[1:])]
        tsp("-S", "8")
        throughput = rate(
            home, lambda line: [tsp("-n", "sh", "-c", line) for _ in range(JOBS)]
        )
        return {
            "sbatch": statistics.median(submits),
            "handover": statistics.median(gaps),
            "throughput": throughput,
        }
    finally:
        tsp("-K")


def xargs(home: Path) -> Figures:
    return {
        "array": rate(
            home,
            lambda line: run(
                "xargs", "-P8", "-n1", "sh", "-c", line, input="x\n" * JOBS
            ),
        )
    }


ROWS = [
    ("sbatch", "one submission, ms"),
    ("start", "submit to start, ms"),
    ("handover", "gap between jobs, ms"),
    ("throughput", "separate jobs a second"),
    ("array", "array tasks a second"),
    ("squeue", "squeue of 10,000, ms"),
    ("rss", "idle memory, RSS MiB"),
    ("pss", "idle memory, PSS MiB"),
    ("idle", "idle CPU, % of a core"),
]


def main(binary: str, wanted: str = "rota,fast,default") -> None:
    if os.getuid() != 0 or not SHARED.exists() or not shutil.which("tsp"):
        print("SKIPPED the peers: they need root, ../shared/slurm and task-spooler")
        return
    contenders: dict[str, Callable[[Path], Figures]] = {
        "rota": lambda home: rota(home, str(Path(binary).resolve())),
        "tsp": task_spooler,
        "xargs": xargs,
    }
    contenders |= {
        name: lambda home, name=name: slurm(home, name)
        for name in wanted.split(",")
        if name != "rota"
    }
    results = {}
    for name, contender in contenders.items():
        with tempfile.TemporaryDirectory(prefix="peers-") as home:
            os.chmod(home, 0o755)
            results[name] = contender(Path(home))
    print(" " * 24 + "".join(f"{name:>22}" for name in results))
    for key, label in ROWS:
        own = results["rota"][key]
        cells = [
            f"{figures[key]:.2f} ({figures[key] / own:.2f}x)" if key in figures else ""
            for figures in results.values()
        ]
        print(f"{label:<24}" + "".join(f"{cell:>22}" for cell in cells))


if __name__ == "__main__":
    main(*sys.argv[1:])
