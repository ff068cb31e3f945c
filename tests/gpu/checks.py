"""The checks on real NVIDIA cards; see run.sh."""

from __future__ import annotations

import contextlib
import json
import os
import pwd
import re
import signal
import sys
import tempfile
import time
from pathlib import Path

import probe
from driver import check_driver
from harness import (
    NOTICE,
    OTHER_PIDS,
    ROTA,
    Failed,
    Job,
    Unjudged,
    address,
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
    smi,
    tally,
    within,
)
from training import check_training

# A share is 2 GiB, of which a CUDA context takes up to about a third.
SHARE, MODEST_MIB, GREEDY_MIB, ROOM_MIB = "2G", 512, 3072, 7000


def discover() -> dict[str, dict[str, str]]:
    """What nvidia-smi says of each card or MIG slice, by UUID; of a slice, its card's row."""
    listing = output("nvidia-smi", "-L")
    raw("nvidia-smi -L", listing)
    fields = "uuid,pci.bus_id,name,memory.total,memory.free,compute_mode,driver_version"
    rows = {row["uuid"]: row for row in smi("gpu", fields + ",mig.mode.current")}
    theirs, parent = {}, ""
    for uuid in re.findall(r"UUID: ([^)]+)\)", listing):
        parent = uuid if uuid in rows else parent
        if uuid != parent or rows[uuid]["mig.mode.current"] != "Enabled":
            theirs[uuid] = rows[parent]
    require(theirs, "nvidia-smi lists no card")
    return theirs


def check_discovery(theirs: dict[str, dict[str, str]]) -> None:
    within(NOTICE, lambda: set(theirs) <= {each["uuid"] for each in rota("gpus")})
    ours = {each["uuid"]: each for each in rota("gpus")}
    raw("rota gpus", "\n".join(map(json.dumps, ours.values())))
    raw("enforcement", rota("nodes")[0].get("enforcement"))
    doctor = attempt(ROTA, "doctor")
    raw(f"rota doctor, status {doctor.returncode}", doctor.stdout + doctor.stderr)

    with check("Rota lists the NVIDIA cards that nvidia-smi does"):
        listed = {
            uuid for uuid in ours if uuid in theirs or "NVIDIA" in ours[uuid]["model"]
        }
        require(listed == set(theirs), f"they differ in {listed ^ set(theirs)}")
    for uuid in sorted(set(ours) & set(theirs)):
        mine, row = ours[uuid], theirs[uuid]
        with check(f"{mine['id']} is healthy, with the driver's address and size"):
            require(mine["state"] != "unhealthy", f"unhealthy: {mine['note']}")
            require(address(mine["pci"]) == address(row["pci.bus_id"]), mine["pci"])
            if uuid != row["uuid"] or not row["memory.total"].isdigit():
                raise Unjudged("the address agrees, but nvidia-smi gave no size")
            require(mine["model"] == row["name"], f"Rota calls it {mine['model']}")
            gap = abs(mine["vram_mib"] - int(row["memory.total"]))
            require(gap <= 1, f"Rota gives it {mine['vram_mib']} MiB")


