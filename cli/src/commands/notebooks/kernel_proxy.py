"""Stands in for a Jupyter kernel that runs in a Rota job. `rota kernel` installs this file.

Usage: python THIS_FILE CONNECTION_FILE HOLDER...

Jupyter gives up on a kernel that is silent for a minute, and a job may wait for hours. So this process
listens on the kernel's ports, answers what shows that it is alive, and keeps other requests for the real
kernel. The holder is the command that submits the job, and cancels it once its input is closed.
"""

from __future__ import annotations

import json
import os
import platform
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import zmq
from jupyter_client.session import Session

# The real kernel's socket for the nth channel ends in -N.
CHANNELS = ("shell", "control", "stdin", "iopub")
TICK_MS = 200
# The sender of the proxy's own requests. No client has this name, so their replies are dropped.
OWN_NAME = b"rota-proxy"
STARTS_ANEW = "rota: that was the previous kernel, and its variables are gone; this one starts in a new job\n"
KERNEL_INFO = {
    "status": "ok",
    "protocol_version": "5.3",
    "implementation": "ipython",
    "implementation_version": "",
    "banner": "A Python kernel in a Rota job",
    "help_links": [],
    "language_info": {
        "name": "python",
        "version": platform.python_version(),
        "mimetype": "text/x-python",
        "file_extension": ".py",
        "codemirror_mode": {"name": "ipython", "version": 3},
        "pygments_lexer": "ipython3",
        "nbconvert_exporter": "python",
    },
}


@dataclass
class Request:
    channel: str
    frames: list[bytes]
    senders: list[bytes]
    message: dict[str, Any]

    @property
    def kind(self) -> str:
        return str(self.message["msg_type"])

    @property
    def is_cell(self) -> bool:
        return self.kind == "execute_request" and not self.message["content"].get(
            "silent"
        )


