#!/usr/bin/env python3
"""Runs real torchrun and Lightning jobs on simulated cards: lightning.py ROTA_BINARY [TEST...]

The first run installs PyTorch and Lightning from PyPI, in the cache folder. ROTA_ML_PYTHON names a
Python that already has them, with scikit-learn, and with uv beside it.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
PACKAGES = ["torch==2.13.0", "lightning==2.6.6", "scikit-learn", "uv"]
RULES = """
[scheduler]
grace = "10s"

[nodes.ws1]
simulated = true
cpus = 8
gpus = [{ type = "a100", vram = "40G", count = 4 }]

[qos.urgent]
priority = 1
preempts = ["normal"]

[accounts.default]
qos = "urgent"
"""

# It adds up the ranks, and then trains until the file `go` exists. On TERM it reads on for longer
# than a killed worker would go unnoticed, and only then saves.
DDP = """
import os, pathlib, signal, time, torch, torch.distributed as dist
terms = []
signal.signal(signal.SIGTERM, lambda *_: terms.append(time.monotonic()))
dist.init_process_group("gloo")
total = torch.ones(1)
dist.all_reduce(total)
name = f"{os.environ['ROTA_JOB_ID']}-{dist.get_rank()}"
for _ in torch.utils.data.DataLoader(range(10**6), num_workers=1):
    pathlib.Path(f"started-{name}").write_text(str(int(total))) if _ == 0 else time.sleep(0.05)
    if os.path.exists("go") or terms and time.monotonic() > terms[0] + 2:
        break
pathlib.Path(f"saved-{name}").write_text(str(len(terms)))
dist.destroy_process_group()
"""


def tools():
    """The folder that has python, torchrun and uv."""
    if python := os.environ.get("ROTA_ML_PYTHON"):
        return Path(python).absolute().parent
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    venv = cache / "rota/lightning"
    installed = venv / "installed.txt"
    if not installed.exists() or installed.read_text().split() != PACKAGES:
        subprocess.run([sys.executable, "-m", "venv", "--clear", venv], check=True)
        subprocess.run([venv / "bin/pip", "install", "--quiet", *PACKAGES], check=True)
        installed.write_text("\n".join(PACKAGES))
    return venv / "bin"


class Lab(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (self.folder / "home").mkdir()
        (self.folder / "home/rota.toml").write_text(RULES)
        (self.folder / "ddp.py").write_text(DDP)
        shutil.copy(CHECKOUT / "examples/lightning/digits.py", self.folder)
        os.environ["ROTA_HOME"] = str(self.folder / "home")
        serve = [ROTA, "serve", "--name", "ws1"]
        self.server = subprocess.Popen(serve, stderr=subprocess.DEVNULL)
        self.until("the server answers", lambda: self.rota("nodes", check=False))

    def tearDown(self):
        for job in json.loads(self.rota("queue --json")):
            self.rota(f"cancel {job['id']}", check=False)
            self.rota(f"wait {job['id']}", check=False)
        self.rota("stop")
        self.server.wait()

    def rota(self, line, check=True):
        command = [ROTA, *line.split()]
        done = subprocess.run(
            command, cwd=self.folder, capture_output=True, text=True, check=False
        )
        if check:
            self.assertEqual(done.returncode, 0, done.stderr + self.read("rota-1.out"))
        return done.stdout

    def read(self, name):
        path = self.folder / name
        return path.read_text() if path.exists() else ""

    def until(self, what, holds):
        deadline = time.monotonic() + 300
        while not holds():
            if time.monotonic() > deadline:
                self.fail(f"gave up waiting until {what}\n{self.read('rota-1.out')}")
            time.sleep(0.1)


class Torchrun(Lab):
    def start(self, job, launcher=""):
        self.rota(f"submit --gpus 2 -- {launcher} torchrun ddp.py")
        for name in f"started-{job}-0", f"started-{job}-1":
            self.until(name, lambda name=name: self.read(name) == "2")

    def test_two_jobs_each_run_a_process_on_each_card(self):
        self.start(1)
        self.start(2)
        (self.folder / "go").touch()
        self.rota("wait 1 2")

    def test_each_rank_gets_one_term_and_keeps_its_data_loader(self):
        self.start(1, "uv run --no-project")
        self.rota("cancel 1")
        self.rota("wait 1", check=False)
        saved = [self.read("saved-1-0"), self.read("saved-1-1")]
        self.assertEqual(saved, ["1", "1"], self.read("rota-1.out"))


class Lightning(Lab):
    def await_training(self, run):
        """The step at which this run began, once it has finished two epochs."""

        def output():
            return "".join(self.read("rota-1.out").split("starting at step ")[run:][:1])

        self.until(f"run {run} trains", lambda: output().count("ended at") >= 2)
        return int(output().split()[0])

    def assert_goes_on(self, run):
        """The run begins no earlier than the last whole epoch that its predecessor saved."""
        start = self.await_training(run)
        before = self.read("rota-1.out").split("starting at step ")[run - 1]
        ends = [int(step) for step in re.findall(r"ended at step (\d+)", before)]
        self.assertGreaterEqual(start, ends[-2], self.read("rota-1.out"))

    def outlasts_a_limit_and_a_preemption(self, options, command):
        self.rota(f"submit --gpus 2 --resume 1 {options} -- {command} --epochs 999999")
        self.assertEqual(self.await_training(1), 0)
        # A limit that is set now comes during the training, however slow this machine is.
        start = json.loads(self.rota("show 1 --json"))["runs"][0]["start"]
        self.rota(f"update 1 --time {int(time.time()) - start + 5}s")
        self.until("it has run again", lambda: len(self.outcomes()) == 2)
        self.rota("update 1 --time 1h")
        self.assert_goes_on(2)
        self.rota("run --gpus 4 --qos urgent -- true")
        self.assert_goes_on(3)
        self.assertEqual(self.outcomes(), ["timeout", "preempted", None])

    def outcomes(self):
        return [
            run["outcome"] for run in json.loads(self.rota("show 1 --json"))["runs"]
        ]

    def test_one_process(self):
        self.outlasts_a_limit_and_a_preemption("", "python digits.py")

    def test_one_process_with_a_warning_under_uv(self):
        command = "uv run --no-project python digits.py"
        self.outlasts_a_limit_and_a_preemption("--signal USR1@3", command)

    def test_two_processes_with_a_warning(self):
        command = "python digits.py --devices 2"
        self.outlasts_a_limit_and_a_preemption("--signal USR1@3", command)

    def test_two_processes_under_torchrun(self):
        self.outlasts_a_limit_and_a_preemption("", "torchrun digits.py --devices 2")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    ROTA = Path(sys.argv.pop(1)).resolve()
    os.environ["PATH"] = f"{tools()}{os.pathsep}{os.environ['PATH']}"
    os.environ["OMP_NUM_THREADS"] = "1"
    unittest.main(verbosity=2)
