"""The stand-in drivers refuse what real ones do, and delay what real ones may."""

import ctypes
import subprocess
import sys
import threading
from ctypes import byref, c_float, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path

import numpy as np
import pytest
from emulated import CDNA, CUDA, Driver, DriverError, load, pointers_to, register, store
from numpy.testing import assert_array_equal

from tensorc.emulator import driver as stand_ins
from tensorc.lowering import toolchain

# y = 2 y + x
STEP = f"""
{load("%u", "%x", "%thread", "i32")} {load("%v", "%y", "%thread", "i32")}
%twice = arith.addi %v, %v : i32
%sum = arith.addi %twice, %u : i32
{store("%sum", "%y", "%thread", "i32")}"""


@pytest.fixture(params=[CUDA, CDNA])
def driver(request):
    with Driver(request.param).current() as driver:
        yield driver


@pytest.fixture
def step(driver):
    module = driver.create("cuModuleLoadData", register(driver.target.name, "x y", STEP, 32))
    yield driver.create("cuModuleGetFunction", module, b"k")
    driver.stand_in.recover()
    driver("cuModuleUnload", module)


@pytest.fixture
def filled(driver):
    made = []

    def make(value, count=32):
        made.append(driver.upload(np.full(count, value, np.int32)))
        driver("cuStreamSynchronize", None)
        return made[-1]

    yield make
    driver.stand_in.recover()
    for address in made:
        driver("cuMemFree_v2", address)


def read(driver, address, stream=None):
    values = np.zeros(32, np.int32)
    driver.download(values, address, stream)
    driver("cuStreamSynchronize", stream)
    return values


def test_work_waits_for_its_own_stream_to_be_synchronised(driver, step, filled):
    x, y, result = filled(1), filled(3), np.zeros(32, np.int32)
    stream = driver.create("cuStreamCreate", 1)
    driver.launch(step, [x, y], 1, 32, stream=stream)
    driver.download(result, y, stream)
    assert_array_equal(read(driver, y), 3)
    assert_array_equal(result, 0)
    driver("cuStreamSynchronize", stream)
    assert_array_equal(result, 7)
    driver("cuStreamDestroy_v2", stream)
    with pytest.raises(DriverError, match="not that of a live stream"):
        driver("cuStreamSynchronize", stream)


def test_the_null_stream_waits_for_a_blocking_one(driver, step, filled):
    x, y = filled(1), filled(3)
    stream = driver.create("cuStreamCreate", 0)
    driver.launch(step, [x, y], 1, 32, stream=stream)
    assert_array_equal(read(driver, y), 7)
    driver("cuStreamDestroy_v2", stream)


def test_fresh_memory_is_poisoned_and_fills_and_copies_are_exact(driver, filled):
    x, y = filled(5), driver.create("cuMemAlloc_v2", c_size_t(128))
    driver("cuMemsetD32Async", y, 0x01020304, c_size_t(2), None)
    driver("cuMemsetD8Async", c_uint64(y.value + 8), 1, c_size_t(4), None)
    driver("cuMemcpyDtoDAsync_v2", c_uint64(y.value + 12), x, c_size_t(4), None)
    assert_array_equal(read(driver, y), [0x01020304] * 2 + [0x01010101, 5] + [-1] * 28)
    driver("cuMemFree_v2", y)
    with pytest.raises(DriverError, match="freed"):
        read(driver, y)
    with pytest.raises(DriverError, match="cannot free"):
        driver("cuMemFree_v2", y)


def test_copies_check_both_sides(driver, filled):
    x, host = filled(0), np.zeros(64, np.int32)
    on_host = c_void_p(host.ctypes.data)
    for name, to, source, size, fault in [
        ("cuMemcpyHtoDAsync_v2", on_host, on_host, 4, "not device memory"),
        ("cuMemcpyHtoDAsync_v2", x, x, 4, "not host memory"),
        ("cuMemcpyDtoHAsync_v2", on_host, x, 129, "129 bytes at offset 0 of a buffer of 128"),
        ("cuMemcpyDtoDAsync_v2", c_uint64(x.value + 4), x, 8, "overlap"),
    ]:
        with pytest.raises(DriverError, match=fault):
            driver(name, to, source, c_size_t(size), None)
    with pytest.raises(DriverError, match="out of memory"):
        driver.create("cuMemAlloc_v2", c_size_t(1 << 62))


