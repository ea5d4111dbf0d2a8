"""The CUDA and HIP runtimes, on the stand-in drivers: loading, graphs, state, threads, failures."""

import ctypes.util
import functools
import gc
import itertools
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from building import assert_close, normal

import tensorc as tc
from tensorc import emulator
from tensorc.lowering import toolchain
from tensorc.runtime import ArtifactError, DeviceError, InputError, Program, load
from tensorc.runtime.artifact import Artifact, code_name

CUDA, ROCM = "cuda:sm_80", "rocm:gfx942"
NAMES = {
    "launch": {CUDA: "cuLaunchKernel", ROCM: "hipModuleLaunchKernel"},
    "instantiate": {CUDA: "cuGraphInstantiateWithFlags", ROCM: "hipGraphInstantiateWithFlags"},
    "replay": {CUDA: "cuGraphLaunch", ROCM: "hipGraphLaunch"},
    "allocate": {CUDA: "cuMemAlloc_v2", ROCM: "hipMalloc"},
    "upload": {CUDA: "cuMemcpyHtoDAsync_v2", ROCM: "hipMemcpyHtoDAsync"},
    "wait": {CUDA: "cuStreamSynchronize", ROCM: "hipStreamSynchronize"},
}
OUT_OF_MEMORY = 2
W = normal(6, 8)
X = normal(5, 8)
PICKS = np.array([3, -1, 0])


def chain(x, picks, scale):
    """Several kernels in a row, a weight, an index check, and scalars in and out."""
    y = np.tanh(x + W[picks].sum(0)) * scale
    y = y - y.max(0)
    y = y - y.sum(1, keepdims=True)
    y = y - y.min(0)
    return y, float(y.sum())


def iterate(x, n):
    for step in range(n):
        x = np.tanh(x[::-1] + step % 3)
    return x


def growing(x, n):
    total = np.zeros(8, np.float32)
    for size in range(1, n):
        wide = np.tanh(np.arange(size).astype(np.float32)[:, None] / 9 + x[0])
        total = total + (wide - wide.mean(0)).max(0)
    return total


EXAMPLES = {chain: (X, PICKS, 0.5), iterate: (X, 3), growing: (X, 3)}


@functools.cache
def compiled(function, target):
    dynamic = {0: {0: "rows"}}
    program = tc.compile(
        function, *EXAMPLES[function], dynamic=dynamic, target=target, emulate=True
    )
    # The stand-in forgets the kernels of programs that are not loaded.
    program.entry("main")
    return program


def fresh(function, target):
    """A program that has not touched the driver yet."""
    return Program(compiled(function, target)._artifact, driver=emulator.stand_in(target).path)


def check_chain(program, x=X, picks=PICKS, scale=0.5):
    (found, total), (wanted, wanted_total) = program(x, picks, scale), chain(x, picks, scale)
    assert_close(np.asarray(found), wanted)
    assert total == pytest.approx(wanted_total, rel=1e-4)


@pytest.fixture(params=[CUDA, ROCM])
def target(request):
    return request.param


@pytest.fixture
def driver(target):
    return emulator.stand_in(target)


@pytest.fixture
def counted(target, driver):
    def run(action):
        before = {kind: driver.calls(names[target]) for kind, names in NAMES.items()}
        action()
        return {kind: driver.calls(names[target]) - before[kind] for kind, names in NAMES.items()}

    return run


def test_without_a_driver_a_program_saves_but_does_not_load(target, tmp_path):
    if ctypes.util.find_library("cuda" if target == CUDA else "amdhip64"):
        pytest.skip("this machine has the driver")
    check_chain(fresh(chain, target))
    compiled(chain, target).save(tmp_path / "model.tcx")
    library = "libcuda.so.1" if target == CUDA else "libamdhip64.so"
    with pytest.raises(DeviceError, match=f"cannot run {target}: there is no .* {library}"):
        load(tmp_path / "model.tcx")
    with pytest.raises(DeviceError, match="there is no"):
        Program(compiled(chain, target)._artifact)(X, PICKS, 0.5)


def test_the_device_code_is_covered_by_the_checksum(tmp_path):
    compiled(chain, CUDA).save(path := tmp_path / "model.tcx")
    path.write_bytes(path.read_bytes().replace(b".target sm_80", b".target sm_86"))
    with pytest.raises(ArtifactError, match="checksum"):
        load(path)


@pytest.mark.parametrize(
    ("target", "device", "message"),
    [
        (CUDA, None, "there is no GPU: cuInit failed with CUDA_ERROR_NO_DEVICE"),
        (ROCM, None, "there is no GPU: hipInit failed with hipErrorNoDevice"),
        (CUDA, "cuda:sm_75", "cannot run cuda:sm_80: its GPU, .*, is sm_75"),
        (ROCM, "rocm:gfx90a", "cannot run rocm:gfx942: its GPU, .*, is gfx90a"),
    ],
)
def test_a_gpu_that_cannot_run_the_code(target, driver, device, message):
    program = fresh(chain, target)
    with driver.reporting(device), pytest.raises(DeviceError, match=message):
        program(X, PICKS, 0.5)
    check_chain(program)


