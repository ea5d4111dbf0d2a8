"""Run ONNX's node tests by op type or name: `python onnx_cases.py Softmax 'test_resize_*'`.

They are those of the installed package that use the default domain, and whose inputs and outputs
are all tensors of float16/32/64, int8/16/32/64, uint8 or bool.
"""

import argparse
import collections
import fnmatch
import functools
import os
import pickle
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from conformance import outcomes
from tensorc import onnx_backend
from tensorc.dialects.context import mlir_context
from tensorc.dialects.interpreter import interpret

BUILD = Path(__file__).resolve().parents[2] / "build"
_TYPE_NAMES = "FLOAT16 FLOAT DOUBLE INT8 INT16 INT32 INT64 UINT8 BOOL"
_TYPES = {TensorProto.DataType.Value(name) for name in _TYPE_NAMES.split()}


class Case(NamedTuple):
    name: str
    op_types: frozenset
    model: bytes
    data_sets: list
    rtol: float
    atol: float


def _is_selected(graph):
    typed = all(x.type.tensor_type.elem_type in _TYPES for x in (*graph.input, *graph.output))
    return typed and all(node.domain in ("", "ai.onnx") for node in graph.node)


def _arrays(values):
    return [
        numpy_helper.to_array(x) if isinstance(x, TensorProto) else np.asarray(x) for x in values
    ]


def _collect():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        found = collect_testcases(None)
    for case in found:
        if _is_selected(case.model.graph):
            op_types = frozenset(node.op_type for node in case.model.graph.node)
            data = [(_arrays(inputs), _arrays(outputs)) for inputs, outputs in case.data_sets]
            yield case.name, op_types, case.model.SerializeToString(), data, case.rtol, case.atol


@functools.cache
def load():
    """Generating the cases takes seconds, so they are kept under build/."""
    path = BUILD / f"onnx-{onnx.__version__}-numpy-{np.__version__}-cases.pickle"
    if not path.exists():
        BUILD.mkdir(exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_bytes(pickle.dumps(list(_collect())))
        draft.replace(path)
    return [Case(*fields) for fields in pickle.loads(path.read_bytes())]


def select(*patterns):
    def matches(case, pattern):
        return pattern in case.op_types or fnmatch.fnmatchcase(case.name, pattern)

    return [case for case in load() if any(matches(case, pattern) for pattern in patterns)]


def interpreted(model):
    """Like `onnx_backend.prepare`, with the interpreter in place of native code."""

    def call(traced, *arrays):
        with mlir_context():
            return interpret(traced, *arrays)

    return onnx_backend.Prepared(model, lambda traced: functools.partial(call, traced))


def check(case, prepare):
    prepared = prepare(onnx.load_from_string(case.model))
    for inputs, expected in case.data_sets:
        results = prepared.run(inputs)
        with outcomes.comparing():
            assert len(results) == len(expected), f"{len(results)} outputs, not {len(expected)}"
            for found, wanted in zip(results, expected, strict=True):
                np.testing.assert_allclose(found, wanted, case.rtol, case.atol, strict=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="+", metavar="OP_OR_NAME")
    parser.add_argument("--native", action="store_true", help="compile; by default, interpret")
    parser.add_argument("-v", dest="verbose", action="store_true", help="show faults in full")
    options = parser.parse_args()
    os.environ.setdefault("TENSORC_CACHE", str(BUILD / "cache"))
    prepare = onnx_backend.prepare if options.native else interpreted
    counts = collections.Counter()
    for case in select(*options.patterns):
        status, detail = outcomes.outcome_of(functools.partial(check, case, prepare))
        counts[status] += 1
        if status != outcomes.PASSED:
            shown = detail if options.verbose else " ".join(detail.split())[:200]
            print(f"{status} {case.name}: {shown}", flush=True)
    print(", ".join(f"{counts[status]} {status}" for status in outcomes.STATUSES))
    return int(not counts or bool(counts[outcomes.WRONG] + counts[outcomes.CRASHED]))


if __name__ == "__main__":
    sys.exit(main())
