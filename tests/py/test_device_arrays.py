"""Arrays that stay on a GPU, and DLPack in both directions, on the stand-in drivers."""

import copy
import functools
import gc

import ml_dtypes
import numpy as np
import pytest
import torch
from building import normal

import tensorc as tc
from tensorc import emulator
from tensorc.runtime import DeviceArray, InputError, Program, dlpack

CUDA, ROCM = "cuda:sm_80", "rocm:gfx942"
COPIES = {
    CUDA: ["cuMemcpyHtoDAsync_v2", "cuMemcpyDtoDAsync_v2"],
    ROCM: ["hipMemcpyHtoDAsync", "hipMemcpyDtoDAsync"],
}
X = normal(6, 8)


def scale(x, factor):
    return x * factor


def accumulate(total, x):
    total += x
    return total * 2


@functools.cache
def compiled(function, target):
    examples = (X, np.float32(2)) if function is scale else (X, X.copy())
    sizes = {0: "rows", 1: "columns"}
    dynamic = {n: sizes for n, example in enumerate(examples) if example.ndim}
    return tc.compile(function, *examples, dynamic=dynamic, target=target, emulate=True)


@pytest.fixture(params=[CUDA, ROCM])
def target(request):
    return request.param


def tensor_in(capsule):
    name = dlpack._capsule_name(capsule)
    address = dlpack._capsule_pointer(capsule, name)
    if name == b"dltensor":
        return dlpack.Tensor.from_address(address)
    return dlpack.Versioned.from_address(address).tensor


class Foreign:
    """Another library's view of device memory. NumPy makes the capsule, and we move its address."""

    def __init__(self, program, base, index=lambda x: x):
        self.memory, self._base = program.to_device(base), base.copy()
        self.host = index(self._base)
        self.device = self.memory.__dlpack_device__()
        self.streams = []

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, stream, **options):
        self.streams.append(stream)
        capsule = self.host.__dlpack__(**options)
        tensor = tensor_in(capsule)
        tensor.byte_offset = tensor.data - self._base.ctypes.data
        tensor.data, tensor.device_type = self.memory._words[0], self.device[0]
        return capsule


class OldForeign(Foreign):
    def __dlpack__(self, stream):
        return super().__dlpack__(stream)


class AsHost:
    """Shows torch one of our capsules as the CPU's. Its elements must not be read."""

    def __init__(self, array, **options):
        self.capsule = array.__dlpack__(**options)
        tensor_in(self.capsule).device_type = dlpack.CPU

    def tensor(self):
        return torch.utils.dlpack.from_dlpack(self.capsule)


VIEWS = {
    "transposed": lambda x: x.T,
    "reversed": lambda x: x[::-1, ::-1],
    "every other": lambda x: x[1::2, ::3],
    "misaligned": lambda x: x.reshape(-1)[1:41].reshape(5, 8),
    "offset": lambda x: x[2:],
    "one column": lambda x: x[:, 3:4],
    "empty": lambda x: x[:0],
}


def test_results_stay_on_the_device_and_come_back_in(target):
    program, driver = compiled(scale, target), emulator.stand_in(target)
    x, other = program.to_device(X), Foreign(program, X)
    copies = [driver.calls(name) for name in COPIES[target]]
    y, z = program(program(x, 2), 3), program(other, 2)
    assert [driver.calls(name) for name in COPIES[target]] == copies
    assert isinstance(y, DeviceArray)
    assert (y.shape, y.dtype, y.ndim, y.nbytes) == (X.shape, X.dtype, 2, X.nbytes)
    for found in (y.numpy(), np.asarray(y), np.from_dlpack(y, device="cpu")):
        np.testing.assert_array_equal(found, X * 2 * 3)
    np.testing.assert_array_equal(z.numpy(), X * 2)
    assert other.streams[-1] > 2
    assert type(program(torch.from_numpy(X), 2)) is np.ndarray


@pytest.mark.parametrize("kind", [Foreign, OldForeign])
def test_any_layout_gives_the_same_result(target, kind):
    program = compiled(scale, target)
    for index in VIEWS.values():
        np.testing.assert_array_equal(program(kind(program, X, index), 2).numpy(), index(X) * 2)
        np.testing.assert_array_equal(program(index(X), 2), index(X) * 2)
        np.testing.assert_array_equal(program.to_device(kind(program, X, index)).numpy(), index(X))
    np.testing.assert_array_equal(program(X.astype(">f4"), 2), X * 2)
    factor = kind(program, X, lambda x: x[1, 2, ...])
    np.testing.assert_array_equal(program(X, factor).numpy(), X * X[1, 2])


def test_broadcast_views(target):
    program = compiled(scale, target)
    rows = Foreign(program, X, lambda x: np.broadcast_to(x[1], (3, 8)))
    np.testing.assert_array_equal(program(rows, 2).numpy(), rows.host * 2)