def test_launch_limits(driver, step, filled):
    arguments, most = [filled(0), filled(0)], driver.target.shared_bytes
    for blocks, threads, shared, fault in [
        (0, 32, 0, "cannot run 0 blocks"),
        (1, 2048, 0, "cannot run 1 blocks of 2048"),
        (1, 64, 0, "compiled for 32 threads"),
        (1, 32, most + 1, "bytes of shared memory"),
    ]:
        with pytest.raises(DriverError, match=fault):
            driver.launch(step, arguments, blocks, threads, shared)
    if driver.target.is_nvidia:
        with pytest.raises(DriverError, match="allowed 49152"):
            driver.launch(step, arguments, 1, 32, (48 << 10) + 1)
        with pytest.raises(DriverError, match="a block has"):
            driver("cuFuncSetAttribute", step, 8, most + 1)
        driver("cuFuncSetAttribute", step, 8, most)
    driver.launch(step, arguments, 1, 32, most)


def test_a_fault_is_reported_late_and_stays(driver, step, filled):
    x, short = filled(1), filled(0, count=31)
    driver.launch(step, [x, short], 1, 32)
    for call in [("cuStreamSynchronize", None), ("cuMemsetD8Async", x, 0, c_size_t(4), None)]:
        with pytest.raises(DriverError, match="thread 31: out-of-bounds load"):
            driver(*call)
    driver.stand_in.recover()
    assert_array_equal(read(driver, x), 1)


def test_a_new_program_clears_only_a_fault_that_was_reported(driver, step, filled):
    x, y, short = filled(1), filled(3), filled(0, count=31)
    stream = driver.create("cuStreamCreate", 1)
    driver.launch(step, [x, y], 1, 32, stream=stream)
    driver.launch(step, [x, short], 1, 32)
    with pytest.raises(DriverError):
        driver("cuMemFree_v2", c_uint64(0))
    register(driver.target.name, "x y", STEP, 32)
    with pytest.raises(DriverError, match="out-of-bounds"):
        read(driver, y)
    register(driver.target.name, "x y", STEP, 32)
    assert_array_equal(read(driver, y), 7)
    driver("cuStreamDestroy_v2", stream)


def test_cuda_needs_a_context_on_the_calling_thread():
    with Driver(CUDA).current() as driver:
        statuses = []
        thread = threading.Thread(target=lambda: statuses.append(driver.library.cuCtxSynchronize()))
        thread.start()
        thread.join()
        assert [*statuses, driver.library.cuCtxSynchronize()] == [201, 0]


def test_events_have_no_time_until_they_complete(driver):
    start, end = (driver.create("cuEventCreate", 0) for _ in range(2))
    time = c_float(-1)
    for event in (start, end):
        driver("cuEventRecord", event, None)
    with pytest.raises(DriverError, match="not completed"):
        driver("cuEventElapsedTime", byref(time), start, end)
    driver("cuEventSynchronize", end)
    driver("cuEventElapsedTime", byref(time), start, end)
    assert time.value >= 0
    for event in (start, end):
        driver("cuEventDestroy_v2", event)


def kernel_node(driver, function, words):
    shape = c_uint * 3
    fields = {
        "function": function,
        "grid": shape(1, 1, 1),
        "block": shape(32, 1, 1),
        "shared": c_uint(0),
        "arguments": ctypes.cast(pointers_to(words), ctypes.POINTER(c_void_p)),
        "extra": c_void_p(),
    }
    hip_order = ["block", "extra", "function", "grid", "arguments", "shared"]
    order = fields if driver.target.is_nvidia else hip_order

    class Node(ctypes.Structure):
        _fields_ = [(name, type(fields[name])) for name in order]

    return byref(Node(**fields))


