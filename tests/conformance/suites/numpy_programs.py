"""Seeded random NumPy programs, compiled and compared with NumPy.

One in twenty also runs on the emulator, for a GPU of each vendor.
"""

import copy
import functools
import warnings

import numpy as np

import tensorc as tc
from conformance.outcomes import Wrong
from conformance.suites._program_templates import is_float
from conformance.suites._program_writer import write_program

COUNT = 5000
GOAL = 4950
GPUS = [("cuda:sm_80", "rocm:gfx942"), ("cuda:sm_90", "rocm:gfx1100")]


def difference(found, expected, allowance=0):
    """In words, or None. The two zeros count as equal, and so do all NaNs."""
    forms = [
        (isinstance(x, np.ndarray), np.asarray(x).dtype, np.shape(x)) for x in (found, expected)
    ]
    if forms[0] != forms[1]:
        return f"(is an array, dtype, shape) is {forms[0]}, and not {forms[1]}"
    found, expected = np.asarray(found), np.asarray(expected)
    is_right = found == expected
    if is_float(expected):
        ours, theirs = np.float64(found), np.float64(expected)
        is_right |= (np.abs(ours - theirs) <= allowance) | (np.isnan(ours) & np.isnan(theirs))
    if is_right.all():
        return None
    first = tuple(map(int, np.argwhere(~is_right)[0]))
    count = np.count_nonzero(~is_right)
    return f"{count} elements differ; at {first}, {found[first]!r} is not {expected[first]!r}"


def check(program, target):
    # Closed forms of loops and Winograd's convolution may round what NumPy computes exactly.
    is_strict = any(word in program.source for word in ("for ", "while ", "convolve("))
    compiled = tc.compile(
        program.function(is_traced=True),
        *program.calls[0].values(),
        dynamic=program.dynamic,
        target=target,
        emulate=target != "cpu",
        strict=is_strict,
        threads=1,
    )
    oracle = program.function(is_traced=False)
    for call, arguments in enumerate(program.calls):
        ours, theirs = copy.deepcopy(arguments), copy.deepcopy(arguments)
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            results = compiled(*ours.values()), oracle(**theirs), program.allowances[call]
            faults = {
                f"result {n}": difference(*triple)
                for n, triple in enumerate(zip(*results, strict=True))
            }
            faults |= {f"input {name}": difference(ours[name], theirs[name]) for name in ours}
        for what, fault in faults.items():
            if fault:
                raise Wrong(f"{target}, call {call}, {what}: {fault}\n{program}")


def run(seed):
    program = write_program(seed)
    for target in ["cpu", *(() if seed % 20 else GPUS[seed // 20 % 2])]:
        check(program, target)


def cases():
    return {f"seed_{seed}": functools.partial(run, seed) for seed in range(COUNT)}
