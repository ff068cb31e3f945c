"""A throw-away Slurm and a throw-away Rota with the same node, partitions and account."""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from transcript import FIRST_ID, USER, Case, masked, quote

HERE = Path(__file__).resolve().parent
SLURM_UP = HERE.parents[2] / "shared/slurm/slurm-up.sh"
# Slurm listens on the address of the host's name.
ON_LOOPBACK = ["unshare", "--uts", "sh", "-c", 'hostname localhost && exec "$@"', "-"]
FEATURES = ["a100", "gpu80", "v100-32g", "GPU_GEN:AMPERE"]

SLURM_CONF = f"""\
FirstJobId={FIRST_ID}
KillWait=2
AccountingStoreFlags=job_script
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1
PartitionName=short Nodes=node1 MaxTime=60
"""

ROTA_TOML = f"""\
[cluster]
name = "lab"

[scheduler]
grace = "2s"

[notify]
sendmail = false

[nodes.node1]
simulated = true
cpus = 8
mem = "64000M"
features = {FEATURES}
gpus = [{{ type = "a100", vram = "80G", count = 4 }}]

[partitions.main]
default = true

[partitions.short]
limits.per_job = {{ time = "1h" }}

[accounts.lab]
users = ["{USER}"]
"""

# With a policy there is also a partition `gpu`. prelude.sh replaces the script.
SLURM_POLICY = "JobSubmitPlugins=lua\nPartitionName=gpu Nodes=node1\n"
ROTA_POLICY = (
    '[policy]\nscript = "etc/job_submit.lua"\ntime = "20s"\n[partitions.gpu]\n'
)
NO_RULES = """\
function slurm_job_submit() return slurm.SUCCESS end
function slurm_job_modify() return slurm.SUCCESS end
"""


@dataclass
class Cluster:
    home: Path
    variables: dict[str, str]
    prefix: list[str]

    def start(self, *command: object, **options) -> subprocess.Popen:
        env = {
            "PATH": f"{self.home}/bin:/usr/bin:/bin",
            "HOME": str(self.home),
            "USER": USER,
            "SHELL": "/bin/sh",
            "TZ": "UTC",
            "LC_ALL": "C",
            **self.variables,
        }
        return subprocess.Popen(
            [*self.prefix, *map(str, command)],
            **{"cwd": self.home, **options},
            env=env,
            umask=0o022,
            stdin=subprocess.DEVNULL,
        )

    def call(self, *command: object) -> str:
        process = self.start(*command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        output = process.communicate()[0].decode()
        if process.returncode:
            raise RuntimeError(f"{' '.join(map(str, command))}: {output}")
        return output

    def answer(self, case: Case) -> Case:
        """Runs a case's commands in one shell and a new folder, then empties the queue."""
        kept = self.home / case.name
        folder = kept / "work"
        folder.mkdir(parents=True)
        script = [f". '{HERE}/prelude.sh'"]
        for n, command in enumerate(case.answers):
            to = f"{kept}/{n}"
            script.append(
                f"{{ {command}\n}} >{to}.out 2>{to}.err; echo $? >{to}.status"
            )
        (kept / "case.sh").write_text("\n".join(script) + "\n", encoding="utf-8")
        self.start("timeout", "-k5", 60, "bash", kept / "case.sh", cwd=folder).wait()
        self.call("bash", "-c", f". '{HERE}/prelude.sh'; empty_queue")

        def text(name: str, otherwise: str = "") -> str:
            path = kept / name
            return path.read_text("utf-8", "replace") if path.exists() else otherwise

        steps = range(len(case.answers))
        texts = [text(f"{n}.{stream}") for n in steps for stream in ("out", "err")]
        texts = masked(texts, folder)
        answers = {}
        for n, command in enumerate(case.answers):
            status = text(f"{n}.status", "did not end").strip()
            answers[command] = [
                *quote("|", texts[2 * n]),
                *quote("!", texts[2 * n + 1]),
                *([] if status == "0" else [f"? {status}"]),
            ]
        return Case(case.name, answers=answers)


@contextmanager
def scratch() -> Iterator[Path]:
    # Not under TMPDIR, which may be too long for a socket's path.
    # A server's helpers can outlive it by a moment, and still write here.
    with tempfile.TemporaryDirectory(
        prefix="rota-diff-", dir="/tmp", ignore_cleanup_errors=True
    ) as name:
        home = Path(name).resolve()
        (home / "etc").mkdir()
        (home / "etc/job_submit.lua").write_text(NO_RULES)
        yield home


@contextmanager
def slurm(port: int, policy: bool) -> Iterator[Cluster]:
    if os.getuid() != 0 or not SLURM_UP.exists():
        raise SystemExit("recording needs root and ../shared/slurm/slurm-up.sh")
    with scratch() as home:
        # Not the wrappers in bin/, whose shell would drop exported functions.
        variables = {"SLURM_CONF": f"{home}/etc/slurm.conf", "PATH": "/usr/bin:/bin"}
        cluster = Cluster(home, variables, ON_LOOPBACK)
        # The script has no option for GPU types or features.
        script = (
            SLURM_UP.read_text()
            .replace("Gres=gpu:", f"Features={','.join(FEATURES)} Gres=gpu:a100:")
            .replace("Name=gpu", "Name=gpu Type=a100")
        )
        (home / "slurm-up.sh").write_text(script)
        (home / "etc/extra.conf").write_text(SLURM_CONF + SLURM_POLICY * policy)
        # Slurm's `require` does not look beside the script.
        variables["LUA_PATH"] = f"{home}/etc/?.lua"
        try:
            # A starting MariaDB deletes the temporary files of any other in its TMPDIR.
            up = ["env", f"TMPDIR={home}", "bash", "slurm-up.sh", "up", home]
            cluster.call(*up, "--port", port, "--users", "root")
            cluster.call(
                "sh", "-c", "sacctmgr -i modify user root set DefaultAccount=lab"
            )
            cluster.call("srun", "--account=lab", "--gres=gpu:a100:4", "true")
            yield cluster
        finally:
            cluster.call(SLURM_UP, "down", home)


@contextmanager
def rota(binary: Path, policy: bool) -> Iterator[Cluster]:
    with scratch() as home, open(home / "server.log", "w") as log:
        cluster = Cluster(home, {"ROTA_HOME": str(home)}, [])
        (home / "rota.toml").write_text(ROTA_TOML + ROTA_POLICY * policy)
        (home / "bin").mkdir()
        cluster.call(binary, "slurm", "link", home / "bin")
        server = cluster.start(binary, "serve", "--name", "node1", stderr=log)
        try:
            deadline = time.monotonic() + 30
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            while cluster.start(binary, "nodes", **quiet).wait():
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError((home / "server.log").read_text())
                time.sleep(0.02)
            # An array's tasks use up the ids below FIRST_ID.
            tasks = f"--array=1-{FIRST_ID - 1}"
            array = cluster.call(binary, "submit", "--hold", tasks, "--", "true")
            cluster.call(binary, "cancel", array.split()[0])
            yield cluster
        finally:
            server.terminate()
            server.wait()
