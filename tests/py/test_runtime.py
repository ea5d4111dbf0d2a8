"""Calls, input checks, artifacts, threads and processes."""

import gc
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors
import torch
from building import assert_close, build_program, normal

import tensorc as tc
from tensorc.dialects import composites
from tensorc.runtime import ArtifactError, DeviceError, Error, InputError, load, machine
from tensorc.runtime.arrays import address_of, dtype_named

W = normal(200, 300)
X = normal(150, 200)


@pytest.fixture(scope="module")
def program():
    def body(b, weight, x):
        return [b.apply("tanh", composites.matmul(b, x, weight(W)))]

    return build_program(body, X, dynamic={0: {0: "rows"}}, threads=2)


@pytest.fixture
def saved(program, tmp_path):
    path = tmp_path / "my model.tcx"
    program.save(path)
    return path


def expected(x):
    return np.tanh(x.astype(np.float64) @ W)


def run_python(script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout


def test_any_layout_of_an_input_gives_the_same_result(program):
    unaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(X.shape)
    layouts = [
        np.asfortranarray(X),
        X[::-1].copy()[::-1],
        np.repeat(X, 2, axis=1)[:, ::2],
        unaligned,
        X.astype(">f4"),
        torch.from_numpy(X).requires_grad_(),
    ]
    [wanted] = program(X)
    assert_close(wanted, expected(X))
    for layout in layouts:
        np.testing.assert_array_equal(program(layout)[0], wanted)
    np.testing.assert_array_equal(program(np.broadcast_to(X[0], X.shape))[0][5], wanted[0])


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ([X[:, :7]], {}, r"must be float32\[rows, 200\], but axis 1 has size 7"),
        ([X[0]], {}, r"must be float32\[rows, 200\], got float32\[200\]"),
        ([X.astype(np.float64)], {}, "got float64"),
        ([X.tolist()], {}, "must be an array, got list"),
        ([np.ma.masked_array(X)], {}, "masked array"),
        ([(torch.from_numpy(X) * 1j).conj().imag], {}, "negated view"),
        ([], {}, "is missing"),
        ([X, X], {}, "takes 1 positional"),
        ([X], {"y": X}, "no input 'y'"),
    ],
)
def test_wrong_inputs(program, args, kwargs, message):
    with pytest.raises(InputError, match=message):
        program(*args, **kwargs)
    assert_close(program(X)[0], expected(X))


def test_keywords_reach_their_own_parameters():
    x, y = normal(3), normal(3) + 5
    program = tc.compile(lambda x, y: x - y, x, y)
    for result in (program(x, y=y), program(y=y, x=x)):
        np.testing.assert_array_equal(result, x - y)
    with pytest.raises(InputError, match="'x' was given twice"):
        program(x, x=y)
    with pytest.raises(InputError, match="no input 'z'"):
        program(x=x, z=y)


def test_addresses_are_numpys():
    read_only = np.frombuffer(bytes(64), np.float32, offset=8)
    for array in (X, X[7:], X[:0], np.array(3), read_only, X.astype(dtype_named("bfloat16"))):
        assert address_of(array) == array.ctypes.data


