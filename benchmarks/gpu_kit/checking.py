"""A program's results against its case's function in float64."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch import Tensor

from tensorc.runtime import InputError, Program

from .case import Case, Draw, Size

CALLS = 3
"""The first launches kernels one by one, the second makes a graph, and the third replays it."""


class WrongResult(Exception):
    pass


def to_program(program: Program, values: Sequence[Any]) -> list[Any]:
    """Through the host, so that only the case for DLPack depends on it."""
    return [program.to_device(x.cpu()) if isinstance(x, Tensor) else x for x in values]


def to_torch(result: Any) -> Tensor:
    array = np.array(result)
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def reference(case: Case, inputs: Sequence[Any]) -> Tensor:
    return case.function(
        *(x.double() if isinstance(x, Tensor) and x.is_floating_point() else x for x in inputs)
    )


def compare(found: Tensor, wanted: Tensor, tolerance: float) -> float:
    """The larger of the relative error in the 2-norm, and that of the worst element."""
    if found.shape != wanted.shape:
        raise WrongResult(f"the shape is {list(found.shape)}, not {list(wanted.shape)}")
    if not wanted.numel():
        return 0
    wanted = wanted.double()
    difference = found.to(wanted.device).double() - wanted
    errors = [difference.norm() / wanted.norm(), difference.abs().max() / wanted.abs().max()]
    error = float(torch.stack(errors).max())
    if not error <= tolerance:
        raise WrongResult(f"the error is {error:.1e}, and at most {tolerance:.0e} is allowed")
    return error


def check(case: Case, size: Size, program: Program, inputs: list[Any]) -> float:
    """The largest error, over all of the case's inputs and several calls with each."""
    device = inputs[0].device.type
    others = [draw(Draw(device, size)) for draw in case.other_inputs]
    earlier = _decode_earlier_tokens(case, program, inputs) if case.probe == "decoding" else 0
    error = max(earlier, *(_check_calls(case, program, values) for values in (inputs, *others)))
    if case.probe == "index error":
        _probe_index_error(case, program, inputs)
    if case.probe == "dlpack":
        _probe_dlpack(case, program, inputs[0])
    return error


def _check_calls(case: Case, program: Program, inputs: list[Any], calls: int = CALLS) -> float:
    wanted, ours = reference(case, inputs), to_program(program, inputs)
    dtype = next((x.dtype for x in inputs if x.is_floating_point()), wanted.dtype)
    poison = np.full(wanted.numel() * dtype.itemsize, 0xFF, np.uint8)
    error = 0.0
    for _ in range(calls):
        # The result gets the memory that was freed last, which must not hold the answer already.
        program.to_device(poison)
        found = to_torch(program(*ours))
        if found.dtype != dtype:
            raise WrongResult(f"the result is {found.dtype}, not {dtype}")
        error = max(error, compare(found, wanted, case.tolerance))
    return error


def _decode_earlier_tokens(case: Case, program: Program, inputs: list[Any]) -> float:
    """This fills the caches of both the program and the reference, up to the last input."""
    token, *weights, last = inputs
    ours, exact = to_program(program, weights), [x.double() for x in weights]
    error = 0.0
    for position in range(last):
        token = (token * 7 + position) % len(weights[0])
        found = to_torch(program(token.cpu().numpy(), *ours, position))
        error = max(error, compare(found, case.function(token, *exact, position), case.tolerance))
    return error


def _probe_index_error(case: Case, program: Program, inputs: list[Any]) -> None:
    table, picks, *rest = inputs
    wrong = picks.clone()
    wrong[len(wrong) // 2] = len(table)
    try:
        program(*to_program(program, [table, wrong, *rest]))
    except InputError as problem:
        if f"index {len(table)} is out of range" not in str(problem):
            raise WrongResult(f"an index out of range gave: {problem}") from None
    else:
        raise WrongResult("an index out of range gave no error")
    _check_calls(case, program, inputs, calls=1)


def _probe_dlpack(case: Case, program: Program, x: Tensor) -> None:
    misaligned = torch.cat([x.new_zeros(1), x.flatten()])[1:].view_as(x)
    for layout in (x, x.t(), misaligned):
        result = program(layout)
        found, again = torch.from_dlpack(result), torch.from_dlpack(result)
        if found.device != x.device or found.data_ptr() != again.data_ptr():
            raise WrongResult("a result was copied on its way to torch")
        del result, again
        program(layout * 0)
        compare(found, reference(case, [layout]), case.tolerance)
    if x.is_cuda:
        late = torch.zeros_like(x)
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(100_000_000)
            found = torch.from_dlpack(program(late.copy_(x)))
        compare(found, reference(case, [x]), case.tolerance)
