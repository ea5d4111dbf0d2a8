"""The MLIR context of the process, with the tc dialect registered from the op records."""

import contextlib
import functools
import gc
import sys
import threading
import types
from collections.abc import Iterator

from mlir import ir
from mlir.dialects import irdl

from tensorc.dialects.diagnostics import from_mlir_error
from tensorc.dialects.ops import OPS
from tensorc.dialects.records import MOST_MIXED_OPERANDS, MOST_MIXED_RESULTS, OpDef, Param
from tensorc.runtime.errors import DeviceError

_lock = threading.RLock()
_YOUNG_OBJECTS = 20_000


@contextlib.contextmanager
def mlir_context() -> Iterator[ir.Context]:
    """Work with IR inside this. One thread does so at a time; MLIR's errors become ours."""
    with _lock, _fewer_collections(), _context() as context, ir.Location.unknown():
        try:
            yield context
        except ir.MLIRError as error:
            raise from_mlir_error(error) from None
        except MemoryError as problem:
            raise DeviceError(f"there is no memory to compile. {problem}".strip()) from None


@contextlib.contextmanager
def _fewer_collections() -> Iterator[None]:
    """A full collection visits every object of the process, which is slow once torch is loaded."""
    before = gc.get_threshold()
    # A threshold of 0 turns the collector off, and then it stays so.
    gc.set_threshold(before[0] and max(before[0], _YOUNG_OBJECTS), *before[1:])
    try:
        yield
    finally:
        gc.set_threshold(*before)


@functools.cache
def _context() -> ir.Context:
    # The bindings of MLIR 22 try to import a dialect's classes at each op until that succeeds.
    sys.modules.setdefault("mlir.dialects.tc", types.ModuleType("mlir.dialects.tc"))
    context = ir.Context()
    # MLIR's own threads would not survive a fork.
    context.enable_multithreading(False)
    with context, ir.Location.unknown():
        irdl.load_dialects(dialect_definition())
    return context


def dialect_definition() -> ir.Module:
    """The dialect in IRDL: operand and result counts, and required attributes."""
    module = ir.Module.create()
    with ir.InsertionPoint(module.body), ir.InsertionPoint(irdl.dialect("tc").body):
        for record in OPS.values():
            with ir.InsertionPoint(irdl.operation_(record.name.removeprefix("tc.")).body):
                _define_op(record)
    return module


def _mixed_list(stem: str, count: int) -> tuple[list[ir.Value], list[str], list[irdl.Variadicity]]:
    names = [f"{stem}{position}" for position in range(count)]
    return [irdl.any() for _ in names], names, [irdl.Variadicity.optional] * count


def _define_op(record: OpDef) -> None:
    single, variadic = irdl.Variadicity.single, irdl.Variadicity.variadic
    # IRDL binds one type to each constraint, so operands that may differ each get their own.
    names = [name for name in record.operands if not name.startswith("*")]
    constraints = [irdl.any() for _ in names]
    counts = [single] * len(names)
    if record.has_mixed_lists:
        constraints, names, counts = _mixed_list("input", MOST_MIXED_OPERANDS)
    if Param.DIMS in record.params.values():
        names.append("sizes")
        constraints.append(irdl.is_(ir.TypeAttr.get(ir.IndexType.get())))
        counts.append(variadic)
    elif len(names) < len(record.operands):
        names.append(record.operands[-1].removeprefix("*"))
        constraints.append(irdl.any())
        counts.append(variadic)
    irdl.operands_(constraints, names, counts)
    if record.has_mixed_lists:
        irdl.results_(*_mixed_list("result", MOST_MIXED_RESULTS))
    elif record.has_result:
        irdl.results_([irdl.any()], ["result"], [single])
    if record.params:
        irdl.attributes_([irdl.any() for _ in record.params], list(record.params))
