"""A CUDA program that does what it is told through files: probe.py NAME.

It writes its pid and the UUIDs that CUDA shows it to NAME.seen. Then, as each NAME.N.ask appears,
it takes that many more MiB on its first card, writes to all that it holds, and reports in
NAME.N.answer. It ends when NAME.end appears, or the folder goes.
"""

from __future__ import annotations

import ctypes
import json
import os
import sys
import time
import uuid
from pathlib import Path

OUT_OF_MEMORY = 2
PIECE_MIB = 256
PIECE = ctypes.c_size_t(PIECE_MIB << 20)
LONGEST_LIFE = 1800


class CudaError(Exception):
    def __init__(self, function: str, status: int) -> None:
        super().__init__(f"{function} returned {status}")
        self.status = status


class Cuda:
    def __init__(self) -> None:
        self.library = ctypes.CDLL("libcuda.so.1")
        self.context = ctypes.c_void_p()
        self.pieces: list[ctypes.c_uint64] = []
        self.call("cuInit", 0)

    def call(self, function: str, *arguments: object) -> None:
        status = getattr(self.library, function)(*arguments)
        if status:
            raise CudaError(function, status)

    def device(self, ordinal: int) -> ctypes.c_int:
        device = ctypes.c_int()
        self.call("cuDeviceGet", ctypes.byref(device), ordinal)
        return device

    def uuids(self) -> list[str]:
        # Only the second version tells a MIG slice from its card.
        function = "cuDeviceGetUuid_v2"
        if not hasattr(self.library, function):
            function = "cuDeviceGetUuid"
        count, raw = ctypes.c_int(), ctypes.create_string_buffer(16)
        self.call("cuDeviceGetCount", ctypes.byref(count))
        found = []
        for ordinal in range(count.value):
            self.call(function, raw, self.device(ordinal))
            found.append(str(uuid.UUID(bytes=raw.raw)))
        return found

    def take(self, mib: int) -> dict[str, object]:
        if not self.context:
            self.call(
                "cuDevicePrimaryCtxRetain", ctypes.byref(self.context), self.device(0)
            )
            self.call("cuCtxSetCurrent", self.context)
        refused = False
        try:
            for _ in range(mib // PIECE_MIB):
                piece = ctypes.c_uint64()
                self.call("cuMemAlloc_v2", ctypes.byref(piece), PIECE)
                self.pieces.append(piece)
        except CudaError as error:
            if error.status != OUT_OF_MEMORY:
                raise
            refused = True
        for piece in self.pieces:
            self.call("cuMemsetD8_v2", piece, ctypes.c_ubyte(1), PIECE)
        self.call("cuCtxSynchronize")
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        self.call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
        return {
            "refused": refused,
            "held_mib": len(self.pieces) * PIECE_MIB,
            "free_mib": free.value >> 20,
            "total_mib": total.value >> 20,
        }


def write(path: str, value: object) -> None:
    draft = Path(path + ".draft")
    draft.write_text(json.dumps(value))
    draft.rename(path)


def main(name: str) -> None:
    seen: dict[str, object] = {"pid": os.getpid(), "uuids": []}
    for variable in ("ROTA_GPU_UUIDS", "CUDA_VISIBLE_DEVICES"):
        seen[variable] = os.environ.get(variable)
    try:
        cuda = Cuda()
        seen["uuids"] = cuda.uuids()
    except (OSError, CudaError) as error:
        seen["error"] = str(error)
    write(f"{name}.seen", seen)

    turn, end = 0, time.monotonic() + LONGEST_LIFE
    while Path(f"{name}.seen").exists() and time.monotonic() < end:
        if Path(f"{name}.end").exists():
            return
        question = Path(f"{name}.{turn}.ask")
        if question.exists():
            try:
                if "error" in seen:
                    answer = {"error": seen["error"]}
                else:
                    answer = cuda.take(int(question.read_text()))
            except CudaError as error:
                answer = {"error": str(error)}
            write(f"{name}.{turn}.answer", answer)
            turn += 1
        time.sleep(0.1)


if __name__ == "__main__":
    main(sys.argv[1])