class Proxy:
    def __init__(self, connection_file: str, holder_words: list[str]) -> None:
        self.editor = os.getppid()
        if not Path("/proc", os.environ.get("JPY_PARENT_PID", "self")).exists():
            sys.exit("rota: the editor has gone while the kernel was starting")
        self.interrupted = False
        signal.signal(signal.SIGINT, lambda *_: setattr(self, "interrupted", True))
        info = json.loads(Path(connection_file).read_text(encoding="utf-8"))
        self.signing = {
            "key": info["key"],
            "signature_scheme": info.get("signature_scheme", "hmac-sha256"),
        }
        self.session = Session(
            key=info["key"].encode(), signature_scheme=self.signing["signature_scheme"]
        )
        self.context = zmq.Context()
        self.context.setsockopt(zmq.LINGER, 0)
        self.poller = zmq.Poller()
        self.clients = {name: self.listen(info, name) for name in (*CHANNELS, "hb")}
        self.kernel: dict[str, zmq.Socket[bytes]] = {}
        self.stdin_handshake: zmq.Socket[bytes] | None = None
        self.is_ready = False
        self.has_subscriber = False
        self.is_shutting_down = False
        self.kept: list[Request] = []
        self.running_cells: dict[str, Request] = {}
        self.holder_words = holder_words
        self.holder: subprocess.Popen[bytes] | None = None
        # What the holder has said and no cell has shown yet, and the last thing that it said.
        self.unshown = ""
        self.last_words = ""
        # Jupyter restarts a kernel that has died, even one that nobody uses. Such a kernel finds the
        # reason in this file, and takes no card until a cell is run.
        self.death_note = Path(connection_file + ".rota")
        if self.death_note.exists():
            self.unshown = self.death_note.read_text(encoding="utf-8")
            self.death_note.unlink()
        else:
            self.submit()

    def listen(self, info: dict[str, Any], channel: str) -> zmq.Socket[bytes]:
        socket = self.context.socket(zmq.XPUB if channel == "iopub" else zmq.ROUTER)
        socket.linger = 500
        if channel != "iopub":
            socket.router_handover = 1
        self.poller.register(socket, zmq.POLLIN)
        transport = info.get("transport", "tcp")
        separator = ":" if transport == "tcp" else "-"
        socket.bind(f"{transport}://{info['ip']}{separator}{info[channel + '_port']}")
        return socket

    def submit(self) -> None:
        pipe = subprocess.PIPE
        # In a session of its own, the holder survives a KILL of the kernel's process group.
        self.holder = holder = subprocess.Popen(
            self.holder_words,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            start_new_session=True,
        )
        assert holder.stdin and holder.stdout and holder.stderr
        os.write(holder.stdin.fileno(), json.dumps(self.signing).encode() + b"\n")
        self.poller.register(holder.stdout.fileno(), zmq.POLLIN)
        self.poller.register(holder.stderr.fileno(), zmq.POLLIN)

    def connect(self, address: str) -> None:
        for nth, channel in enumerate(CHANNELS, 1):
            socket = self.context.socket(zmq.SUB if channel == "iopub" else zmq.DEALER)
            # A full queue must not block this process while the job cannot be reached.
            socket.hwm = 0
            if channel == "iopub":
                socket.subscribe(b"")
            else:
                # The kernel asks for input by the name that it knows from the shell channel.
                socket.identity = OWN_NAME
            if channel == "stdin":
                self.stdin_handshake = socket.get_monitor_socket(
                    zmq.EVENT_HANDSHAKE_SUCCEEDED
                )
            socket.connect(f"ipc://{address}-{nth}")
            self.poller.register(socket, zmq.POLLIN)
            self.kernel[channel] = socket

    def run(self) -> None:
        next_probe = 0.0
        while os.getppid() == self.editor:
            readable = dict(self.poller.poll(TICK_MS))
            for channel, socket in self.clients.items():
                if socket in readable:
                    self.from_client(channel, socket.recv_multipart())
            for channel, socket in self.kernel.items():
                if socket in readable:
                    self.from_kernel(channel, socket.recv_multipart())
            self.from_holder(readable)
            if self.interrupted:
                self.interrupted = False
                self.interrupt()
            if self.kernel and not self.is_ready and time.monotonic() >= next_probe:
                # Any answer on iopub shows that a cell's output will not be missed.
                next_probe = time.monotonic() + TICK_MS / 1000
                self.ask_kernel("shell", "kernel_info_request")

    def from_client(self, channel: str, frames: list[bytes]) -> None:
        if channel == "hb":
            self.clients["hb"].send_multipart(frames)
            return
        if channel == "iopub":
            # The first client has subscribed, or the last has left.
            self.has_subscriber = frames[0].startswith(b"\x01")
            self.show_news()
            return
        try:
            senders, parts = self.session.feed_identities(frames)
            request = Request(channel, frames, senders, self.session.deserialize(parts))
        except (ValueError, TypeError, KeyError, IndexError):
            # The message is not signed with the kernel's key.
            return
        self.is_shutting_down |= request.kind == "shutdown_request"
        if self.is_ready:
            self.pass_on(request)
        elif request.kind == "kernel_info_request":
            self.answer(request, KERNEL_INFO)
        elif request.kind == "interrupt_request":
            self.interrupt()
            self.answer(request, {"status": "ok"})
        elif request.kind == "shutdown_request":
            self.answer(request, {"status": "ok", **request.message["content"]})
            self.exit(0)
        else:
            self.kept.append(request)
            self.show_news()
            if self.holder is None and request.kind == "execute_request":
                self.submit()

    def pass_on(self, request: Request) -> None:
        if request.is_cell:
            self.running_cells[request.message["msg_id"]] = request
        self.kernel[request.channel].send_multipart(request.frames)

    def from_kernel(self, channel: str, frames: list[bytes]) -> None:
        self.clients[channel].send_multipart(frames)
        if channel == "shell":
            parent = json.loads(self.session.feed_identities(frames)[1][2])
            self.running_cells.pop(parent.get("msg_id"), None)
        if channel == "iopub" and not self.is_ready:
            self.is_ready = bool(self.stdin_handshake and self.stdin_handshake.poll(0))
            if self.is_ready:
                # Why the job waited is of no use to a cell that is run after its start.
                self.unshown = ""
            while self.is_ready and self.kept:
                self.pass_on(self.kept.pop(0))

    def from_holder(self, readable: dict[Any, int]) -> None:
        if not (self.holder and self.holder.stdout and self.holder.stderr):
            return
        output, errors = self.holder.stdout, self.holder.stderr
        if output.fileno() in readable:
            self.poller.unregister(output.fileno())
            if address := output.readline().decode().strip():
                self.connect(address)
        if errors.fileno() in readable:
            text = os.read(errors.fileno(), 65536).decode(errors="replace")
            if not text:
                self.die()
            self.last_words = text
            self.unshown += text
            self.show_news()
            print(text, end="", file=sys.stderr, flush=True)

    def show_news(self) -> None:
        """Shows what the holder has said in the cell that has waited or run for longest, if any."""
        cells = [
            *self.running_cells.values(),
            *(one for one in self.kept if one.is_cell),
        ]
        if cells and self.unshown and self.has_subscriber:
            self.publish(cells[0], "stream", {"name": "stderr", "text": self.unshown})
            self.unshown = ""

    def interrupt(self) -> None:
        """Cells that wait are given up, and the job keeps its place in the queue."""
        if self.is_ready:
            self.ask_kernel("control", "interrupt_request")
            return
        self.fail_kept_cells("KeyboardInterrupt", "the cell was not run")
        self.unshown = self.last_words

    def fail_kept_cells(self, name: str, why: str) -> None:
        error = {"ename": name, "evalue": why, "traceback": [f"{name}: {why}"]}
        for request in self.kept:
            if request.kind == "execute_request":
                self.publish(request, "error", error)
                self.answer(request, {"status": "error", "execution_count": 0, **error})
        self.kept = [one for one in self.kept if one.kind != "execute_request"]

    def die(self) -> None:
        """Exits, since that is how Jupyter learns that a kernel has died."""
        if self.is_shutting_down:
            self.exit(0)
        self.fail_kept_cells("RuntimeError", "the kernel's job did not start")
        self.death_note.write_text(self.last_words + STARTS_ANEW, encoding="utf-8")
        self.exit(1)

    def exit(self, code: int) -> None:
        self.context.destroy()
        sys.exit(code)

    def answer(self, request: Request, content: dict[str, Any]) -> None:
        self.publish(request, "status", {"execution_state": "busy"})
        kind = request.kind.replace("_request", "_reply")
        socket = self.clients[request.channel]
        self.session.send(socket, kind, content, request.message, request.senders)
        self.publish(request, "status", {"execution_state": "idle"})

    def publish(self, request: Request, kind: str, content: dict[str, Any]) -> None:
        self.session.send(
            self.clients["iopub"], kind, content, request.message, kind.encode()
        )

    def ask_kernel(self, channel: str, kind: str) -> None:
        self.session.send(self.kernel[channel], kind, {}, ident=OWN_NAME)


if __name__ == "__main__":
    Proxy(sys.argv[1], sys.argv[2:]).run()
