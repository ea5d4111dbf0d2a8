"""What finds damage in a `.tcx` file. Whoever edits a file on purpose can compute these too."""

import contextlib
import hashlib
import threading
import zlib
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tensorc.runtime.arrays import address_of

Checksum = Callable[[memoryview], int]

_BLOCK_BYTES = 64
_WORTH_A_THREAD_BYTES = 4 << 20


def of_code(
    manifest: str, libraries: Mapping[str, bytes], attachments: Mapping[str, bytes | memoryview]
) -> str:
    digest = hashlib.sha256(manifest.encode())
    for name in sorted(libraries):
        digest.update(libraries[name])
    for name in sorted(attachments):
        digest.update(f"{name}:{len(attachments[name])}:".encode())
        digest.update(attachments[name])
    return digest.hexdigest()


def of_weight(weight: memoryview) -> int:
    """CRC-32, which is several times as fast as SHA-256, since every start waits for it."""
    return zlib.crc32(weight)


def of_weight_by_folding(fold: Callable[[int, int, int], None], weight: memoryview) -> int:
    """The same number. `fold` is `tc_fold_crc` of `support/checksum.c`."""
    blocks, rest = divmod(weight.nbytes, _BLOCK_BYTES)
    if not blocks:
        return of_weight(weight)
    folded = np.empty(_BLOCK_BYTES, np.uint8)
    fold(address_of(np.asarray(weight)), blocks, address_of(folded))
    # This starting value stands for a remainder of zero.
    return zlib.crc32(weight[weight.nbytes - rest :], zlib.crc32(folded.data, 0xFFFFFFFF))


def of_weights(weights: Sequence[memoryview], threads: int, of_one: Checksum) -> list[int | None]:
    sums: list[int | None] = [None] * len(weights)
    # The largest are taken first, so that the threads end together.
    waiting = sorted(range(len(weights)), key=lambda position: weights[position].nbytes)

    def work() -> None:
        with contextlib.suppress(IndexError):
            while True:
                position = waiting.pop()
                sums[position] = of_one(weights[position])

    helpers = []
    wanted = min(threads, sum(weight.nbytes for weight in weights) // _WORTH_A_THREAD_BYTES)
    # Importing an executor would take as long as summing 50 MB. The system may refuse a thread.
    with contextlib.suppress(RuntimeError):
        for _ in range(wanted - 1):
            helper = threading.Thread(target=work)
            helper.start()
            helpers.append(helper)
    try:
        work()
    finally:
        waiting.clear()
        for helper in helpers:
            helper.join()
    return sums
