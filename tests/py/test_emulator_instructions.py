"""Each instruction that the emulator models, in a kernel written by hand, against NumPy."""

import numpy as np
import pytest
from emulated import CDNA, CUDA, RDNA, at, load, run, small_integers, store
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal

from tensorc.dialects.diagnostics import CompileError
from tensorc.lowering.targets import GPU_TARGETS

HALVES = {"f16": np.float16, "bf16": bfloat16}


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_ids_shared_memory_and_barriers_reverse_each_block(target):
    body = f"""
    %size_index = gpu.block_dim x
    %size = arith.index_cast %size_index : index to i32
    %first = arith.muli %block, %size : i32
    %i = arith.addi %first, %thread : i32
    {load("%v", "%x", "%i", "f32")} {store("%v", "%shared", "%thread", "f32")}
    gpu.barrier
    %last = arith.subi %size, %c1 : i32
    %mirror = arith.subi %last, %thread : i32
    {load("%w", "%shared", "%mirror", "f32")} {store("%w", "%x", "%i", "f32")}
    """
    x = np.arange(3 * 200, dtype=np.float32).reshape(3, 200)
    expected = x[:, ::-1].copy()
    run(target, body, threads=200, blocks=3, shared=800, x=x)
    assert_array_equal(x, expected)


@pytest.mark.parametrize("target", [CUDA, CDNA, RDNA])
def test_shuffles(target):
    size = GPU_TARGETS[target].warp_size
    modes = ["xor", "up", "down", "idx"]
    body = load("%v", "%x", "%thread", "f64")
    for mode in modes:
        body += f"""
        %{mode}_value, %{mode}_valid = gpu.shuffle {mode} %v, %c5, %c{size} : f64
        %{mode}_kept = arith.select %{mode}_valid, %{mode}_value, %v : f64
        {store(f"%{mode}_kept", f"%{mode}", "%thread", "f64")}"""
    x = np.random.default_rng(0).normal(size=(2, size))
    if target == CUDA:
        # Upstream shuffles 32 bits at most for NVIDIA.
        body, x = body.replace("f64", "f32"), x.astype(np.float32)
    results = {mode: np.zeros_like(x) for mode in modes}
    run(target, body, threads=2 * size, x=x, **results)
    lane = np.arange(size)
    assert_array_equal(results["xor"], x[:, lane ^ 5])
    assert_array_equal(results["up"][:, 5:], x[:, :-5])
    # For AMD, MLIR 22 calls a lane below 0 valid, and the hardware wraps round.
    assert_array_equal(results["up"][:, :5], x[:, :5] if target == CUDA else x[:, -5:])
    assert_array_equal(results["down"], x[:, np.where(lane + 5 < size, lane + 5, lane)])
    assert_array_equal(results["idx"], x[:, np.full(size, 5)])