def test_inputs_are_updated_where_they_are(target):
    program = compiled(accumulate, target)
    for index in (lambda x: x, *VIEWS.values()):
        total, wanted, on_host = Foreign(program, X, index), X.copy(), X.copy()
        step = normal(*index(X).shape, seed=1)
        result = accumulate(index(wanted), step)
        np.testing.assert_array_equal(program(total, step).numpy(), result)
        np.testing.assert_array_equal(total.memory.numpy(), wanted)
        program(index(on_host), program.to_device(step))
        np.testing.assert_array_equal(on_host, wanted)
    ours = program.to_device(X)
    program(ours, X)
    np.testing.assert_array_equal(ours.numpy(), X + X)


def test_updates_that_are_refused(target):
    program = compiled(accumulate, target)
    x, whole = program.to_device(X), Foreign(program, X)
    for pair in [(x, x), (whole, whole.memory), (X, X[::-1])]:
        with pytest.raises(InputError, match="shares memory"):
            program(*pair)
    whole.host.flags.writeable = False
    with pytest.raises(InputError, match="must be writable"):
        program(whole, x)
    even = Foreign(program, X, lambda x: x[::2])
    odd = copy.copy(even)
    odd.host = even._base[1::2]
    np.testing.assert_array_equal(program(even, odd).numpy(), (X[::2] + X[1::2]) * 2)


def test_wrong_device_inputs(target):
    program = compiled(scale, target)
    elsewhere, other_vendor, unknown, negated = (Foreign(program, X) for _ in range(4))
    negated.is_neg = lambda: True
    elsewhere.device, other_vendor.device = (elsewhere.device[0], 1), (8, 0)
    unknown.memory._words = (4096,)
    wrong = {
        "negated view": negated,
        "is on device 1": elsewhere,
        "of DLPack type 8": other_vendor,
        "another GPU's driver: ": unknown,
        "another GPU's driver;": compiled(scale, ROCM if target == CUDA else CUDA).to_device(X),
        r"got float64\[6, 8\]": program.to_device(X.astype(np.float64)),
        r"got float32\[8\]": Foreign(program, X[0]),
        "got complex64": Foreign(program, X, lambda x: x.view(np.complex64)),
    }
    for message, value in wrong.items():
        with pytest.raises(InputError, match=message):
            program(value, 2)
    for value in ([1.0], np.array(["text"])):
        with pytest.raises(InputError):
            program.to_device(value)


@pytest.mark.parametrize("options", [{}, {"max_version": (1, 1), "stream": 1}])
@pytest.mark.parametrize("name", ["bool", "uint8", "int64", "float16", "bfloat16", "float32"])
def test_torch_reads_our_capsules(name, options):
    program = compiled(scale, CUDA)
    array = program.to_device(np.ones((2, 3, 4), getattr(ml_dtypes, name, name)))
    tensor = AsHost(array, **options).tensor()
    found = tensor.dtype, tuple(tensor.shape), tensor.stride(), tensor.data_ptr()
    del tensor
    assert found == (getattr(torch, name), (2, 3, 4), (12, 4, 1), array._words[0])
    view = dlpack.borrow(array, 1)
    assert (view.dtype, view.shape, view.strides) == (array.dtype, array.shape, None)


def test_lent_memory_is_recycled_only_after_its_borrower_and_its_work(target):
    driver = emulator.stand_in(target)
    program = Program(compiled(scale, target)._artifact, driver=driver.path)
    wait = "cuCtxSynchronize" if target == CUDA else "hipDeviceSynchronize"
    x = program.to_device(normal(13, 101))
    for hold in (lambda y: y.__dlpack__(), lambda y: [AsHost(y, max_version=(1, 0)).tensor()]):
        y = program(x, 2)
        address, held = y._words[0], hold(y)
        waits = driver.calls(wait)
        others = [program(y, 1)]
        assert driver.calls(wait) == waits + 1
        del y
        others += [program(x, 3) for _ in range(3)]
        assert address not in [other._words[0] for other in others]
        del held
        waits = driver.calls(wait)
        assert program(x, 2)._words[0] == address
        assert driver.calls(wait) == waits + 1


def test_results_outlive_their_program(target):
    program = Program(compiled(scale, target)._artifact, driver=emulator.stand_in(target).path)
    y = program(program.to_device(X), 2)
    del program
    gc.collect()
    np.testing.assert_array_equal(y.numpy(), X * 2)


def test_requests_for_copies(target):
    x = compiled(scale, target).to_device(X)
    capsule = x.__dlpack__(copy=True, max_version=(1, 0))
    assert tensor_in(capsule).data != x._words[0]
    for options in ({"dl_device": (1, 0), "copy": False}, {"dl_device": (2, 1)}):
        with pytest.raises(BufferError):
            x.__dlpack__(**options)
    with pytest.raises(TypeError, match="numpy"):
        copy.copy(x)
    with pytest.raises(InputError, match="cannot be read on the CPU"):
        tc.compile(np.negative, X)(x)


def test_to_device_on_a_cpu_is_a_copy():
    found = tc.compile(np.negative, X).to_device(torch.from_numpy(X))
    np.testing.assert_array_equal(found, X)
    assert not np.shares_memory(found, X)