def test_sizes_are_checked_at_run_time():
    def body(b, _, x, y, z):
        return [b.reshape(b.add(x, y), (4, b.shape(x)[0] // 4)), b.add(x, z)]

    dynamic = {0: {0: "n"}, 1: {0: "n"}, 2: {0: "other"}}
    program = build_program(body, *[normal(8)] * 3, dynamic=dynamic)
    x = normal(12)
    np.testing.assert_array_equal(program(x, x, x[:1])[1], x + x[:1])
    with pytest.raises(InputError, match="number of elements, got 13 and 12"):
        program(*[normal(13)] * 3)
    with pytest.raises(InputError, match="has size 8 where n is 12"):
        program(x, normal(8), x)
    with pytest.raises(InputError, match="cannot broadcast a size of 5 to 12"):
        program(x, x, normal(5))


def test_indices_are_checked_at_run_time():
    x, picks = normal(4), np.array([-1, -4, 3])
    program = build_program(lambda b, _, x, picks: [composites.take(b, x, [picks])], x, picks)
    np.testing.assert_array_equal(program(x, picks)[0], x[picks])
    for bad in (4, -5, 2**62, -(2**63)):
        with pytest.raises(InputError, match=f"index {bad} is out of range for an axis of size 4"):
            program(x, np.array([0, bad, 1]))


def test_sizes_beyond_memory_raise():
    def body(b, _, n):
        return [b.full((b.dim(n), b.dim(n)), 1, W.dtype)]

    program = build_program(body, 3)
    with pytest.raises(DeviceError, match="not enough memory"):
        program(2**24)
    for size in (2**32, 2**62):
        with pytest.raises(InputError, match=r"more than 2\*\*56 elements"):
            program(size)
    with pytest.raises(InputError, match="cannot be negative, got -1"):
        program(-1)
    for bad in (2.0, 2**63, "2"):
        with pytest.raises(InputError):
            program(bad)
    np.testing.assert_array_equal(program(2)[0], np.ones((2, 2)))


def test_results_outlive_their_program(saved):
    loaded = load(saved)
    [first], [second] = loaded(X), loaded(X[:3])
    del loaded
    gc.collect()
    assert first.flags.writeable
    assert_close(first, expected(X))
    assert_close(second, expected(X[:3]))


def test_memory_is_recycled_only_when_no_view_of_it_is_left(program):
    rows = [program(X * scale)[0][7] for scale in range(100)]
    for scale, row in enumerate(rows):
        assert_close(row, expected(X * scale)[7], 1e-4)
    addresses = {program(X)[0].ctypes.data for _ in range(20)}
    assert len(addresses) == 1


def test_loading_and_releasing_leaks_no_descriptors(saved):
    load(saved)(X)
    gc.collect()
    before = len(os.listdir("/proc/self/fd"))
    for _ in range(20):
        load(saved)(X[:1])
    gc.collect()
    assert len(os.listdir("/proc/self/fd")) <= before


def test_an_artifact_is_a_safetensors_file(saved):
    with safetensors.safe_open(saved, "np") as file:
        manifest = json.loads(file.metadata()["tensorc.manifest"])
        [weight] = manifest["variants"][0]["weights"]
        packed = file.get_tensor(f"weights/{weight['name']}")
    np.testing.assert_array_equal(np.hstack(list(packed))[:, :300], W)


def test_damaged_artifacts_are_refused(saved):
    content = saved.read_bytes()
    code = content.index(b"\x7fELF") + 2000
    damaged = {
        "empty file": b"",
        "inside its header": content[:100],
        "is truncated: ": content[:-1],
        "trailing data": content + b"\0",
        "checksum": content[:code] + bytes([content[code] ^ 1]) + content[code + 1 :],
        "format version 9": content.replace(b'"tensorc.format": "1"', b'"tensorc.format": "9"'),
        "does not begin as": b"just some text, and no model",
        "malformed": content[:8] + b"?" + content[9:],
    }
    for message, data in damaged.items():
        saved.write_bytes(data)
        with pytest.raises(ArtifactError, match=message):
            load(saved)
    with pytest.raises(ArtifactError, match="No such file"):
        load(saved.with_name("absent.tcx"))


def test_saving_over_a_loaded_artifact_leaves_it_whole(saved):
    loaded = load(saved)
    build_program(lambda b, _, x: [b.add(x, 1)], X).save(saved)
    assert_close(loaded(X)[0], expected(X))
    np.testing.assert_array_equal(load(saved)(X)[0], X + 1)
    with pytest.raises(ArtifactError, match="cannot write"):
        loaded.save(saved.parent / "absent" / "model.tcx")
    assert [path.name for path in saved.parent.iterdir()] == [saved.name]


def test_calls_from_many_threads(program):
    def call(seed):
        x = normal(1 + seed * 7 % 160, 200, seed=seed)
        assert_close(program(x)[0], expected(x))

    with ThreadPoolExecutor(8) as threads:
        assert len(list(threads.map(call, range(400)))) == 400


def test_the_runtime_imports_nothing_of_the_compiler(saved):
    script = """
import sys, numpy as np
from tensorc.runtime import load
load(sys.argv[1])(np.ones((2, 200), np.float32))
print([name for name in sys.modules if name.startswith(("mlir", "torch", "zig", "tensorc.dial"))])
"""
    assert run_python(script, saved) == "[]\n"


def test_a_forked_child_runs_and_releases(saved):
    script = """
import os, sys, numpy as np
from tensorc.runtime import load
os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
program, x = load(sys.argv[1], threads=3), np.ones((300, 200), np.float32)
[wanted] = program(x)
if os.fork() == 0:
    is_same = np.array_equal(program(x)[0], wanted)
    del program
    os._exit(0 if is_same else 1)
print(os.wait()[1], np.array_equal(program(x)[0], wanted))
"""
    assert run_python(script, saved) == "0 True\n"


@pytest.mark.parametrize(
    "files",
    [
        {"proc/self/cgroup": "0::/a/b\n", "sys/fs/cgroup/a/cpu.max": "50000 100000\n"},
        {
            "proc/self/cgroup": "3:memory:/m\n2:cpu,cpuacct:/job\n",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "100000\n",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
        },
    ],
    ids=["v2", "v1"],
)
def test_thread_count_obeys_cgroups(tmp_path, monkeypatch, files):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {2, 3, 5})
    assert machine.default_threads(tmp_path) == 3
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert machine.default_threads(tmp_path) == 1


def test_bad_options_are_errors_of_ours():
    assert issubclass(tc.CompileError, Error)
    with pytest.raises(tc.CompileError, match="unknown target 'tpu'"):
        tc.compile(np.exp, X, target="tpu")
    with pytest.raises(tc.CompileError, match="cannot compile a int"):
        tc.compile(3)
    with pytest.raises(InputError, match="threads"):
        tc.compile(np.exp, X, threads=0)


def test_a_static_input_is_compared_by_every_element():
    table, x = np.zeros(2000), np.ones(3)
    program = tc.compile(lambda x, t: x + t["a"][0].sum(), x, {"a": (table,)}, static=["t"])
    np.testing.assert_array_equal(program(x, {"a": (table.copy(),)}), x)
    table[1000] = 1
    with pytest.raises(InputError, match="was compiled in"):
        program(x, {"a": (table,)})


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (max, {}, "a function of your own"),
        (lambda x0, *x: x0, {}, "get one name"),
        (np.add, {"dynamic": ["n"]}, "dynamic reads like"),
        (np.add, {"static": 0}, "list of parameter names"),
    ],
)
def test_a_bad_request_is_a_compile_error(source, options, message):
    with pytest.raises(tc.CompileError, match=message):
        tc.compile(source, X, X, **options)