def test_a_shuffle_within_segments_of_a_warp():
    body = f"""
    %all = arith.constant -1 : i32
    %segments_of_8 = arith.constant 0x181f : i32
    %v = nvvm.shfl.sync idx %all, %thread, %c3, %segments_of_8 : i32 -> i32
    {store("%v", "%y", "%thread", "i32")}"""
    y = np.zeros(32, np.int32)
    run(CUDA, body, threads=32, y=y)
    assert_array_equal(y, np.arange(32) // 8 * 8 + 3)


def test_multiply_add_is_fused_and_math_is_there():
    body = f"""
    {load("%v", "%x", "%thread", "f32")}
    %square = arith.mulf %v, %v : f32
    %negated = arith.negf %square : f32
    %rest = llvm.intr.fmuladd(%v, %v, %negated) : (f32, f32, f32) -> f32
    %power = llvm.call_intrinsic "llvm.exp2"(%v) : (f32) -> f32
    {store("%rest", "%error", "%thread", "f32")} {store("%power", "%y", "%thread", "f32")}"""
    x = np.random.default_rng(0).normal(size=64).astype(np.float32)
    error, y = np.zeros_like(x), np.zeros_like(x)
    run(CUDA, body, threads=64, x=x, error=error, y=y)
    assert_array_equal(error, x.astype(np.float64) ** 2 - x * x)
    assert_allclose(y, np.exp2(x.astype(np.float64)), rtol=2e-7)


@pytest.mark.parametrize(
    ("target", "name"), [(CUDA, "nvvm.ex2.approx.ftz.f32"), (CDNA, "amdgcn.exp2.f32")]
)
def test_the_native_exp2_flushes_subnormal_results(target, name):
    body = f"""
    {load("%v", "%x", "%thread", "f32")}
    %power = llvm.call_intrinsic "llvm.{name}"(%v) : (f32) -> f32
    {store("%power", "%x", "%thread", "f32")}"""
    x = np.array([0.5, -126, -126.5, -np.inf, 128, np.nan], np.float32)
    run(target, body, threads=x.size, x=x)
    assert_allclose(x, [2**0.5, 2.0**-126, 0, 0, np.inf, np.nan], rtol=2e-7)


@pytest.mark.parametrize("half", HALVES)
@pytest.mark.parametrize("wide", ["f32", "f64"])
def test_conversions_round_to_nearest_even(half, wide):
    body = f"""
    %first = arith.muli %block, %c64 : i32
    %i = arith.addi %first, %thread : i32
    {load("%v", "%x", "%i", wide)}
    %narrow = arith.truncf %v : {wide} to {half}
    %back = arith.extf %narrow : {half} to {wide}
    {store("%back", "%x", "%i", wide)}"""
    # Every value of the narrow type, every tie between two, and their neighbours.
    with np.errstate(invalid="ignore", over="ignore"):
        exact = np.arange(2**16, dtype=np.uint16).view(HALVES[half]).astype(np.float64)
        ties = ((exact + np.roll(exact, 1)) / 2).astype(np.float32)
        beside = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
        x = np.concatenate([exact, exact * 1.004, ties, *beside]).astype(np.float32)
        expected = x.astype(HALVES[half]).astype(np.float32)
        x = x.astype(f"float{wide[1:]}")
    run(CUDA, body, threads=64, blocks=x.size // 64, x=x)
    assert_array_equal(x, expected)


@pytest.mark.parametrize("target", [CUDA, CDNA])
def test_atomics_on_global_and_shared_memory(target):
    body = """
    %is_first = arith.cmpi eq, %thread, %c0 : i32
    scf.if %is_first { llvm.store %c0, %shared : i32, !llvm.ptr<3> }
    gpu.barrier
    %old = llvm.atomicrmw add %shared, %thread monotonic : !llvm.ptr<3>, i32
    gpu.barrier
    %sum = llvm.load %shared : !llvm.ptr<3> -> i32
    %older = llvm.atomicrmw add %total, %sum monotonic : !llvm.ptr<1>, i32
    %oldest = llvm.atomicrmw max %highest, %block monotonic : !llvm.ptr<1>, i32"""
    total, highest = np.zeros(1, np.int32), np.zeros(1, np.int32)
    run(target, body, threads=128, blocks=3, shared=4, total=total, highest=highest)
    assert (total[0], highest[0]) == (3 * 128 * np.arange(128).sum(), 2)


@pytest.mark.parametrize(
    ("target", "barrier"),
    [
        (CUDA, "%all = arith.constant -1 : i32\n nvvm.bar.warp.sync %all : i32"),
        (CDNA, 'llvm.call_intrinsic "llvm.amdgcn.wave.barrier"() : () -> ()'),
    ],
    ids=["cuda", "rocm"],
)
def test_a_warp_barrier_orders_the_warps_own_accesses(target, barrier):
    body = f"""
    {store("%thread", "%shared", "%thread", "i32")}
    {barrier}
    %other = arith.xori %thread, %c7 : i32
    {load("%v", "%shared", "%other", "i32")} {store("%v", "%y", "%thread", "i32")}"""
    y = np.zeros(128, np.int32)
    run(target, body, threads=128, shared=512, y=y)
    assert_array_equal(y, np.arange(128) ^ 7)


@pytest.mark.parametrize("size", [4, 8, 16])
def test_asynchronous_copies_land_group_by_group_and_fill_with_zeros(size):
    type = f"vector<{size}xi8>"
    body = f"""
    %second = arith.addi %thread, %c32 : i32
    {at("%from", "%x", "%thread", type)}
    {at("%whole", "%shared", "%thread", type)} {at("%part", "%shared", "%second", type)}
    %limit = arith.constant {size + 1} : i32
    %count = arith.remui %thread, %limit : i32
    nvvm.cp.async.shared.global %whole, %from, {size}, cache = ca : !llvm.ptr<3>, !llvm.ptr<1>
    nvvm.cp.async.commit.group
    nvvm.cp.async.shared.global %part, %from, {size}, cache = ca, %count
        : !llvm.ptr<3>, !llvm.ptr<1>, i32
    nvvm.cp.async.commit.group
    nvvm.cp.async.wait.group 1
    {load("%v", "%shared", "%thread", type)} {store("%v", "%y", "%thread", type)}
    nvvm.cp.async.wait.group 0
    {load("%w", "%shared", "%second", type)} {store("%w", "%y", "%second", type)}"""
    x = np.random.default_rng(0).integers(1, 100, (32, size), np.int8)
    y = np.zeros((2, 32, size), np.int8)
    run(CUDA, body, threads=32, shared=y.nbytes, x=x, y=y)
    assert_array_equal(y[0], x)
    assert_array_equal(y[1], x * (np.arange(size) < np.arange(32)[:, None] % (size + 1)))


def fields(name, source, struct, count, base, type):
    """Lines that store a struct's fields as this thread's row of `base`."""
    lines = f"%{name}_row = arith.muli %thread, %c{count} : i32\n"
    for n in range(count):
        lines += f"""
        %{name}{n} = llvm.extractvalue {source}[{n}] : {struct}
        %{name}_at{n} = arith.addi %{name}_row, %c{n} : i32
        {store(f"%{name}{n}", base, f"%{name}_at{n}", type)}"""
    return lines


@pytest.mark.parametrize("count", [1, 2, 4])
@pytest.mark.parametrize("layout", ["row", "col"])
def test_ldmatrix(count, layout):
    row = "vector<8xi16>"
    result = "i32" if count == 1 else f"!llvm.struct<({', '.join(['i32'] * count)})>"
    body = f"""
    {load("%v", "%x", "%thread", row)} {store("%v", "%shared", "%thread", row)}
    gpu.barrier
    %mirror = arith.subi %c31, %thread : i32
    {at("%row", "%shared", "%mirror", row)}
    %m = nvvm.ldmatrix %row {{num = {count} : i32, layout = #nvvm.mma_layout<{layout}>,
        shape = #nvvm.ld_st_matrix_shape<m = 8, n = 8>,
        eltType = #nvvm.ld_st_matrix_elt_type<b16>}} : (!llvm.ptr<3>) -> {result}
    """
    if count == 1:
        body += store("%m", "%y", "%thread", "i32")
    else:
        body += fields("r", "%m", result, count, "%y", "i32")
    x, y = np.arange(256, dtype=np.int16).reshape(32, 8), np.zeros((32, count, 2), np.int16)
    run(CUDA, body, threads=32, shared=512, x=x, y=y)
    matrices = x[::-1].reshape(4, 8, 8)[:count]
    expected = matrices.transpose(0, 2, 1) if layout == "col" else matrices
    assert_array_equal(y.transpose(1, 0, 2).reshape(count, 8, 8), expected)


def cute(thread_strides, value_strides):
    """For each lane and value, its offset in a column-major matrix, as CUTLASS writes layouts.

    Threads have the shape (4, 8), each axis of values has size 2, and first axes vary fastest.
    """
    lane, value = np.ogrid[:32, : 2 ** len(value_strides)]
    offset = lane % 4 * thread_strides[0] + lane // 4 * thread_strides[1]
    return offset + sum((value >> bit & 1) * stride for bit, stride in enumerate(value_strides))


@pytest.mark.parametrize("element", ["f16", "bf16", "tf32"])
def test_mma_sync(element):
    register = "vector<2xf16>" if element == "f16" else "i32"
    depth = 8 if element == "tf32" else 16
    struct = "!llvm.struct<(f32, f32, f32, f32)>"
    body = ""
    for name, count, type in (("a", 4, register), ("b", 2, register), ("c", 4, "f32")):
        body += f"%{name}_row = arith.muli %thread, %c{count} : i32\n"
        for n in range(count):
            body += f"%{name}_at{n} = arith.addi %{name}_row, %c{n} : i32\n"
            body += load(f"%{name}_{n}", f"%{name}", f"%{name}_at{n}", type)
    body += f"""
    %d = nvvm.mma.sync A[%a_0, %a_1, %a_2, %a_3] B[%b_0, %b_1] C[%c_0, %c_1, %c_2, %c_3]
        {{layoutA = #nvvm.mma_layout<row>, layoutB = #nvvm.mma_layout<col>,
          multiplicandAPtxType = #nvvm.mma_type<{element}>,
          multiplicandBPtxType = #nvvm.mma_type<{element}>,
          shape = #nvvm.shape<m = 16, n = 8, k = {depth}>}}
        : ({register}, {register}, f32) -> {struct}
    {fields("d", "%d", struct, 4, "%c", "f32")}"""
    if element == "tf32":
        a_layout, b_layout = cute((16, 1), (8, 64)), cute((8, 1), (32,))
    else:
        a_layout, b_layout = cute((32, 1), (16, 8, 128)), cute((16, 1), (8, 64))
    c_layout = cute((32, 1), (16, 8))
    dtype = HALVES.get(element, np.float32)
    a, b = small_integers((16, depth), dtype, 1), small_integers((8, depth), dtype, 2)
    c = small_integers((16, 8), np.float32, 3)
    expected = a.astype(np.float32) @ b.astype(np.float32).T + c
    if element == "tf32":
        a *= np.float32(1 + 2**-12)  # which the unit does not see
    d = c.ravel("F")[c_layout]
    run(CUDA, body, threads=32, a=a.ravel("F")[a_layout], b=b.ravel("F")[b_layout], c=d)
    assert_array_equal(d, expected.ravel("F")[c_layout])


def test_rounding_to_tf32():
    body = load("%v", "%x", "%thread", "f32")
    for mode in ("rna", "rn", "rz"):
        body += (
            f"%{mode}_bits = nvvm.convert.float.to.tf32 %v {{rnd = #nvvm.fp_rnd_mode<{mode}>}}\n"
        )
        body += store(f"%{mode}_bits", f"%{mode}", "%thread", "i32")
    steps = np.arange(32) / 4
    x = (-1 - steps / 1024).astype(np.float32)
    rna, rn, rz = (np.zeros_like(x) for _ in range(3))
    run("cuda:sm_90", body, threads=32, x=x, rna=rna, rn=rn, rz=rz)
    for found, rounded in ((rna, np.floor(steps + 0.5)), (rn, np.rint(steps)), (rz, steps // 1)):
        assert_array_equal(found, -1 - rounded / 1024)


def amd_product(name, operand, results, modifiers):
    accumulator = f"vector<{results}xf32>"
    return f"""
    {load("%u", "%a", "%thread", operand)} {load("%v", "%b", "%thread", operand)}
    {load("%w", "%c", "%thread", accumulator)}
    %d = "rocdl.{name}"(%u, %v, %w{", %c0" * modifiers})
        : ({operand}, {operand}, {accumulator}{", i32" * modifiers}) -> {accumulator}
    {store("%d", "%c", "%thread", accumulator)}"""


@pytest.mark.parametrize(
    ("name", "size", "depth", "dtype", "operand"),
    [
        ("16x16x16f16", 16, 16, np.float16, "vector<4xf16>"),
        ("16x16x16bf16.1k", 16, 16, bfloat16, "vector<4xi16>"),
        ("16x16x4f32", 16, 4, np.float32, "f32"),
        ("32x32x8f16", 32, 8, np.float16, "vector<4xf16>"),
        ("32x32x8bf16.1k", 32, 8, bfloat16, "vector<4xi16>"),
        ("32x32x2f32", 32, 2, np.float32, "f32"),
    ],
)
def test_mfma(name, size, depth, dtype, operand):
    a, b = small_integers((size, depth), dtype, 1), small_integers((size, depth), dtype, 2)
    c = small_integers((size, size), np.float32, 3)
    # From element to lane and register, as AMD's calculator prints it.
    packed, results = size * depth // 64, size * size // 64
    i, k = np.indices(a.shape)
    a_lanes, b_lanes = np.zeros((2, 64, packed), dtype)
    a_lanes[size * (k // packed) + i, k % packed] = a
    b_lanes[size * (k // packed) + i, k % packed] = b
    i, j = np.indices(c.shape)
    place = (size * (i // 4) % 64 + j, i % 4 if size == 16 else 4 * (i // 8) + i % 4)
    d = np.zeros((64, results), np.float32)
    d[place] = c
    body = amd_product(f"mfma.f32.{name}", operand, results, modifiers=3)
    run(CDNA, body, threads=64, a=a_lanes, b=b_lanes, c=d)
    assert_array_equal(d[place], a.astype(np.float32) @ b.astype(np.float32).T + c)


@pytest.mark.parametrize(("element", "operand"), [("f16", "f16"), ("bf16", "i16")])
def test_wmma(element, operand):
    a, b = (small_integers((16, 16), HALVES[element], seed) for seed in (1, 2))
    c = small_integers((16, 16), np.float32, 3)
    i, j = np.indices(c.shape)
    place = (16 * i % 32 + j, i // 2)
    d = np.zeros((32, 8), np.float32)
    d[place] = c
    body = amd_product(f"wmma.f32.16x16x16.{element}", f"vector<16x{operand}>", 8, modifiers=0)
    run(RDNA, body, threads=32, a=np.tile(a, (2, 1)), b=np.tile(b, (2, 1)), c=d)
    assert_array_equal(d[place], a.astype(np.float32) @ b.astype(np.float32).T + c)


KEEP_P = "llvm.store %p, %a : !llvm.ptr, !llvm.ptr<1>"
READ_P = "%v = llvm.load %p : !llvm.ptr -> i32\n" + store("%v", "%a", "%c0", "i32")


@pytest.mark.parametrize(
    ("target", "body", "named"),
    [
        (CUDA, "nvvm.wgmma.fence.aligned", "nvvm.wgmma.fence.aligned"),
        (CUDA, 'llvm.inline_asm has_side_effects "exit;", "" : () -> ()', "llvm.inline_asm"),
        (CUDA, "%p = llvm.alloca %c1 x i32 : (i32) -> !llvm.ptr\n" + KEEP_P, "llvm.alloca"),
        (CUDA, "%p = llvm.load %b : !llvm.ptr<1> -> !llvm.ptr\n" + READ_P, "global or shared"),
        (CDNA, "rocdl.s.barrier", "rocdl.s.barrier"),
        (CDNA, "nvvm.barrier0", "nvvm.barrier0 on rocm:gfx942"),
        (RDNA, amd_product("mfma.f32.16x16x4f32", "f32", 4, 3), "16x16x4f32 on rocm:gfx1100"),
        (CDNA, amd_product("mfma.f32.16x16x4f32", "f32", 4, 3).replace("%c0)", "%c1)"), "blgp"),
        (
            CUDA,
            '"llvm.intr.memcpy"(%a, %b, %c8) <{isVolatile = false}>'
            " : (!llvm.ptr<1>, !llvm.ptr<1>, i32) -> ()",
            "llvm.intr.memcpy",
        ),
    ],
    ids=["op", "asm", "stack", "flat", "bare barrier", "vendor", "chip", "modifier", "intrinsic"],
)
def test_what_is_not_modelled_is_refused(target, body, named):
    with pytest.raises(CompileError, match=f"the emulator does not model .*{named}"):
        run(target, body, threads=64, a=np.zeros(1), b=np.zeros(1), c=np.zeros(1))
