"""How a failed check of a program reaches the host.

A program fails at most once. It offers each 32 bits of its report beneath its own number, and each
word of the record keeps the least. So the first program's report survives whole, in any order.
"""

from collections.abc import Callable, Sequence

from mlir.dialects import llvm

from tensorc.dialects.num import Num
from tensorc.dialects.ops.sources import MAX_SHOWN
from tensorc.lowering import emitting
from tensorc.lowering.abi import Field, Status
from tensorc.lowering.atomics import atomically
from tensorc.lowering.emitting import Pointer, word
from tensorc.lowering.targets import Target

WORDS = 1 + 2 * MAX_SHOWN
"""The check's number, and the halves of what it shows."""
CLEAR = -1

_LOW = 2**32 - 1


def offer(record: Pointer, program: Num, check: Num, shown: Sequence[Num], target: Target) -> None:
    halves = [half & _LOW for value in shown for half in (value, value >> 32)]
    for position, half in enumerate([check, *halves]):
        atomically(llvm.AtomicBinOp.umin, record.word(position), (program << 32) | half, target)


def status_of(context: Pointer, read: Callable[[int], Num]) -> Num:
    """After a launch. `read` gives a word of the record."""
    first = read(0)

    def report() -> list[Num]:
        context.word(Field.FAILED_CHECK).store(first & _LOW)
        for position in range(MAX_SHOWN):
            low, high = read(1 + 2 * position), read(2 + 2 * position)
            context.word(Field.SHOWN + position).store((high << 32) | (low & _LOW))
        return [word(Status.CHECK_FAILED)]

    return emitting.if_then(first.differs(CLEAR), [word(Status.OK)], report)[0]
