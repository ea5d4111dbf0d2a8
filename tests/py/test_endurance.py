"""Many calls and many loads, each in a process of its own, whose memory must stay flat."""

import json
import subprocess
import sys

import numpy as np
import pytest
from building import normal

import tensorc as tc

W = normal(16, 256) / 4

PRELUDE = """
import gc, json, os, resource, sys
from concurrent.futures import ThreadPoolExecutor
import numpy as np
from tensorc.runtime import InputError, load

W = np.load(sys.argv[2])
X = np.random.default_rng(0).standard_normal((300, 16)).astype(np.float32)
WANTED = np.tanh(X @ W)

def call(program, start, rows, steps):
    hidden, sums, picked = program(X[start : start + rows], steps, np.array([rows - 1, 0]))
    wanted = WANTED[start : start + rows]
    total = wanted[:, 0]
    for _ in range(steps):
        total = np.cos(total)
    for found, right in ((hidden, wanted), (sums, total), (picked, wanted[[-1, 0]])):
        assert found.shape == right.shape and abs(found - right).max() < 1e-5

def usage():
    gc.collect()
    pages = int(open("/proc/self/statm").read().split()[1])
    return {
        "bytes": pages * resource.getpagesize(),
        "files": len(os.listdir("/proc/self/fd")),
        "maps": len(open("/proc/self/maps").readlines()),
        "threads": len(os.listdir("/proc/self/task")),
    }
"""


def model(x, steps, picks):
    hidden = np.tanh(x @ W)
    total = hidden[:, 0]
    for _ in range(steps):
        total = np.cos(total)
    return hidden, total, hidden[picks]


@pytest.fixture(scope="module")
def usages_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("endurance")
    program = tc.compile(model, normal(5, 16), 2, np.arange(2), dynamic={0: {0: "rows"}})
    program.save(folder / "model.tcx")
    np.save(folder / "w.npy", W)

    def run(script):
        command = [sys.executable, "-c", PRELUDE + script, folder / "model.tcx", folder / "w.npy"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    return run


def test_eight_threads_make_100_000_calls(usages_of):
    usages = usages_of("""
program = load(sys.argv[1], threads=2)

def serve(seed):
    numbers = np.random.default_rng(seed)
    # Mostly small, but with results of all three kinds: copied, wrapped and recycled.
    sizes = np.where(numbers.random(1250) < 0.1, 200, 20)
    for count, rows in enumerate(numbers.integers(1, sizes, endpoint=True).tolist()):
        call(program, count % 100, rows, count % 4)
        if count % 50 == 0:
            try:
                program(X[:rows], 1, np.array([0, rows]))
            except InputError:
                continue
            raise AssertionError("an index out of range was accepted")
    return count + 1

with ThreadPoolExecutor(8) as threads:
    for turn in range(10):
        calls = sum(threads.map(serve, range(8 * turn, 8 * turn + 8)))
        print(json.dumps({"calls": calls, **usage()}))
""")
    assert sum(usage["calls"] for usage in usages) == 100_000
    # Arenas and the cache of results fill at first. A leak of 64 bytes a call would show.
    assert usages[-1]["bytes"] - usages[2]["bytes"] < 4 << 20, usages
    assert usages[-1]["threads"] == usages[2]["threads"]


def test_1_000_loads_and_releases(usages_of):
    first, last = usages_of("""
# The first 200 fill the cache of results with every size.
for count in range(1, 1201):
    call(load(sys.argv[1], threads=2), 0, 1 + count % 200, 2)
    if count in (200, 1200):
        print(json.dumps(usage()))
""")
    assert last.pop("bytes") - first.pop("bytes") < 2 << 20
    assert last.pop("maps") - first.pop("maps") < 10
    assert last == first
