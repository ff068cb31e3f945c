"""The text format of cases, answers and differences, and what is masked in an answer.

    === a-case                in differences.txt: `=== a-case: key key`
    $ a command, for bash
    > its next line
    | a line of standard output
    ! a line of standard error
    ? the exit status, unless 0

Blank lines and lines that start with `#` are skipped. `·` is a space at the end of a line.
"""

import grp
import os
import pwd
import re
import socket
from dataclasses import dataclass, field
from pathlib import Path

USER = pwd.getpwuid(os.getuid()).pw_name
GROUP = grp.getgrgid(os.getgid()).gr_name
# Both schedulers count from here, so an id has one width and looks like no other number.
FIRST_ID = 7001
JOB_ID = re.compile(r"(?<![1-9])7\d{3}(?!\d)")


@dataclass
class Case:
    name: str
    keys: list[str] = field(default_factory=list)
    answers: dict[str, list[str]] = field(default_factory=dict)
    """Each command, in order, with the lines of its answer."""


def read(path: Path) -> dict[str, Case]:
    cases: dict[str, Case] = {}
    text = path.read_text(encoding="utf-8") if path.exists() else ""
    for block in re.split(r"^=== ", text, flags=re.MULTILINE)[1:]:
        head, *lines = block.split("\n")
        name, _, keys = head.partition(":")
        steps: list[tuple[list[str], list[str]]] = []
        for line in lines:
            if line.startswith("$ "):
                steps.append(([line[2:]], []))
            elif line.startswith(">"):
                steps[-1][0].append(line[2:])
            elif line.startswith(("|", "!", "?")):
                steps[-1][1].append(line)
            elif line and not line.startswith("#"):
                raise SystemExit(f"{path}: {name}: cannot read {line!r}")
        answers = {"\n".join(command): answer for command, answer in steps}
        if name in cases or len(answers) < len(steps):
            raise SystemExit(f"{path}: {name}: a name or a command is repeated")
        cases[name] = Case(name, keys.split(), answers)
    return cases


def prompt(command: str) -> list[str]:
    first, *rest = command.split("\n")
    return [f"$ {first}", *(f"> {line}" if line else ">" for line in rest)]


def write(path: Path, heading: str, cases: list[Case]) -> None:
    lines = [f"# {heading}"]
    for case in cases:
        keys = f": {' '.join(case.keys)}" if case.keys else ""
        lines += ["", f"=== {case.name}{keys}"]
        for command, answer in case.answers.items():
            lines += prompt(command) + answer
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


def quote(mark: str, text: str) -> list[str]:
    if text and not text.endswith("\n"):
        text += "(no newline)\n"
    lines = [re.sub(" $", "·", line) for line in text.split("\n")[:-1]]
    return [f"{mark} {line}" if line else mark for line in lines]


VARYING = (
    "SLURM_TASK_PID SLURM_WORKING_CLUSTER SLURM_SRUN_COMM_PORT SLURM_STEP_LAUNCHER_PORT "
    "AllocNode:Sid CPULoad FreeMem Arch Scheduler"
)
MASKS = [
    (rf"\b({'|'.join(VARYING.split())})=\S+", r"\1=*"),
    (r"\bOS=.*", "OS=*"),
    (r"\S+/rota.toml, line \d+", "rota.toml, line *"),
    (r" Going by past runs, .*?\.(?=\s|$)", ""),
    # Slurm prints these or not, as its threads race.
    (r"salloc: Job allocation \d+ has been revoked.\n|srun: Force Terminated .*\n", ""),
    (r"\bPriority=[1-9]\d*", "Priority=*"),
    # The cases write times of their own in 2037.
    (r"(?!2037)\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d", "YYYY-MM-DDThh:mm:ss"),
    (r"\w{3} \w{3} [ \d]\d \d\d:\d\d:\d\d \d{4}", "Day Mon DD hh:mm:ss YYYY"),
    (r"(?<![\d:T-])(?<!DelayBoot=)(00:00:|0:)0\d(?![\d:])", r"\1ss"),
    (rf"(?<![\w-]){re.escape(socket.gethostname().split('.')[0])}\b", "localhost"),
    # Slurm's answers are root's. A long name may be cut to its column.
    (rf"\bGroupId={re.escape(GROUP)}\(\d+\)", "GroupId=root(0)"),
    (rf"(?<![\w-])({re.escape(USER[:9])}\+|{re.escape(USER)}\b)", "root"),
    (rf"(?<= ){re.escape(USER[:8])}(?= )", "root"),
    (rf"(\bby |_UID=|uid=|root\(){os.getuid()}\b", r"\g<1>0"),
    (rf"(_GID=){os.getgid()}\b", r"\g<1>0"),
]


def masked(texts: list[str], folder: Path) -> list[str]:
    """One case's outputs without what varies. Its ids become ID01, ID02 and so on, in order."""
    texts = [text.replace(str(folder), "$DIR") for text in texts]
    for pattern, mask in MASKS:
        texts = [re.sub(pattern, mask, text) for text in texts]
    ids = sorted(set(JOB_ID.findall("\n".join(texts))))
    return [JOB_ID.sub(lambda m: f"ID{ids.index(m[0]) + 1:02}", text) for text in texts]


def same(one: list[str], other: list[str]) -> bool:
    """Padding around the user's name counts only if that name is as long as root's."""
    if len(USER) != len("root"):
        one, other = (
            [re.sub(r" *root[ ·]*", "root", line) for line in lines]
            for lines in (one, other)
        )
    return one == other
