"""The Core ATen set, a slice of op_db, and what op_db's first samples leave out."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch_support import as_module, check, random

import tensorc as tc
from tensorc.frontends.torch import graphs, limits, rewriting
from tensorc.runtime import InputError

NAN = math.nan


def core_ops():
    for name in torch._C._dispatch_get_all_op_names():
        namespace, _, rest = name.partition("::")
        packet, _, overload = rest.partition(".")
        if namespace == "aten":
            op = getattr(getattr(torch.ops.aten, packet), overload or "default")
            # Functionalisation removes the forms with `out=`.
            if torch.Tag.core in op.tags and not any(x.is_out for x in op._schema.arguments):
                yield op


def test_every_core_op_is_converted_decomposed_or_refused_for_a_reason():
    ops, decomposed = list(core_ops()), rewriting.decompositions(False, False)
    left = [op for op in ops if not graphs.is_supported(op) and op not in decomposed]
    assert len(ops) > 180 and len(left) < 15
    assert [op for op in left if not limits.reason_against(op)] == []


def test_a_slice_of_op_db():
    from conformance import outcomes
    from conformance.suites import op_db

    cases = op_db.cases()
    statuses = [outcomes.outcome_of(cases[name]).status for name in list(cases)[::70]]
    assert set(statuses) <= {"passed", "refused"} and statuses.count("passed") >= 7


def test_order_statistics_with_ties_nans_and_dynamic_sizes():
    def forward(x, edges):
        tied = x.nan_to_num().round()
        return (
            *(x.median(1), x.median(), x.nanmedian(), x.nanmedian(0).values, tied.median(1, True)),
            *(x.kthvalue(1).values, tied.mode(1).values, tied.long().median()),
            *(torch.bucketize(x, edges), torch.searchsorted(edges, tied, right=True)),
            *(x.logcumsumexp(1), (x.nan_to_num() * 500).logcumsumexp(1), tied.histc(4)),
        )

    def inputs(length, edges):
        x = random(3, length)
        x[1, length // 2] = NAN
        return x, torch.arange(edges) - 2.0

    others = [inputs(1, 0), inputs(2, 1), inputs(64, 8), inputs(65, 33)]
    check(forward, *inputs(17, 5), also=others, dynamic={0: {1: "n"}, 1: {0: "edges"}})


def test_values_assigned_through_a_mask():
    def forward(x, mask, values):
        rows, columns = x.clone(), x.T.clone()
        rows[mask] = values
        columns[:, mask] = values[:, 0]
        return rows, columns, x.index_put((mask,), values, accumulate=True)

    x, mask = random(5, 3), torch.tensor([True, False, True, True, False])
    others = [(x, mask, random(1, 3)), (x, ~mask, random(2, 3)), (x, mask & False, random(0, 3))]
    program = check(forward, x, mask, random(3, 3), also=others, dynamic={2: {0: "n"}})
    with pytest.raises(InputError, match="selects 3 places for 2 values"):
        program(x, mask, random(2, 3))


def test_bags_and_repeats():
    def forward(table, indices, offsets, repeats):
        return (
            [F.embedding_bag(indices, table, offsets, mode=mode) for mode in ("sum", "max")],
            F.embedding_bag(indices, table, offsets, padding_idx=-1),
            table.repeat_interleave(repeats, 0, output_size=6),
            *(
                torch.triu_indices(4, 3, -1),
                torch.nonzero_static(table > 1, size=9),
                F.pdist(table),
            ),
        )

    inputs = random(4, 5), *map(torch.tensor, ([3, 0, 3, 1, 2], [0, 1, 1, 5], [2, 0, 1, 3]))
    program = check(forward, *inputs)
    for position, message in ((1, "out of range"), (2, "offsets must rise"), (3, "add up to 10")):
        with pytest.raises(InputError, match=message):
            program(*inputs[:position], inputs[position] + 1, *inputs[position + 1 :])


def test_products_for_groups_of_rows():
    inputs = random(7, 8).bfloat16(), random(3, 8, 16).bfloat16()
    ends = torch.tensor([[2, 2, 7], [0, 6, 7], [3, 2, 7]], dtype=torch.int32)
    program = check(lambda *xs: torch._grouped_mm(*xs), *inputs, ends[0], also=[(*inputs, ends[1])])
    with pytest.raises(InputError, match="cannot fall"):
        program(*inputs, ends[2])


@pytest.mark.slow
def test_matrices_of_any_size():
    def forward(x, right):
        positive = x @ x.mT + 1e-3 * torch.eye(x.shape[-1], dtype=x.dtype)
        results = x.det(), x.slogdet(), torch.linalg.solve(x, right)
        return results, torch.linalg.cholesky(positive), torch.linalg.qr(right)

    def inputs(size):
        x = random(2, size, size, dtype=torch.float64) / 8 + torch.eye(size).flip(0)
        return x, random(2, size, 1, dtype=torch.float64)

    dynamic = {0: {1: "n", 2: "n"}, 1: {1: "n"}}
    program = check(forward, *inputs(3), also=[inputs(1), inputs(17)], dynamic=dynamic)
    with pytest.raises(InputError, match="singular"):
        program(torch.ones(2, 3, 3, dtype=torch.float64), inputs(3)[1])


def test_strided_views_follow_the_order_in_memory():
    def forward(x):
        turned = x.T * 2
        return turned.as_strided((3, 2), (2, 5), 1), x[1:].as_strided((2, 4), (1, 2))

    check(forward, random(4, 5))
    for reaching in (
        lambda x: (x * 2)[1:].as_strided([2], [1], 0),
        lambda x: x.flatten().as_strided([2], [1], 0),
        lambda x: x[:, ::2].as_strided([2], [1]),
    ):
        with pytest.raises(tc.CompileError, match=r"as_strided|storage_offset"):
            tc.trace(as_module(reaching), random(4, 5))


class Spectral(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("turns", torch.polar(torch.ones(3, 5), random(3, 5)))

    def forward(self, x):
        pairs = torch.view_as_complex(x.reshape(-1, 3, 5, 2))
        spectrum = torch.fft.rfft2(x)
        frames = torch.stft(x[:, 0], 4, 2, window=torch.hann_window(4), return_complex=True)
        return (
            torch.view_as_real(pairs * self.turns.conj()).flatten(-2),
            torch.fft.irfft2(spectrum * spectrum[..., :1, :] / 30, s=(3, 10)),
            *(torch.fft.fftn(x, dim=(1, 2), norm="ortho").real, frames.abs() ** 2),
            *((1j * x).exp().imag, (pairs / (pairs.flip(1) + 5)).angle(), pairs.sum(1).imag),
        )


def test_complex_values_inside_a_module():
    check(Spectral(), random(2, 3, 10), also=[(random(1, 3, 10),)], dynamic={0: {0: "batch"}})


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.nonzero(), r"depends on the data.*torch\.where"),
        (lambda x: x.unique(), r"depends on the data.*torch\.where"),
        (lambda x: x.repeat_interleave(x.long()), "needs output_size"),
        (lambda x: x.clone().exponential_(), "random"),
        (lambda x: torch.fft.fft(x), "view_as_real"),
        (lambda x: (x * 1j).bool(), "view_as_real"),
    ],
)
def test_refusals_say_why(function, message):
    with pytest.raises(tc.CompileError, match=message):
        tc.trace(as_module(function), np.ones(3, np.float32))
