"""Holds what a tool reads from sacct against jobs whose use is known: readers.py TOOL."""

import csv
import sqlite3
import subprocess
import sys
from pathlib import Path

# It holds 200 MB, and computes until it has used three seconds of a CPU.
WORK = """
import time
held = bytearray(b"x") * 200_000_000
while time.process_time() < 3:
    pass
"""


def output(*words, check=True):
    return subprocess.run(words, check=check, stdout=subprocess.PIPE, text=True).stdout


def ran(command):
    asked = ["--gpus=1", "--cpus-per-task=2", "--mem=1000M", "--time=5"]
    words = ["sbatch", "--parsable", "--wait", *asked, "--wrap", command]
    return output(*words, check=False).strip()


def reportseff():
    good, bad = ran("srun python work.py"), ran("srun sh -c 'exit 3'")
    # Without arguments it finds the jobs by their output files.
    for words in ([], [good, bad]):
        lines = output("reportseff", "--parsable", *words).splitlines()
        first, second = csv.DictReader(lines, delimiter="|")
        assert (first["State"], second["State"]) == ("COMPLETED", "FAILED"), lines
        assert 0 < float(first["CPUEff"].rstrip("%")) <= 67, lines
        assert 19 <= float(first["MemEff"].rstrip("%")) <= 30, lines
    assert good in output("reportseff", "--since", "d=1", "--format", "JobID")


def slurm2sql():
    job = ran("srun python work.py; srun sh -c 'exit 3'; true")
    output("slurm2sql", "--history-days", "1", "jobs.db")
    database = sqlite3.connect("jobs.db")
    query = "select JobStep, State, ExitCode from slurm where JobIDonly = ? order by JobStep"
    assert database.execute(query, [job]).fetchall() == [
        (None, "COMPLETED", 0),
        ("0", "COMPLETED", 0),
        ("1", "FAILED", 3),
        ("batch", "COMPLETED", 0),
    ]
    query = "select NGpus, cpu_s_used, MaxRSS from eff where JobID = ?"
    gpus, cpu_seconds, memory = row = database.execute(query, [job]).fetchone()
    assert gpus == 1 and 3 <= cpu_seconds < 5 and 2e8 <= memory < 3e8, row
    assert job in output("slurm2sql-seff", job)


def efficiency_report():
    Path("Snakefile").write_text(
        'rule work:\n  output: "done"\n  resources: mem_mb=1000, runtime=5\n'
        '  shell: "python work.py && touch {output}"\n'
    )
    output(
        "snakemake",
        "--executor=slurm",
        "--jobs=1",
        "--slurm-efficiency-report",
        "--slurm-init-seconds-before-status-checks=5",
        "--seconds-between-status-checks=2",
    )
    (report,) = Path().rglob("efficiency_report_*.csv")
    (row,) = csv.DictReader(report.read_text().splitlines())
    assert row["RuleName"].startswith("rule_work") and row["JobID"].endswith(".0"), row
    assert float(row["TotalCPU_sec"]) >= 3 and float(row["Memory Usage (%)"]) >= 19, row


Path("work.py").write_text(WORK)
TOOLS = {tool.__name__: tool for tool in (reportseff, slurm2sql, efficiency_report)}
TOOLS[sys.argv[1]]()
