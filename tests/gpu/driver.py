"""A slow driver, an idle node and a CUDA that cannot start. wrapper.c feigns the faults."""

from __future__ import annotations

import contextlib
import operator
import os
import shutil
import statistics
import sys
import time
from pathlib import Path

from harness import (
    NOTICE,
    OTHER_PIDS,
    ROTA,
    Job,
    Unjudged,
    attempt,
    card,
    check,
    driver_lists,
    output,
    outsider,
    raw,
    require,
    rota,
    server,
    within,
)

WRAPPER = str(Path(__file__).resolve().with_name("wrapper.c"))
SIMULATED = """
[nodes.ws1]
simulated = true
gpus = [{ type = "a100", vram = "40G" }]
"""
LOADED = "import ctypes, sys; ctypes.CDLL(sys.argv[1]); print(open('/proc/self/maps').read())"
START_CUDA = "import ctypes, sys; sys.exit(ctypes.CDLL('libcuda.so.1').cuInit(0) != 0)"


def wrap(name: str, start: str) -> None:
    """Puts a wrapper of the library `name` in the folder `wrappers`."""
    folder = Path("wrappers").resolve()
    folder.mkdir(exist_ok=True)
    mapped = output(sys.executable, "-c", LOADED, f"{name}.so.1").split()
    real = next(word for word in mapped if f"/{name}.so" in word)
    # The real library has the wrapper's own name, so the wrapper is linked against an empty one,
    # whose place a link to the real one then takes.
    link = folder / f"real-{name}.so"
    build = "cc", "-shared", "-fPIC", "-o"
    output(*build, str(link), "-x", "c", "/dev/null")
    defines = (
        f"-DSTART={start}",
        f'-DREAL="{link}"',
        f'-DFILES="{Path(name).resolve()}"',
    )
    wrapper = str(folder / f"{name}.so.1")
    output(*build, wrapper, *defines, WRAPPER, "-Wl,--no-as-needed", str(link), "-ldl")
    link.unlink()
    link.symlink_to(real)


def starts(name: str) -> list[str]:
    path = Path(f"{name}.starts")
    return path.read_text().split() if path.exists() else []


def median_gap_ms() -> float:
    """From one job's start to the next one's, on one card."""
    stamps = Path("stamps")
    stamps.write_text("")
    options = "--gpus", "1", "--array", "0-40", "--output", "/dev/null"
    job = output(ROTA, "submit", *options, "--", "sh", "-c", "date +%s.%N >> stamps")
    output(ROTA, "wait", job.strip())
    times = list(map(float, stamps.read_text().split()))
    return 1000 * statistics.median(map(operator.sub, times[1:], times))


def holds_driver(pid: str) -> bool:
    with contextlib.suppress(OSError):
        return "libnvidia-ml" in Path(f"/proc/{pid}/maps").read_text()
    return False


def check_slow_driver(uuid: str, simulated_ms: float) -> None:
    with check("a card is found although its driver takes 2 s to start"):
        is_listed = within(
            NOTICE, lambda: [each["state"] for each in rota("gpus")] == ["free"]
        )
        require(is_listed, f"the cards are {rota('gpus')}")
    with check("41 jobs in a row start the driver at most once"):
        before = len(starts("libnvidia-ml"))
        gap = median_gap_ms()
        ratio = f"{gap / simulated_ms:.2f} times the {simulated_ms:.1f} ms of a simulated card"
        raw("the gap between two jobs", f"{gap:.1f} ms, {ratio}")
        count = len(starts("libnvidia-ml")) - before
        require(count <= 1, f"they started it {count} times")
    with check("an idle node lets go of the driver"):
        if card(uuid)["used_mib"] or len(output("nvidia-smi", "-L").splitlines()) > 1:
            raise Unjudged("other programs or cards may keep the node busy")
        probes = starts("libnvidia-ml")
        require(any(map(holds_driver, probes)), "no probe had it open to begin with")
        began = time.monotonic()
        is_free = within(45, lambda: not any(map(holds_driver, starts("libnvidia-ml"))))
        require(is_free, "a probe still has it open")
        raw("it let go after", f"{time.monotonic() - began:.0f} s")
    with (
        check("an outside process that came meanwhile keeps a job waiting"),
        outsider(uuid) as far,
    ):
        far.take(1024)
        with Job("--gpus", "1") as job:
            within(NOTICE, lambda: card(uuid)["state"] in ("outside", "unhealthy"))
            has_started = Path(f"{job.name}.seen").exists()
            raw("the card", card(uuid))
            if has_started and not driver_lists(far.read("seen")["pid"]):
                raise Unjudged(OTHER_PIDS)
            require(not has_started, "the job started")


def check_broken_cuda(uuid: str) -> None:
    with (
        check("Rota's own trials of CUDA neither show on the card nor disturb a job"),
        Job("--gpus", "1") as job,
    ):
        job.take(512)
        before = len(starts("libcuda"))
        for _ in range(2):
            output(ROTA, "config", "reload")
            shown = card(uuid)
            require(
                (shown["state"], shown["outside"]) == ("busy", []), f"it is {shown}"
            )
        require(len(starts("libcuda")) > before, "a reload did not try CUDA")
        job.take(0)

    with check("jobs wait with the reason while CUDA cannot start, and none is lost"):
        require(
            within(NOTICE, lambda: card(uuid)["state"] == "free"),
            "the card is not free",
        )
        status = Path("libcuda.status")
        status.write_text("999")
        command = "submit", "--gpus", "1", "--", sys.executable, "-c", START_CUDA
        jobs = [output(ROTA, *command).strip() for _ in range(3)]
        within(
            NOTICE, lambda: all(rota("show", job)["state"] == "pending" for job in jobs)
        )
        why = attempt(ROTA, "why", jobs[0]).stdout
        raw(f"rota why {jobs[0]}", why)
        status.unlink()
        require("CUDA cannot start" in " ".join(why.split()), "the reason is not given")
        output(ROTA, "wait", *jobs)
        runs = [[run["outcome"] for run in rota("show", job)["runs"]] for job in jobs]
        expected = [["node_fail", "completed"], ["completed"], ["completed"]]
        require(runs == expected, f"their runs were {runs}")


def check_driver(uuid: str, rules: str) -> None:
    if not shutil.which("cc"):
        with check("a slow driver and a broken CUDA"):
            raise Unjudged("feigning them takes a C compiler")
        return
    with server(SIMULATED):
        simulated_ms = median_gap_ms()
    wrap("libnvidia-ml", "nvmlInit_v2")
    wrap("libcuda", "cuInit")
    Path("libnvidia-ml.delay").write_text("2")
    path = os.environ.get("LD_LIBRARY_PATH", "")
    os.environ["LD_LIBRARY_PATH"] = f"{Path('wrappers').resolve()}:{path}".rstrip(":")
    try:
        with server(rules):
            check_slow_driver(uuid, simulated_ms)
            check_broken_cuda(uuid)
    finally:
        os.environ["LD_LIBRARY_PATH"] = path
