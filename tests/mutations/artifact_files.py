"""`.tcx` files. One that loads must compute what its seed does.

No edit recomputes a checksum: code with a right one is trusted, as a shared library is.
"""

import json

import numpy as np
from conformance.outcomes import comparing

from mutations import calling, damage, programs
from tensorc import runtime


def write_seeds(folder):
    paths = [folder / f"{name}.tcx" for name in ("layer", "loops", "lookups")]
    for path in paths:
        programs.build(path.stem).save(path)
    return paths


def header_bytes(seed):
    return 8 + int.from_bytes(seed.read_bytes()[:8], "little")


def edit(content, draw):
    length = int.from_bytes(content[:8], "little")
    header, data = json.loads(content[8 : 8 + length]), content[8 + length :]
    choice = draw.random()
    if choice < 0.05:
        return damage.integer(length, draw).to_bytes(8, "little", signed=True) + content[8:]
    if choice < 0.15:
        first, second = draw.sample(sorted(header), 2)
        header[first], header[second] = header[second], header[first]
    elif choice < 0.5:
        header["__metadata__"] = damage.edit_json(header["__metadata__"], draw)
    else:
        header = damage.edit_json(header, draw)
    text = json.dumps(header).encode()
    # Without the padding, most edits would be refused only for moving the weights.
    text += b" " * ((length - len(text)) % 64)
    return len(text).to_bytes(8, "little") + text + data


def use(path, seed):
    program = runtime.load(path, threads=1)
    expected = calling.call(runtime.load(seed, threads=1))
    with comparing():
        try:
            found = calling.call(program)
        except runtime.Error as error:
            raise AssertionError(f"it loads, and then fails: {error}") from None
        np.testing.assert_equal(found, expected)
