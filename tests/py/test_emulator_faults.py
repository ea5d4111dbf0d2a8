"""Faults in kernels, which the emulator must report, each beside the kernel without the fault."""

import numpy as np
import pytest
from emulated import CDNA, CUDA, RDNA, Driver, DriverError, at, load, register, run, store
from numpy.testing import assert_array_equal

both_vendors = pytest.mark.parametrize("target", [CUDA, CDNA])


def ints(count=128):
    return np.zeros(count, np.int32)


def exchange(other, between):
    return f"""
    {store("%thread", "%shared", "%thread", "i32")}
    {between}
    %other = arith.xori %thread, %c{other} : i32
    {load("%v", "%shared", "%other", "i32")} {store("%v", "%y", "%thread", "i32")}"""


@both_vendors
@pytest.mark.parametrize("other", [1, 64])
def test_a_read_needs_a_barrier_after_the_write(target, other):
    y = ints()
    run(target, exchange(other, "gpu.barrier"), threads=128, shared=512, y=y)
    assert_array_equal(y, np.arange(128) ^ other)
    with pytest.raises(DriverError, match=rf"kernel k, block 0, thread {other}: missing barrier"):
        run(target, exchange(other, ""), threads=128, shared=512, y=y)


@both_vendors
def test_a_write_needs_a_barrier_after_the_read(target):
    def body(between):
        return exchange(64, "gpu.barrier") + between + store("%c0", "%shared", "%thread", "i32")

    run(target, body("gpu.barrier\n"), threads=128, shared=512, y=ints())
    with pytest.raises(DriverError, match=r"thread 64: .*byte 0 .* which thread 0 wrote"):
        run(target, body(""), threads=128, shared=512, y=ints())


@pytest.mark.parametrize(("readers", "named"), [(2, "warp 0"), (33, "several warps")])
def test_a_thread_may_not_overwrite_what_it_and_others_read(readers, named):
    body = f"""
    %reads = arith.cmpi ult, %thread, %c{readers} : i32
    scf.if %reads {{ {load("%v", "%shared", "%c0", "i32")} {store("%v", "%y", "%thread", "i32")} }}
    %writes = arith.cmpi eq, %thread, %c{readers - 1} : i32
    scf.if %writes {{ {store("%c1", "%shared", "%c0", "i32")} }}"""
    with pytest.raises(DriverError, match=f"writes byte 0 of shared memory, which {named} read"):
        run(CUDA, body, threads=64, shared=4, y=ints())


def test_neighbouring_bytes_do_not_race():
    body = f"""
    %byte = arith.trunci %thread : i32 to i8
    {store("%byte", "%shared", "%thread", "i8")}
    {load("%v", "%shared", "%thread", "i8")} {store("%v", "%y", "%thread", "i8")}"""
    y = np.zeros(100, np.int8)
    run(CUDA, body, threads=100, shared=100, y=y)
    assert_array_equal(y, np.arange(100))


def test_a_warp_barrier_does_not_order_other_warps():
    barrier = "%all = arith.constant -1 : i32\n nvvm.bar.warp.sync %all : i32"
    with pytest.raises(DriverError, match="thread 32: missing barrier"):
        run(CUDA, exchange(32, barrier), threads=128, shared=512, y=ints())


COMMIT, BARRIER = "nvvm.cp.async.commit.group\n", "gpu.barrier\n"
WAIT, WAIT_FOR_OLDER = (f"nvvm.cp.async.wait.group {groups}\n" for groups in (0, 1))


