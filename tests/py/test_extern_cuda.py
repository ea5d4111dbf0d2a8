"""`tc.extern` on CUDA kernels. Nothing here runs PTX: NumPy imitates each kernel behind the
stand-in driver, which shows what was loaded and launched. The GPU kit runs the real one."""

import gc
import struct
import sys
from pathlib import Path

import numpy as np
import pytest
from building import normal
from gpu_support import ptxas
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file

import tensorc as tc
from tensorc import emulator
from tensorc.frontends.entries import Entry
from tensorc.runtime import ArtifactError, DeviceError, InputError, Program
from tensorc.runtime.artifact import Artifact

sys.path.insert(0, str(Path(__file__).parents[2]))

from benchmarks.gpu_kit import foreign

pytestmark = pytest.mark.cpu_only

CUDA = "cuda:sm_80"
PAIR = """
// .entry commented(.param .u8 x)
.version 8.0
.target sm_80
.address_size 64

.visible .entry idle()
{
    ret;
}

.visible .entry raise_to(.param .u64 .ptr .global .align 4 x, .param .u64 floor, .param .u8 a,
                         .param .align 2 .b8 b[2], .param .f64 c, .param .u64 flag)
.maxntid 1024, 1, 1
{
    ret;
}
"""
RAISE_TO = """extern "C" __global__ void raise_to(inout float x[n], const float &floor, int8_t a,
    __half b, double c = 0.1, status int &flag)"""


@pytest.fixture
def driver():
    return emulator.stand_in(CUDA)


@pytest.fixture(params=["ptx", "cubin"])
def pair(request, tmp_path):
    path = tmp_path / "my kernels.ptx"
    path.write_text(PAIR, newline="\r\n")
    if request.param == "cubin":
        foreign.assemble(path, CUDA, path := path.with_suffix(".cubin"))
    return path


def floats(driver, address, *shape):
    return np.frombuffer(driver.view(address, 4 * int(np.prod(shape))), np.float32).reshape(shape)


def low(word, code):
    return struct.unpack_from(code, struct.pack("<Q", word))[0]


def imitated_transpose(driver, launches):
    def transpose(geometry, words):
        rows, scale, columns = low(words[0], "I"), low(words[2], "f"), low(words[4], "I")
        launches.append((geometry, rows, scale, columns))
        x = floats(driver, words[1], rows, columns)
        floats(driver, words[3], columns, rows)[...] = scale * x.T

    return transpose


def embedded(path):
    [image] = [x.tobytes() for name, x in load_file(path).items() if name.startswith("extern/")]
    return image


def test_the_assembler_accepts_the_kits_kernel():
    assert "scaled_transpose" in ptxas(foreign.PTX.read_text(), CUDA)


