"""Kernels written by hand, run through the stand-in drivers' own functions."""

import contextlib
import ctypes
import uuid
from ctypes import byref, c_char_p, c_size_t, c_uint64, c_void_p

import numpy as np
from mlir import ir
from mlir.passmanager import PassManager

from tensorc import emulator
from tensorc.dialects import traversal
from tensorc.dialects.context import mlir_context
from tensorc.lowering.targets import GPU_TARGETS

CUDA, CDNA, RDNA = "cuda:sm_80", "rocm:gfx942", "rocm:gfx1100"

_HIP_NAMES = {
    "cuLaunchKernel": "hipModuleLaunchKernel",
    "cuMemAlloc_v2": "hipMalloc",
    "cuMemFree_v2": "hipFree",
    "cuStreamCreate": "hipStreamCreateWithFlags",
    "cuEventCreate": "hipEventCreateWithFlags",
}


class DriverError(Exception):
    def __init__(self, status, text):
        super().__init__(text)
        self.status = status


class Driver:
    """Calls take CUDA's names on both vendors, and raise if they fail."""

    def __init__(self, target):
        self.target = GPU_TARGETS[target]
        self.stand_in = emulator.stand_in(target)
        self.library = ctypes.CDLL(self.stand_in.path)
        self.library.hipGetErrorString.restype = c_char_p

    def __call__(self, name, *arguments):
        if not self.target.is_nvidia:
            name = _HIP_NAMES.get(name, "hip" + name.removeprefix("cu").removesuffix("_v2"))
        status = self.library[name](*arguments)
        if status:
            text = c_char_p()
            if self.target.is_nvidia:
                self.library.cuGetErrorString(status, byref(text))
            raise DriverError(
                status, (text.value or self.library.hipGetErrorString(status)).decode()
            )

    def create(self, name, *arguments):
        handle = c_uint64()
        self(name, byref(handle), *arguments)
        return handle

    @contextlib.contextmanager
    def current(self):
        self("cuInit", 0)
        if self.target.is_nvidia:
            self("cuCtxPushCurrent_v2", self.create("cuDevicePrimaryCtxRetain", 0))
        try:
            yield self
        finally:
            self.stand_in.recover()
            if self.target.is_nvidia:
                self("cuCtxPopCurrent_v2", None)

    def upload(self, array):
        address = self.create("cuMemAlloc_v2", c_size_t(array.nbytes))
        source = c_void_p(array.ctypes.data)
        self("cuMemcpyHtoDAsync_v2", address, source, c_size_t(array.nbytes), None)
        return address

    def download(self, array, address, stream=None):
        target = c_void_p(array.ctypes.data)
        self("cuMemcpyDtoHAsync_v2", target, address, c_size_t(array.nbytes), stream)

    def launch(self, function, addresses, blocks, threads, shared=0, stream=None):
        shape = (blocks, 1, 1, threads, 1, 1, shared)
        self("cuLaunchKernel", function, *shape, stream, pointers_to(addresses), None)


def pointers_to(words):
    return (c_void_p * len(words))(*map(ctypes.addressof, words))


def register(target, parameters, body, threads):
    """An image whose one kernel, `k`, has that body.

    The body may use the pointers named in `parameters`, %shared, %thread, %block, and the
    constants %c0 to %c64; all numbers are i32.
    """
    signature = ", ".join(f"%{name}: !llvm.ptr<1> {{llvm.noalias}}" for name in parameters.split())
    constants = "\n".join(f"%c{n} = arith.constant {n} : i32" for n in range(65))
    text = f"""
    gpu.module @kernels {{
      llvm.mlir.global external @tc_shared() {{addr_space = 3 : i32, alignment = 128 : i64}}
          : !llvm.array<0 x i8>
      gpu.func @k({signature}) kernel
          attributes {{known_block_size = array<i32: {threads}, 1, 1>}} {{
        {constants}
        %shared = llvm.mlir.addressof @tc_shared : !llvm.ptr<3>
        %thread_index = gpu.thread_id x
        %block_index = gpu.block_id x
        %thread = arith.index_cast %thread_index : index to i32
        %block = arith.index_cast %block_index : index to i32
        {body}
        gpu.return
      }}
    }}"""
    target = GPU_TARGETS[target]
    lowering = "nvvm" if target.is_nvidia else f"rocdl{{chipset={target.chip}}}"
    passes = f"convert-scf-to-cf,convert-gpu-to-{lowering},canonicalize,reconcile-unrealized-casts"
    image = uuid.uuid4().hex.encode()
    with mlir_context():
        module = ir.Module.parse(text)
        PassManager.parse(f"builtin.module(gpu.module({passes}))").run(module.operation)
        emulator.stand_in_driver(traversal.operations(module.body)[0], image, target)
    return image


def run(target, body, threads, blocks=1, shared=0, **arrays):
    """Launch a kernel on the arrays, which it sees by their names, and update them."""
    image = register(target, " ".join(arrays), body, threads)
    with Driver(target).current() as driver:
        module = driver.create("cuModuleLoadData", image)
        addresses = [driver.upload(array) for array in arrays.values()]
        try:
            function = driver.create("cuModuleGetFunction", module, b"k")
            driver.launch(function, addresses, blocks, threads, shared)
            for array, address in zip(arrays.values(), addresses, strict=True):
                driver.download(array, address)
            driver("cuStreamSynchronize", None)
        finally:
            driver.stand_in.recover()
            for address in addresses:
                driver("cuMemFree_v2", address)
            driver("cuModuleUnload", module)


def at(name, base, index, type):
    """A line that defines `name` as the address of element `index` of `base`."""
    pointer = _pointer_type(base)
    return f"{name} = llvm.getelementptr {base}[{index}] : ({pointer}, i32) -> {pointer}, {type}\n"


def load(name, base, index, type):
    place = f"{name}_place"
    return at(place, base, index, type) + (
        f"{name} = llvm.load {place} : {_pointer_type(base)} -> {type}\n"
    )


def store(value, base, index, type):
    place = f"{value}_in_{base[1:]}"
    return at(place, base, index, type) + (
        f"llvm.store {value}, {place} : {type}, {_pointer_type(base)}\n"
    )


def _pointer_type(base):
    return "!llvm.ptr<3>" if base == "%shared" else "!llvm.ptr<1>"


def small_integers(shape, dtype, seed=0):
    """Their products and sums are exact in every float type."""
    return np.random.default_rng(seed).integers(-8, 9, shape).astype(dtype)