@pytest.mark.parametrize(
    ("steps", "fault"),
    [
        (COMMIT + WAIT + BARRIER, None),
        (COMMIT + COMMIT + WAIT_FOR_OLDER + BARRIER, None),
        (COMMIT + BARRIER, "missing wait"),
        (WAIT + BARRIER, "missing wait"),
        (COMMIT + WAIT_FOR_OLDER + BARRIER, "missing wait"),
        (COMMIT + BARRIER + WAIT, "missing wait"),
        (COMMIT + WAIT, "missing barrier"),
    ],
)
def test_a_copy_needs_its_commit_its_wait_and_then_a_barrier(steps, fault):
    body = f"""
    {at("%from", "%x", "%thread", "i32")} {at("%to", "%shared", "%thread", "i32")}
    nvvm.cp.async.shared.global %to, %from, 4, cache = ca : !llvm.ptr<3>, !llvm.ptr<1>
    {steps}
    %other = arith.xori %thread, %c64 : i32
    {load("%v", "%shared", "%other", "i32")} {store("%v", "%y", "%thread", "i32")}"""
    x, y = np.arange(128, dtype=np.int32), ints()
    if fault:
        with pytest.raises(DriverError, match=fault):
            run(CUDA, body, threads=128, shared=512, x=x, y=y)
    else:
        run(CUDA, body, threads=128, shared=512, x=x, y=y)
        assert_array_equal(y, x ^ 64)


SHUFFLE = f"""
    %s, %valid = gpu.shuffle xor %thread, %c1, %c32 : i32
    {store("%s", "%y", "%thread", "i32")}"""


@both_vendors
@pytest.mark.parametrize(
    ("limit", "then", "otherwise", "fault"),
    [
        (64, BARRIER, "", "at the kernel's end while thread 0 is at a barrier"),
        (5, BARRIER, "", "thread 5: .* at the kernel's end while thread 0 is at a barrier"),
        (64, BARRIER, SHUFFLE + BARRIER, "at a barrier while thread 0 is at a barrier elsewhere"),
        (5, SHUFFLE, "", "thread 5: .* while thread 0 is at a shuffle"),
    ],
    ids=["warps", "lanes", "two barriers", "shuffle"],
)
def test_divergence(target, limit, then, otherwise, fault):
    body = f"""
    %is_low = arith.cmpi ult, %thread, %c{limit} : i32
    scf.if %is_low {{ {then} }} else {{ {otherwise} }}"""
    with pytest.raises(DriverError, match=fault):
        run(target, body, threads=128, y=ints())


def test_a_shuffle_needs_a_whole_warp():
    with pytest.raises(DriverError, match="needs a whole warp of 64, but the block has 96"):
        run(CDNA, SHUFFLE, threads=96, y=ints())
    with pytest.raises(DriverError, match="names the lanes 0x0000ffff"):
        run(CUDA, SHUFFLE.replace("%c32", "%c16"), threads=32, y=ints())


def test_wmma_needs_equal_halves():
    body = f"""
    {load("%u", "%a", "%thread", "vector<16xf16>")} {load("%w", "%c", "%thread", "vector<8xf32>")}
    %d = "rocdl.wmma.f32.16x16x16.f16"(%u, %u, %w)
        : (vector<16xf16>, vector<16xf16>, vector<8xf32>) -> vector<8xf32>
    {store("%d", "%c", "%thread", "vector<8xf32>")}"""
    a = np.zeros((32, 16), np.float16)
    a[19, 15] = 1
    with pytest.raises(DriverError, match="same A and B in lanes 3 and 19"):
        run(RDNA, body, threads=32, a=a, c=np.zeros((32, 8), np.float32))


@both_vendors
@pytest.mark.parametrize("base", ["%y", "%shared"])
@pytest.mark.parametrize("access", ["load", "store"])
@pytest.mark.parametrize(("shift", "thread", "offset"), [(1, 98, 396), (-1, 0, -4)])
def test_bounds_are_exact(target, base, access, shift, thread, offset):
    body = f"%shift = arith.constant {shift} : i32\n %i = arith.addi %thread, %shift : i32\n"
    if access == "load":
        body += load("%v", base, "%i", "i32") + store("%v", "%z", "%thread", "i32")
    else:
        body += store("%thread", base, "%i", "i32")
    fault = f"thread {thread}: out-of-bounds {access} of 4 bytes at offset {offset} of .*396 bytes"
    with pytest.raises(DriverError, match=fault) as caught:
        run(target, body, threads=99, shared=396, y=ints(99), z=ints())
    assert caught.value.status == 700


def test_a_vector_may_not_straddle_the_end():
    body = load("%v", "%x", "%c1", "vector<4xi32>") + store("%v", "%y", "%c0", "vector<4xi32>")
    with pytest.raises(DriverError, match="load of 16 bytes at offset 16 of a buffer of 28 bytes"):
        run(CUDA, body, threads=1, x=ints(7), y=ints())