def check_sharing(uuid: str, row: dict[str, str]) -> None:
    what = "two --share jobs compute on one card at once"
    with check(what), contextlib.ExitStack() as jobs:
        if uuid != row["uuid"]:
            raise Unjudged("the card is a MIG slice")
        if row["compute_mode"] != "Default":
            raise Unjudged(f"the card's compute mode is {row['compute_mode']}")
        if not row["memory.free"].isdigit() or int(row["memory.free"]) < ROOM_MIB:
            raise Unjudged(f"it takes {ROOM_MIB} MiB free, not {row['memory.free']}")
        if rota("nodes")[0]["cpus_free"] < 2:
            raise Unjudged("there are too few CPUs for two more jobs")
        modest, greedy = (
            jobs.enter_context(Job("--share", "--vram", SHARE)) for _ in range(2)
        )
        for job in modest, greedy:
            require(job.cards() == [uuid], f"job {job.id} is on {job.cards()}")
            job.sees_its_own()
            job.take(MODEST_MIB)
        is_listed = driver_lists(greedy.read("seen")["pid"])
        # Long enough for Rota to have wrongly stopped one.
        time.sleep(6)
        states = [modest.state(), greedy.state()]
        require(states == ["running"] * 2, f"within their shares, they are {states}")

        with check("one that overruns its share is capped or stopped"):
            check_overrun(greedy, is_listed)
        with check("its neighbour computes on, and completes"):
            require(modest.state() == "running", f"it is {modest.state()}")
            modest.take(0)
            modest.end()
            attempt(ROTA, "wait", modest.id)
            require(modest.state() == "completed", f"it is {modest.state()}")
        with check("the neighbour's peak use of the card is recorded"):
            efficiency = rota("show", modest.id).get("efficiency") or {}
            raw("efficiency", efficiency)
            peak = efficiency.get("peak_vram_mib") or 0
            if not MODEST_MIB <= peak <= 2048:
                raise Failed(f"{peak} MiB") if is_listed else Unjudged(OTHER_PIDS)


def check_overrun(job: Job, is_listed: bool) -> None:
    answer = Path(f"{job.name}.{job.ask(GREEDY_MIB)}")

    def was_refused() -> bool:
        return answer.exists() and json.loads(answer.read_text()).get("refused")

    # A stop may wait out the 30 seconds from TERM to KILL.
    within(NOTICE + 30, lambda: was_refused() or job.state() != "running")
    raw(f"CUDA, asked for {GREEDY_MIB} MiB", answer.exists() and answer.read_text())
    level = (rota("nodes")[0].get("enforcement") or {}).get("vram")
    if was_refused():
        require(level == "driver", f"CUDA refused, yet Rota says that vram is {level}")
        held = json.loads(answer.read_text())["held_mib"]
        require(held <= 2048, f"CUDA refused only after {held} MiB")
        return
    if job.state() == "running" and level == "watched" and not is_listed:
        raise Unjudged(f"it ran on, and {OTHER_PIDS}")
    within(NOTICE, lambda: job.state() == "out_of_memory")
    raw(f"rota show {job.id}", output(ROTA, "show", job.id))
    require(job.state() == "out_of_memory", f"it is {job.state()}")
    require(level == "watched", f"it was stopped, yet Rota says that vram is {level}")


def check_outside(uuid: str) -> None:
    what = "a job waits while an outside process has the card, and then starts"
    with check(what), contextlib.ExitStack() as jobs:
        freed = within(NOTICE, lambda: card(uuid)["state"] == "free")
        require(freed, f"after the jobs before, the card is {card(uuid)}")
        with outsider(uuid) as far:
            far.take(MODEST_MIB)
            pid, began = far.read("seen")["pid"], time.monotonic()
            within(NOTICE, lambda: card(uuid)["state"] != "free")
            delay = time.monotonic() - began
            is_listed = driver_lists(pid)
            within(NOTICE if is_listed else 0, lambda: has_outside(uuid, MODEST_MIB))
            shown = card(uuid)
            raw(f"the card, which took {delay:.1f} s to change", shown)

            with check("an outside process is shown, with its pid, user and memory"):
                if not is_listed:
                    raise Unjudged(f"the card is {shown['state']}, and {OTHER_PIDS}")
                require(shown["state"] == "outside", f"the card is {shown['state']}")
                found = [each for each in shown["outside"] if each["pid"] == pid]
                require(found, f"pid {pid} is not there")
                require(found[0]["user"] == user(), f"its user is {found[0]['user']}")
                require(has_outside(uuid, MODEST_MIB), "its memory is too low")

            if shown["state"] == "free" and not is_listed:
                raise Unjudged(f"Rota calls the card free, and {OTHER_PIDS}")
            job = jobs.enter_context(Job("--gpus", "1"))
            time.sleep(6)
            raw(f"rota why {job.id}", attempt(ROTA, "why", job.id).stdout)
            require(not rota("show", job.id)["runs"], "it did not wait")
            # This also shows that Rota has left the process alone.
            far.take(0)
        require(job.cards() == [uuid], f"it started on {job.cards()}")