@pytest.mark.parametrize("is_chained", [True, False])
def test_graphs_keep_only_the_order_that_they_are_given(driver, step, filled, is_chained):
    one, ten, y = filled(1), filled(10), filled(0)
    graph, nodes = driver.create("cuGraphCreate", 0), []
    for x in (one, ten):
        after = (c_uint64 * 1)(*nodes), c_size_t(len(nodes) * is_chained)
        node = kernel_node(driver, step, [x, y])
        nodes.append(driver.create("cuGraphAddKernelNode_v2", graph, *after, node))
    runnable = driver.create("cuGraphInstantiateWithFlags", graph, c_uint64(0))
    driver("cuGraphLaunch", runnable, None)
    # An update reaches later launches only.
    update = kernel_node(driver, step, [one, y])
    driver("cuGraphExecKernelNodeSetParams_v2", runnable, nodes[1], update)
    driver("cuGraphLaunch", runnable, None)
    assert_array_equal(read(driver, y), 4 * (12 if is_chained else 21) + 3)
    driver("cuGraphDestroy", graph)
    driver("cuGraphExecDestroy", runnable)


def test_unloaded_code_is_freed(driver):
    def mappings():
        return Path("/proc/self/maps").read_text().count("tensorc-kernels")

    image = register(driver.target.name, "x y", STEP, 32)
    before = mappings()
    for _ in range(2):
        module = driver.create("cuModuleLoadData", image)
        function = driver.create("cuModuleGetFunction", module, b"k")
        assert mappings() > before
        driver("cuModuleUnload", module)
        assert mappings() <= before
    with pytest.raises(DriverError, match="not that of a live function"):
        driver.launch(function, [], 1, 32)
    with pytest.raises(DriverError, match="no code for this image"):
        driver.create("cuModuleLoadData", image[:-1])


def test_stand_ins_with_equal_histories_keep_their_own_code():
    script = """
import numpy as np
from emulated import CDNA, CUDA, Driver, register, run, store
with Driver(CUDA).current() as driver:
    driver.create("cuModuleLoadData", register(CUDA, "y", store("%c1", "%y", "%c0", "i32"), 1))
y = np.zeros(1, np.int32)
run(CDNA, store("%c2", "%y", "%c0", "i32"), threads=1, y=y)
print(y)"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parent, capture_output=True, text=True
    )
    assert done.stdout == "[2]\n", done.stderr


def test_only_the_latest_64_unloaded_images_are_kept():
    with Driver(CUDA).current() as driver:
        images = [register(CUDA, "", "", 1) for _ in range(65)]
        for image in [*images, images[1]]:
            driver("cuModuleUnload", driver.create("cuModuleLoadData", image))
        with pytest.raises(DriverError, match="no code for this image"):
            driver.create("cuModuleLoadData", images[0])


def test_hooks_count_calls_and_objects_and_inject_failures():
    with Driver(CUDA).current() as driver:
        hooks = driver.stand_in
        calls, events = hooks.calls("cuEventCreate"), hooks.live()["events"]
        with hooks.failing("cuEventCreate", status=2, after=1) as failure:
            first = driver.create("cuEventCreate", 0)
            with pytest.raises(DriverError) as caught:
                driver.create("cuEventCreate", 0)
            second = driver.create("cuEventCreate", 0)
        assert (failure.happened, caught.value.status) == (True, 2)
        assert (hooks.calls("cuEventCreate"), hooks.live()["events"]) == (calls + 3, events + 2)
        with hooks.failing(after=2) as failure:
            driver("cuEventDestroy_v2", first)
            driver("cuEventDestroy_v2", second)
        assert (failure.happened, hooks.live()["events"]) == (False, events)
        with hooks.reporting(None), pytest.raises(DriverError, match="no device"):
            driver("cuInit", 0)
        with pytest.raises(ValueError, match="cuMemAlloc"):
            hooks.calls("cuMemAlloc")


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_the_native_code_compiles_for_both_hosts_without_warnings(machine, tmp_path):
    sources = sorted(map(str, (Path(stand_ins.__file__).parent / "native").glob("*.c")))
    flags = ["-target", f"{machine}-linux-gnu", "-Wall", "-Werror", "-g0", "-O1"]
    toolchain.zig(tmp_path, "cc", *flags, "-c", *sources, "-o", "driver.o")
    assert b"cuLaunchKernel" in (tmp_path / "driver.o").read_bytes()