def test_ptx_runs_on_later_gpus():
    with emulator.stand_in(CUDA).reporting("cuda:sm_120"):
        check_chain(fresh(chain, CUDA))


def test_old_drivers():
    with pytest.raises(DeviceError, match="CUDA driver is too old, as it lacks cuInit"):
        Program(compiled(chain, CUDA)._artifact, driver="libm.so.6")(X, PICKS, 0.5)
    failing = emulator.stand_in(CUDA).failing("cuModuleLoadDataEx", status=222)
    with failing, pytest.raises(DeviceError, match="too old for this program's PTX"):
        fresh(chain, CUDA)(X, PICKS, 0.5)


def test_repeated_calls_replay_a_graph_and_allocate_nothing(target, counted):
    program = fresh(chain, target)
    first = counted(lambda: check_chain(program))
    assert first["launch"] >= 4
    assert first["replay"] == 0
    for _ in range(8):
        check_chain(program)
    for seed in range(3):
        later = counted(functools.partial(check_chain, program, normal(5, 8, seed=seed)))
        assert later["replay"] >= 1
        assert later["launch"] <= first["launch"] - 4
        assert (later["instantiate"], later["allocate"], later["upload"]) == (0, 0, 2)


def test_replay_follows_sizes_scalars_and_addresses(target, counted):
    program, rng = fresh(chain, target), np.random.default_rng(0)
    kept = []

    def calls():
        for seed in range(40):
            x, scale = normal(int(rng.choice([2, 3, 70])), 8, seed=seed), float(rng.integers(1, 3))
            check_chain(program, x, rng.integers(-6, 6, 3), scale)
            if seed % 16 == 0:
                kept.append(program.to_device(x))

    assert counted(calls)["replay"] >= (30 if target == CUDA else 5)


def test_a_long_loop_is_sent_in_runs(target, driver, counted):
    program, before = fresh(iterate, target), driver.live()
    for _ in range(2):
        last = counted(lambda: assert_close(program(X, 1700), iterate(X, 1700)))
    assert last["replay"] >= 3
    for n in range(3, 90):
        for _ in range(2):
            assert_close(program(X, n), iterate(X, n))
    assert 0 < driver.live()["execs"] - before["execs"] <= 64


def test_slots_grow_under_recorded_work(target, counted):
    program = fresh(growing, target)
    calls = counted(lambda: assert_close(program(X, 120), growing(X, 120)))
    assert 4 < calls["allocate"] < 40


def test_empty_tensors_and_no_kernels(target):
    assert fresh(iterate, target)(X[:0], 2).shape == (0, 8)
    program = tc.compile(lambda x, n: (x, n + 1), X, 1, target=target, emulate=True)
    assert program._manifest.variants[0].kernels == []
    same, n = program(X, 4)
    np.testing.assert_array_equal(same, X)
    assert n == 5


def test_index_errors_leave_the_program_usable(target):
    program = fresh(chain, target)
    for _ in range(3):
        with pytest.raises(InputError, match="index 6 is out of range for an axis of size 6"):
            program(X, np.array([0, 6, 1]), 0.5)
        check_chain(program)


def test_sizes_past_the_limits(target):
    def count(n):
        return np.tanh(np.arange(n).astype(np.float32))

    program = tc.compile(count, 3, target=target, emulate=True)
    with pytest.raises(DeviceError, match=r"not enough GPU memory: .* \d+ bytes"):
        program(2**50)
    assert_close(program(9), count(9))


@pytest.mark.parametrize(("target", "most"), [(CUDA, 2**31 - 1), (ROCM, 2**24 - 1)])
def test_a_grid_past_the_vendors_limit(target, most):
    artifact = compiled(iterate, target)._artifact
    [entry], [variant] = artifact.manifest.entry_points, artifact.manifest.variants
    source = f"""#include "abi.h"
int64_t {entry.symbol}(tc_context *context, int64_t *tensors) {{
  tc_grid grid = {{.blocks = *(int64_t *)tensors[3], .threads = 256}};
  return context->device->launch_grid(context, &grid);
}}"""
    files = toolchain.package_files("tensorc.lowering", "support") | {"host.c": source.encode()}
    code = toolchain.compile_c(files, ["host.c"], variant.machine, ["-mcpu=baseline"])
    host = {code_name(variant): toolchain.link([code])}
    changed = Artifact.assemble(artifact.manifest, artifact.libraries | host, None)
    program = Program(changed, driver=emulator.stand_in(target).path)
    with pytest.raises(DeviceError, match=f"too large: .* at most {most} blocks, not {most + 1}"):
        program(X, most + 1)


