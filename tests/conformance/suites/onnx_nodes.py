"""ONNX's node tests, through the backend adapter, with their own tolerances."""

import functools

from conformance import onnx_cases
from tensorc import onnx_backend

GOAL = 1550


def cases():
    selected = onnx_cases.load()
    return {x.name: functools.partial(onnx_cases.check, x, onnx_backend.prepare) for x in selected}
