"""`Program.profile` and `tc-run --profile`: what they count, and the trace. No time is judged."""

import collections
import gc
import inspect
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from building import assert_close, normal

import tensorc as tc
from tensorc import emulator
from tensorc.lowering import abi
from tensorc.runtime import DeviceError, InputError, native, recorder

pytestmark = pytest.mark.cpu_only

W, TABLE = normal(64, 64), normal(5000, 64)
X = normal(96, 64)


def layers(x):
    for _ in range(2):
        x = np.tanh(x @ W)
    return np.tanh(x @ W)


def iterate(x, n):
    for _ in range(n):
        x = np.tanh(x[::-1])
    return x


def line_of(function, offset):
    return f"{__file__}:{inspect.getsourcelines(function)[1] + offset}"


def spans(profile, tmp_path, category):
    profile.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    tracks = {x["tid"]: x["args"]["name"] for x in events if x["ph"] == "M"}
    return [x | {"track": tracks[x["tid"]]} for x in events if x.get("cat") == category]


@pytest.fixture(autouse=True)
def only_here(default_target):
    if default_target != "cpu":
        pytest.skip("names its own targets")


@pytest.fixture(scope="module")
def program():
    return tc.compile(layers, X, dynamic={0: {0: "rows"}}, threads=2)


@pytest.mark.parametrize("rows", [0, 7, 300])
def test_work_follows_dynamic_sizes_and_source_lines(program, rows):
    x = normal(rows, 64)
    profile = program.profile(x=x)
    assert_close(profile.result, layers(x))
    products = {k.source: k for k in profile.kernels if k.op == "product ?x64 over 64, tanh"}
    calls = {line_of(layers, 2): 2, line_of(layers, 3): 1}
    assert {source: kernel.calls for source, kernel in products.items()} == calls
    for kernel in products.values():
        assert kernel.flops == kernel.calls * x.size * (2 * 64 + 1)
        assert kernel.bytes == kernel.calls * (2 * x.nbytes + W.nbytes)
        assert 0 < kernel.seconds < profile.seconds and kernel.roofline > 0
    assert os.path.basename(line_of(layers, 3)) in str(profile)


def test_only_what_is_gathered_or_sliced_counts_as_read():
    def pick(x, rows):
        return TABLE[rows], -x[:8]

    rows = np.arange(32)
    profile = tc.compile(pick, X, rows).profile(X, rows)
    moved = {kernel.op: kernel.bytes for kernel in profile.kernels}
    assert moved["32x64"] == 2 * TABLE[rows].nbytes + rows.nbytes
    assert moved["8x64, neg"] == 2 * X[:8].nbytes


def test_the_trace_has_each_task_once_inside_its_kernel(program, tmp_path):
    profile = program.profile(normal(2000, 64))
    kernels, tasks = (spans(profile, tmp_path, category) for category in ("kernel", "task"))
    assert len(kernels) == sum(kernel.calls for kernel in profile.kernels)
    assert {x["track"] for x in kernels} == {"caller"}
    assert {x["track"] for x in tasks} <= {"caller", "worker 1"}
    counts = []
    for kernel in kernels:
        inside = [x for x in tasks if 0 <= x["ts"] - kernel["ts"] <= kernel["dur"] - x["dur"]]
        assert {x["name"] for x in inside} <= {kernel["name"]}
        seen = collections.Counter(x["args"]["task"] for x in inside)
        assert seen.keys() == set(range(len(seen)))
        counts.append(len(inside))
    assert sum(counts) == len(tasks) and max(counts) > 1


def test_nothing_is_recorded_after_a_profile_or_its_failure(program):
    profile = program.profile(X)
    count = profile._recorder.event_count
    with pytest.raises(InputError, match="axis 1 has size 3"):
        program.profile(normal(4, 3))
    gc.collect()
    assert_close(program(X), layers(X))
    assert profile._recorder.event_count == count


def test_a_long_loop_is_counted_whole_and_traced_in_part(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_EVENTS", 50)
    x = normal(8)
    profile = tc.compile(iterate, x, 3, dynamic={0: {0: "n"}}).profile(x, 10_000)
    assert [kernel.calls for kernel in profile.kernels] == [10_000]
    assert len(spans(profile, tmp_path, "kernel") + spans(profile, tmp_path, "task")) == 50
    for text in (str(profile), (tmp_path / "trace.json").read_text()):
        assert "The trace holds the first 50 of " in text


def test_tiny_kernels_in_loops_are_the_hosts():
    x = normal(256)
    profile = tc.compile(iterate, x, 3).profile(x, 5)
    assert_close(profile.result, iterate(x, 5))
    assert profile.kernels == [] and "100.0%" in str(profile).splitlines()[1]


def test_tc_run_needs_no_compiler_and_keeps_text_as_text(tmp_path):
    name = 'a"b\\\n\x1b[31m</script>{0}é.py'
    scope = {"np": np}
    exec(compile("def f(x): return np.exp(x)", name, "exec"), scope)
    tc.compile(scope["f"], X).save(tmp_path / "m.tcx")
    np.save(tmp_path / "x.npy", X)
    script = "import sys; sys.modules['mlir'] = None; from tensorc.tools.run import main; main()"
    command = [sys.executable, "-c", script, "m.tcx", "--input=x=x.npy", "--profile=t.json"]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert "96x64, exp" in printed and "GFLOP/s in float32" in printed and "\x1b" not in printed
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert [x["args"]["source"] for x in events if x.get("cat") == "kernel"] == [f"{name}:1"]


@pytest.mark.parametrize("target", ["cuda:sm_80", "rocm:gfx942"])
def test_a_gpu_is_timed_by_device_events(target, tmp_path):
    x, driver = normal(8), emulator.stand_in(target)
    gc.collect()
    before = driver.live()["events"]
    program = tc.compile(iterate, x, 3, target=target, emulate=True)
    record = "cuEventRecord" if target.startswith("cuda") else "hipEventRecord"
    with driver.failing(record, status=1, after=4), pytest.raises(DeviceError, match=record):
        program.profile(x, 5)
    # More launches than the runtime keeps events for.
    profile = program.profile(x, 300)
    assert_close(profile.result, iterate(x, 300))
    [kernel] = profile.kernels
    assert (kernel.calls, kernel.flops, kernel.roofline) == (300, 300 * x.size, None)
    assert "unknown" in str(profile)
    events = spans(profile, tmp_path, "kernel")
    assert [x["track"] for x in events] == ["device"] * 300
    assert sum(x["dur"] for x in events) == pytest.approx(kernel.seconds * 1e6, abs=1)
    recorded = driver.calls(record)
    program(x, 3)
    assert driver.calls(record) == recorded
    del program
    gc.collect()
    assert driver.live()["events"] == before


@pytest.mark.parametrize("field", abi.Field)
def test_the_runtime_and_the_generated_code_agree_on_the_context(field):
    assert getattr(native.Context, field.name.lower()).offset == 8 * field