@pytest.mark.parametrize(("base", "space"), [("%y", 1), ("%shared", 3)])
def test_a_declared_alignment_must_hold(base, space):
    def body(alignment):
        return f"""
        {at("%p", base, "%c2", "i32")}
        %ones = arith.constant dense<1> : vector<4xi32>
        llvm.store %ones, %p {{alignment = {alignment}}} : vector<4xi32>, !llvm.ptr<{space}>"""

    run(CUDA, body(8), threads=1, shared=64, y=ints())
    with pytest.raises(DriverError, match=r"misaligned store: .* 8 past a multiple of 16"):
        run(CUDA, body(16), threads=1, shared=64, y=ints())


@both_vendors
@pytest.mark.parametrize(
    ("value", "blocks", "threads"), [("%block", 2, 1), ("%thread", 1, 2), ("%warp", 1, 128)]
)
def test_a_result_may_not_depend_on_the_order(target, value, blocks, threads):
    body = "%warp = arith.divui %thread, %c64 : i32\n" + store(value, "%y", "%c3", "i32")
    with pytest.raises(DriverError, match=r"result at offset 12 .* depends on the order"):
        run(target, body, threads=threads, blocks=blocks, y=ints())


def test_a_kernel_that_updates_in_place_takes_effect_once():
    body = f"""
    %first = arith.muli %block, %c64 : i32
    %i = arith.addi %first, %thread : i32
    {load("%v", "%y", "%i", "i32")}
    %w = arith.addi %v, %i : i32
    {store("%w", "%y", "%i", "i32")}"""
    y = np.ones(64 * 11, np.int32)
    run(CUDA, body, threads=64, blocks=11, y=y)
    assert_array_equal(y, 1 + np.arange(y.size))


def test_uninitialised_shared_memory_may_not_reach_a_result():
    body = load("%v", "%shared", "%thread", "i32") + store("%v", "%y", "%thread", "i32")
    with pytest.raises(DriverError, match="uninitialised shared memory"):
        run(CUDA, body, threads=32, shared=128, y=ints())


@pytest.mark.parametrize(
    ("division", "type", "dividend", "divisor"),
    [("divui", "i32", 1, 0), ("remsi", "i32", -(2**31), -1), ("divsi", "vector<4xi32>", 1, 0)],
)
def test_an_undefined_division_is_a_fault(division, type, dividend, divisor):
    body = f"""
    {load("%u", "%x", "%c0", type)} {load("%v", "%y", "%c0", type)}
    %w = arith.{division} %u, %v : {type}
    {store("%w", "%x", "%c0", type)}"""
    x, y = np.full(4, dividend, np.int32), np.array([divisor, 1, 1, 1], np.int32)
    with pytest.raises(DriverError, match="integer division"):
        run(CUDA, body, threads=1, x=x, y=y)


def test_a_trap_is_a_fault():
    with pytest.raises(DriverError, match="block 0, thread 0: a trap"):
        run(CDNA, "llvm.intr.trap", threads=1, y=ints())


def test_noalias_parameters_may_share_a_buffer_but_not_what_one_writes():
    body = load("%v", "%x", "%thread", "i32") + store("%c1", "%y", "%thread", "i32")
    image = register(CUDA, "x y z", body + store("%v", "%z", "%thread", "i32"), threads=32)
    with Driver(CUDA).current() as driver:
        module = driver.create("cuModuleLoadData", image)
        function = driver.create("cuModuleGetFunction", module, b"k")
        arena = driver.upload(ints())

        def launch(*offsets):
            driver.launch(function, [type(arena)(arena.value + n) for n in offsets], 1, 32)
            driver("cuStreamSynchronize", None)

        launch(0, 128, 256)
        with pytest.raises(
            DriverError, match="parameter 1 overlap its accesses through parameter 0"
        ):
            launch(0, 124, 256)
        driver.stand_in.recover()
        driver("cuMemFree_v2", arena)
        driver("cuModuleUnload", module)