def has_outside(uuid: str, mib: int) -> bool:
    return any((each["vram_mib"] or 0) >= mib for each in card(uuid)["outside"])


def user() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


def check_jobs(theirs: dict[str, dict[str, str]]) -> str:
    """Returns the card that the further checks are to use."""
    cards = rota("gpus")
    free = [each["uuid"] for each in cards if each["state"] == "free"]
    for each in cards:
        if each["uuid"] in theirs and each["uuid"] not in free:
            with check(f"CUDA in a job on {each['id']} sees that card alone"):
                raise Unjudged(f"it was {each['state']} at the start")
    if not set(free) & set(theirs):
        raise Unjudged("no NVIDIA card is free")

    with check("CUDA in a job without a card sees none"), Job() as job:
        job.sees_its_own()
    # CUDA shows a process only one MIG slice.
    if len(free) > 1 and all(uuid == theirs.get(uuid, {}).get("uuid") for uuid in free):
        what = "CUDA in a job with every free card sees them in Rota's order"
        with check(what), Job("--gpus", str(len(free))) as job:
            job.sees_its_own()

    if rota("nodes")[0]["cpus"] < len(free):
        raise Unjudged("there are too few CPUs for a job on each card")
    with contextlib.ExitStack() as jobs:
        holders = [jobs.enter_context(Job("--gpus", "1")) for _ in free]
        by_card = {job.cards()[0]: job for job in holders}
        require(set(by_card) == set(free), f"jobs got {list(by_card)}, not {free}")
        for uuid in sorted(set(free) & set(theirs)):
            with check(f"CUDA in a job on {card(uuid)['id']} sees that card alone"):
                by_card[uuid].sees_its_own()
                by_card[uuid].take(probe.PIECE_MIB)

        # The other cards stay taken, which leaves the jobs to come no choice.
        chosen = max(
            set(free) & set(theirs),
            key=lambda uuid: (
                uuid == theirs[uuid]["uuid"],
                card(uuid)["vram_mib"],
                uuid,
            ),
        )
        by_card[chosen].stop()
        check_sharing(chosen, theirs[chosen])
        check_outside(chosen)
    return str(chosen)


def check_all(report: Path) -> None:
    theirs = discover()
    smi("compute-apps", "gpu_uuid,pid,used_memory")
    with outsider(",".join(theirs)) as far:
        seen = far.read("seen")
        raw("CUDA, outside Rota", seen)
        raw(
            "the driver lists a process that has only started CUDA",
            driver_lists(seen["pid"]),
        )
        require(seen["uuids"], "CUDA does not work here, even without Rota")

    with server():
        check_discovery(theirs)
        with check("the machine's report is written"):
            report.parent.mkdir(parents=True, exist_ok=True)
            output(ROTA, "doctor", "--report", str(report))
            raw("the report is in", str(report))
        chosen = check_jobs(theirs)
        others = [each["uuid"] for each in rota("gpus") if each["uuid"] != chosen]
    only_chosen = f"nodes.ws1.exclude_gpus = {json.dumps(others)}"
    check_training(only_chosen)
    check_driver(chosen, only_chosen)


def main() -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    report, began = Path(sys.argv[2]).resolve(), time.monotonic()
    with tempfile.TemporaryDirectory(prefix="rota-gpu-") as folder:
        os.chdir(folder)
        os.environ["ROTA_HOME"] = folder
        with check("every step was reached"):
            raw("Rota", f"{output(ROTA, '--version').strip()}, run by {user()}")
            raw("Linux", os.uname().release)
            check_all(report)
    print(
        f"{tally['ok']} passed, {tally['FAILED']} failed,",
        f"{tally['UNJUDGED']} could not be judged,",
        f"in {time.monotonic() - began:.0f} s",
    )
    return 1 if tally["FAILED"] else 3 if tally["UNJUDGED"] else 0


if __name__ == "__main__":
    sys.exit(main())