def test_state_stays_on_the_device(target, counted, tmp_path):
    (tmp_path / "log.mlir").write_text("""
!log = tensor<300xf32>
!n = tensor<i64>
func.func @record(%log: !log {tc.state = "log"}, %n: !n {tc.state = "n"}, %x: tensor<1xf32>,
                  %at: index) -> (!log {tc.state = "log"}, !n {tc.state = "n"}) {
  %old = tensor.extract_slice %log[%at] [1] [1] : !log to tensor<1xf32>
  %sum = "tc.add"(%old, %x) : (tensor<1xf32>, tensor<1xf32>) -> tensor<1xf32>
  %new = tensor.insert_slice %sum into %log[%at] [1] [1] : tensor<1xf32> into !log
  %one = arith.constant dense<1> : !n
  %next = "tc.add"(%n, %one) : (!n, !n) -> !n
  return %new, %next : !log, !n
}
func.func @read(%log: !log {tc.state = "log"}, %n: !n {tc.state = "n"}) -> (!log, !n) {
  return %log, %n : !log, !n
}""")
    program = tc.compile(tmp_path / "log.mlir", target=target, emulate=True)
    record, one = program.entry("record"), np.ones(1, np.float32)
    assert counted(lambda: record(one, 299))["upload"] == 1
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda at: record(one, at % 3), range(60)))
    with pytest.raises(InputError, match="index 300 is out of range"):
        record(one, 300)
    log, count = program.entry("read")()
    np.testing.assert_array_equal(log, np.bincount([299, *[0, 1, 2] * 20]))
    assert count == 61


def test_calls_from_many_threads(target, driver):
    gc.collect()
    program, before = fresh(chain, target), driver.live()

    def call(seed):
        check_chain(program, normal(2 + seed % 7, 8, seed=seed), PICKS, seed + 1.0)

    with ThreadPoolExecutor(6) as threads:
        assert len(list(threads.map(call, range(120)))) == 120
    assert driver.live()["modules"] == before["modules"] + 1


def test_device_time(target):
    timed = fresh(iterate, target).entry("main").timed
    result, seconds = timed(X, 5)
    assert_close(result, iterate(X, 5))
    assert seconds > 0


def test_a_failure_names_the_call_and_the_kernel(target, driver):
    program = fresh(iterate, target)
    x = program.to_device(X)
    for kind in ("launch", "wait"):
        name = NAMES[kind][target]
        message = f"{name} failed with (CUDA_ERROR_ILLEGAL_ADDRESS|hipErrorIllegalAddress).*kernel"
        with driver.failing(name, status=700), pytest.raises(DeviceError, match=message):
            program(x, 1)


def test_cached_memory_is_given_up_when_memory_runs_out(target, driver):
    program = fresh(chain, target)
    check_chain(program)
    with driver.failing(NAMES["allocate"][target], OUT_OF_MEMORY) as failure:
        check_chain(program, normal(777, 8))
    assert failure.happened


def test_every_driver_call_may_fail_and_nothing_leaks(target, driver):
    def use(program):
        for _ in range(2):
            check_chain(program)
        program.entry("main").timed(program.to_device(X), PICKS, 2.0)[0][0].numpy()
        check_chain(program, normal(9, 8))

    def live_without_the_cache():
        # One block of a new size stays cached, and all others go.
        with driver.failing(NAMES["allocate"][target], OUT_OF_MEMORY) as failure:
            compiled(chain, target).to_device(np.zeros(next(sizes), np.uint8))
        assert failure.happened
        return driver.live()

    sizes = itertools.count(100_000)
    gc.collect()
    compiled(chain, target).to_device(X)
    before = live_without_the_cache()
    for after in itertools.count():
        program, error = fresh(chain, target), ""
        with driver.failing(after=after) as failure:
            try:
                use(program)
            except DeviceError as problem:
                error = str(problem)
        if not failure.happened:
            break
        assert "failed because a test asked it to" in error
        check_chain(program)
        del program
        before["allocations"] += "Free" in error
        assert live_without_the_cache() == before, error
    assert (after > 100, error) == (True, "")


def test_a_forked_child_gets_an_error(target):
    program = fresh(iterate, target)
    x = program.to_device(X)
    if (child := os.fork()) == 0:
        refused = 0
        try:
            for use in (functools.partial(program, x, 1), x.numpy, fresh(chain, target)):
                with pytest.raises(DeviceError, match="forked process"):
                    use()
                refused += 1
            del program, x
        finally:
            os._exit(refused)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3
    assert_close(program(x, 1).numpy(), iterate(X, 1))
