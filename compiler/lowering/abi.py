"""The calling convention of `support/abi.h`, for generated code."""

import contextlib
import enum
from collections.abc import Callable, Iterator, Sequence

from mlir import ir

from tensorc.dialects.num import Num
from tensorc.lowering import emitting
from tensorc.lowering.emitting import Pointer


class Status(enum.IntEnum):
    OK = 0
    CHECK_FAILED = 1
    OUT_OF_MEMORY = 2
    CANCELLED = 3
    DEVICE_FAILED = 4


class Field(enum.IntEnum):
    """Words of `tc_context`."""

    DEVICE = 0
    WEIGHTS = 1
    SLOTS = 2
    CANCELLED = 3
    FAILED_CHECK = 4
    SHOWN = 5
    SCRATCH = 11
    WORKSPACE = 13
    RECORDER = 15


class Device(enum.IntEnum):
    """Words of `tc_device`."""

    RESERVE = 0
    ALLOCATE = 1
    COPY = 2
    LAUNCH = 3
    LAUNCH_GRID = 4
    UPLOAD = 5
    DOWNLOAD = 6
    BEGIN_KERNEL = 7
    END_KERNEL = 8


SLOT_WORDS = 2


def call_device(context: Pointer, function: Device, *arguments: Pointer | Num) -> ir.Value | None:
    results = [emitting.word_type()]
    if function in (Device.RESERVE, Device.ALLOCATE):
        results = [emitting.pointer_type()]
    elif function in (Device.COPY, Device.UPLOAD, Device.BEGIN_KERNEL, Device.END_KERNEL):
        results = []
    target = context.word(Field.DEVICE).load_pointer().word(function).load_pointer()
    return call_address(target, [context, *arguments], results)


def call_address(
    target: Pointer, arguments: Sequence[Pointer | Num], results: Sequence[ir.Type]
) -> ir.Value | None:
    operands = [x.value for x in (target, *arguments)]
    attributes = {
        "operandSegmentSizes": ir.DenseI32ArrayAttr.get([len(operands), 0]),
        "op_bundle_sizes": ir.DenseI32ArrayAttr.get([]),
    }
    call = ir.Operation.create("llvm.call", list(results), operands, attributes)
    return call.result if results else None


@contextlib.contextmanager
def recorded(context: Pointer, amounts: Callable[[], Sequence[Num]]) -> Iterator[None]:
    """A profiled call times what is emitted inside. `amounts` gives its site, flops and bytes."""

    def begin() -> None:
        call_device(context, Device.BEGIN_KERNEL, *amounts())

    def end() -> None:
        call_device(context, Device.END_KERNEL)

    is_recording = context.word(Field.RECORDER).load(emitting.word_type()).differs(0)
    emitting.if_then(is_recording, [], begin)
    yield
    emitting.if_then(is_recording, [], end)
