"""Runs a program's aarch64 code and support library under qemu, for `--emulate cpu:aarch64`."""

import ctypes
import functools
import math
import shutil
import subprocess
import tempfile
import threading
import weakref
from pathlib import Path

import numpy as np

from tensorc.lowering import cache, toolchain
from tensorc.runtime import DeviceError, InputError, Program, artifact, native
from tensorc.runtime.calls import Call
from tensorc.runtime.state import State

TARGET = "cpu:aarch64"
LIBRARIES = Path("/usr/aarch64-linux-gnu")
# The oldest kind of core that the target promises to run on.
COMMAND = ["qemu-aarch64", "-cpu", "cortex-a53", "-L", str(LIBRARIES)]
UNALLOCATED = -1


def obstacle():
    if shutil.which(COMMAND[0]) and (LIBRARIES / "lib" / "libc.so.6").exists():
        return None
    return (
        f"{TARGET} runs under {COMMAND[0]}, with the C library in {LIBRARIES}. On Debian or "
        "Ubuntu: apt-get install qemu-user libc6-arm64-cross"
    )


def install():
    """From now on, a program for `TARGET` runs under qemu."""
    open_natively = Program._open

    def open_anywhere(program):
        manifest = program._artifact.manifest
        if [variant.target for variant in manifest.variants] != [TARGET]:
            return open_natively(program)
        code = QemuCode(program._artifact, program._threads)
        state = program._state = State(program._artifact.initial_state())
        return code, {entry.name: Call(entry, code, state) for entry in manifest.entry_points}

    Program._open = open_anywhere


@functools.cache
def _driver():
    source = Path(__file__).with_name("qemu_driver.c").read_bytes()
    header = toolchain.package_files("tensorc.lowering", "support")["abi.h"]

    def build():
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "driver.c").write_bytes(source)
            (folder / "abi.h").write_bytes(header)
            flags = ["-target", "aarch64-linux-gnu.2.28", "-O1", "-s"]
            toolchain.zig(folder, "cc", *flags, "driver.c", "-o", "driver")
            return (folder / "driver").read_bytes()

    return cache.cached([source, header], build)


def _stop(process, folder):
    process.kill()
    process.communicate()
    folder.cleanup()


class QemuCode:
    """What `Call` needs of a `NativeCode`. Tensors are copied to the other process and back."""

    def __init__(self, loaded, threads):
        [self.variant] = loaded.manifest.variants
        self._lock = threading.Lock()
        self._allocated = {}
        files = {
            "./driver": _driver(),
            "./support.so": loaded.libraries[artifact.support_name(self.variant)],
            "./code.so": loaded.libraries[artifact.code_name(self.variant)],
        }
        folder = tempfile.TemporaryDirectory()
        for name, content in files.items():
            Path(folder.name, name).write_bytes(content)
            Path(folder.name, name).chmod(0o700)
        counts = threads, self.variant.slot_count, len(self.variant.weights)
        self._process = subprocess.Popen(
            [*COMMAND, *files, *map(str, counts)],
            cwd=folder.name,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        weakref.finalize(self, _stop, self._process, folder)
        for weight in loaded.weights(self.variant):
            self._send(weight.tobytes())

    def function(self, entry):
        return entry

    def call(self, entry, tensors):
        specs = [*entry.arguments, *entry.results]
        starts = np.cumsum([0, *(1 + len(spec.shape) for spec in specs)])
        words = np.ctypeslib.as_array((ctypes.c_int64 * int(starts[-1])).from_address(tensors))
        records = np.split(words, starts[1:-1])
        with self._lock:
            self._request(entry, words, starts, records)
            status, check, *shown = self._receive_words(6)
            if status == native.CHECK_FAILED:
                raise InputError(self.variant.checks[check].format(*shown))
            if status:
                raise DeviceError(f"there is not enough memory, or else status {status}")
            for spec, record in zip(entry.results, records[len(entry.arguments) :], strict=True):
                record[1:] = self._receive_words(len(spec.shape))
                data = self._receive(_byte_count(spec, record))
                if not record[0]:
                    memory = np.empty(len(data) + 1, np.uint8)
                    record[0] = memory.ctypes.data
                    self._allocated[memory.ctypes.data] = memory[:-1]
                ctypes.memmove(int(record[0]), data, len(data))

    def adopt(self, address, shape, dtype):
        return self._allocated.pop(address).view(dtype).reshape(shape)

    def release(self, address):
        self._allocated.pop(address, None)

    def _request(self, entry, words, starts, records):
        rows, contents, states = [], [], {}
        for n, spec in enumerate([*entry.arguments, *entry.results]):
            owner = states.setdefault(spec.state, n) if spec.state else n
            if not records[n][0]:
                owner = UNALLOCATED
            elif owner == n:
                memory = ctypes.c_char * _byte_count(spec, records[n])
                contents.append(memory.from_address(int(records[n][0])))
            item_size = spec.numpy_dtype.itemsize if n >= len(entry.arguments) else 0
            rows.append([starts[n], len(spec.shape), item_size, owner])
        self._send(entry.symbol.encode() + b"\0")
        self._send(words.tobytes())
        self._process.stdin.write(np.int64(len(rows)).tobytes())
        for content in [np.array(rows, np.int64).tobytes(), *contents]:
            self._send(content)
        self._process.stdin.flush()

    def _send(self, data):
        self._process.stdin.write(np.int64(len(data)).tobytes())
        self._process.stdin.write(data)

    def _receive(self, size):
        data = self._process.stdout.read(size)
        assert len(data) == size, f"the program ended with status {self._process.wait()}"
        return data

    def _receive_words(self, count):
        return np.frombuffer(self._receive(8 * count), np.int64).tolist()


def _byte_count(spec, record):
    return math.prod(record[1:].tolist()) * spec.numpy_dtype.itemsize