@pytest.mark.parametrize("kind", ["ptx", "cubin"])
def test_a_foreign_kernel_is_embedded_loaded_and_launched(kind, driver, tmp_path):
    launches = []
    transpose = imitated_transpose(driver, launches)
    # The program comes from a saved module, and by then the cubin's file is gone.
    source, dynamic = foreign.source(kind, CUDA), {0: {0: "rows"}}
    tc.trace(source, normal(5, 40), 1.0, dynamic=dynamic).save(tmp_path / "m.mlir")
    tc.compile(tmp_path / "m.mlir", target=CUDA, emulate=True).save(tmp_path / "m.tcx")
    foreign.assemble(foreign.PTX, CUDA, tmp_path / "k.cubin")
    image = (foreign.PTX if kind == "ptx" else tmp_path / "k.cubin").read_bytes()
    assert embedded(tmp_path / "m.tcx") == image

    program = Program(Artifact.open(tmp_path / "m.tcx"), driver=driver.path)
    replays = driver.calls("cuGraphLaunch")
    with driver.imitating(image + b"\0" * (kind == "ptx"), {"scaled_transpose": (5, transpose)}):
        for rows, scale in [(5, 2.0), (5, 2.0), (17, -3.0), (0, 1.0), (100, 0.25)]:
            x, geometry = normal(rows, 40), [3, -(-rows // 16), 1, 16, 16, 1, 1088]
            assert_allclose(program(x, scale), (x.T + 1) ** 2 / 4 + x.T * scale, 1e-5, 1e-6)
            assert launches == [(geometry, rows, by, 40) for by in (0.5, scale) if rows]
            launches.clear()
        assert driver.calls("cuGraphLaunch") > replays
        assert "scaled_transpose" in str(program.profile(normal(5, 40), 1.0))
        with pytest.raises(InputError, match=r"65536 blocks along y, and CUDA allows 0 to 65535"):
            program(np.zeros((65535 * 16 + 1, 40), np.float32), 1.0)

    content = bytearray((tmp_path / "m.tcx").read_bytes())
    content[content.index(image) + 100] ^= 1
    (tmp_path / "damaged.tcx").write_bytes(content)
    with pytest.raises(ArtifactError, match="checksum"):
        Artifact.open(tmp_path / "damaged.tcx")


def test_loops_updates_host_numbers_and_a_status(pair, driver):
    raise_to = tc.extern(pair, RAISE_TO, grid=(1, 2, 3), block="n", shared_bytes="n * 8192")
    idle = tc.extern(pair, "__global__ void idle()", grid=1, block=(2, 3, 4))
    launches = []

    def imitation(geometry, words):
        launches.append((geometry, low(words[2], "b"), low(words[3], "e"), low(words[4], "d")))
        x, floor = floats(driver, words[0], geometry[3]), floats(driver, words[1])
        np.maximum(x, floor, out=x)
        if floor > 5:
            driver.view(words[5], 4).cast("B")[:] = struct.pack("i", -9)

    def climb(x, steps):
        y = x.copy()
        for step in range(steps):
            raise_to(y, step, -step, x[1])
            y = y - 0.25
        idle()
        return x, y

    x = np.float32([-1, 0.5, 9, 1, 2, 3, 4, 5])
    program = tc.compile(climb, x, 2, dynamic={0: {0: "n"}}, target=CUDA, emulate=True)
    kernels = {"raise_to": (6, imitation), "idle": (0, lambda *found: launches.append(found))}
    gc.collect()
    modules = driver.live()["modules"]
    with driver.imitating(pair.read_bytes(), kernels):
        with pytest.raises(InputError, match="raise_to failed: it set flag to -9"):
            program(x, 10)
        assert driver.live()["modules"] == modules + 2
        launches.clear()
        same, y = program(x, 3)
        assert_array_equal(same, x)
        assert_array_equal(y, np.maximum(x - 0.5, 2) - 0.25)
        geometry = [1, 2, 3, 8, 1, 1, 65536]
        assert launches[:3] == [(geometry, -step, 0.5, 0.1) for step in range(3)]
        assert launches[3:] == [([1, 1, 1, 2, 3, 4, 0], [])]
        with pytest.raises(InputError, match="1025 threads along x"):
            program(normal(1025), 1)
        with pytest.raises(DeviceError, match="for the kernel raise_to"):
            program(normal(100), 1)
    del program
    gc.collect()
    assert driver.live()["modules"] == modules


def test_code_that_the_driver_refuses_is_named_at_load(tmp_path):
    (tmp_path / "k.ptx").write_text(PAIR + "// No test imitates this one.")
    idle = tc.extern(tmp_path / "k.ptx", "__global__ void idle()", grid=1, block=1)
    with pytest.raises(DeviceError, match=r"cuModuleLoadDataEx failed .* the foreign kernel idle"):
        tc.compile(idle, target=CUDA, emulate=True)()
    for target in ("cpu:x86-64", "rocm:gfx942"):
        with pytest.raises(tc.CompileError, match=f"idle is a CUDA kernel, .* for {target} cannot"):
            tc.compile(idle, target=target)
    with pytest.raises(InputError, match="only a compiled program can run"):
        idle()


def test_entry_points_share_a_file(pair, tmp_path):
    idle = tc.extern(pair, "__global__ void idle()", grid=1, block=1)
    tc.compile({"a": Entry(idle), "b": Entry(idle)}, target=CUDA).save(tmp_path / "m.tcx")
    assert embedded(tmp_path / "m.tcx") == pair.read_bytes()


def test_a_declaration_must_match_the_file(pair):
    for declaration, message in [
        (RAISE_TO.replace("int8_t", "int"), r"have \[8, 8, 1, 2, 8, 8\] bytes, .* \[8, 8, 4, 2,"),
        ("__global__ void idle(int n)", r"have \[\] bytes"),
        ("__global__ void commented(char x)", "no kernel commented, only (idle|raise_to), "),
        ("__global__ int idle()", "returns void"),
        ("__global__ void f(const int &n, const float x[n])", "takes it by value"),
        ("void idle()", "and nothing else does"),
    ]:
        with pytest.raises(tc.CompileError, match=message):
            tc.extern(pair, declaration, grid=1, block=1)


def test_wrong_files_and_launches(tmp_path):
    foreign.assemble(foreign.PTX, "cuda:sm_90", path := tmp_path / "k.cubin")
    tc.extern(path, foreign.DECLARATION, grid=1, block=1)
    for content, message in [
        (path.read_bytes()[:-1], "truncated"),
        (path.read_bytes()[:10], "truncated"),
        (Path(sys.executable).read_bytes()[:64], "no cubin"),
        (b"__global__ void f() {}", "neither PTX nor a cubin"),
    ]:
        path.write_bytes(content)
        with pytest.raises(tc.CompileError, match=f"k.cubin: .*{message}"):
            tc.extern(path, foreign.DECLARATION, grid=1, block=1)
    with pytest.raises(tc.CompileError, match=r"cannot read .*absent\.ptx"):
        tc.extern(tmp_path / "absent.ptx", foreign.DECLARATION, grid=1, block=1)
    for launch in ({"grid": 1}, {"grid": (1, 1, 1, 1), "block": 1}, {"grid": 1.5, "block": 1}):
        with pytest.raises(tc.CompileError, match="size"):
            tc.extern(foreign.PTX, foreign.DECLARATION, **launch)
    too_large = tc.extern(foreign.PTX, foreign.DECLARATION, grid=1, block=(64, 32))
    with pytest.raises(tc.CompileError, match="2048 threads in a block"):
        tc.trace(too_large, normal(2, 2), 1.0)
