"""The user's line behind a graph node or an exception."""

import functools
import itertools
import linecache
import os
import re
import sysconfig
import traceback
from collections.abc import Sequence

import torch
from mlir import ir
from torch.fx import Node
from torch.fx.experimental.proxy_tensor import get_proxy_mode

_FRAME = re.compile(r'File "(.+)", line (\d+)')
_OURS = os.path.dirname(__file__) + os.sep
_TORCH = os.path.dirname(torch.__file__) + os.sep
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


def of_node(node: Node) -> ir.Location:
    """The node's line. One that export added has none, and takes the current location."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    return _innermost([(file, int(line)) for file, line in frames]) or ir.Location.current


def of_exception(problem: BaseException) -> ir.Location:
    frames = traceback.walk_tb(problem.__traceback__)
    lines = [(frame.f_code.co_filename, line) for frame, line in frames]
    return _innermost([line for line in lines if _is_users(line[0])]) or ir.Location.current


def of_module(module: torch.nn.Module) -> ir.Location:
    code = getattr(module.forward, "__code__", None)
    frames = [(code.co_filename, code.co_firstlineno)] if code else []
    return _innermost(frames) or ir.Location.name(type(module).__name__)


def record_helper_frames() -> None:
    """Call while exporting. By itself, export records only functions that are named forward."""

    def innermost(frames: traceback.StackSummary) -> traceback.StackSummary:
        entered = _last_before_the_module(frames)
        called = [frame for frame in frames[entered:] if _is_users(frame.filename)]
        layers = [frame for frame in frames[entered:] if frame.name == "forward"]
        return traceback.StackSummary.from_list((called or layers)[-1:])

    mode = get_proxy_mode()
    if mode is not None:
        mode.tracer._filter_traceback_frames = innermost  # type: ignore[method-assign, assignment]


def _last_before_the_module(frames: traceback.StackSummary) -> int:
    """Our function modes are called by the module, so their frames do not count."""
    outer = itertools.takewhile(lambda frame: frame.name != "__torch_function__", frames)
    return max(n for n, frame in enumerate(outer) if frame.filename.startswith(_OURS))


def _is_users(file: str) -> bool:
    is_standard = os.path.dirname(file) == _STANDARD_LIBRARY
    return not is_standard and not file.startswith((_OURS, _TORCH, "<eval_with_key>"))


def _innermost(frames: Sequence[tuple[str, int]]) -> ir.Location | None:
    # A module made of torch.nn layers alone has no line but PyTorch's.
    candidates = [frame for frame in frames if _is_users(frame[0])]
    candidates = candidates or [frame for frame in frames if frame[0].startswith(_TORCH)]
    if not candidates:
        return None
    file, line = candidates[-1]
    return ir.Location.file(file, line, _first_column(file, line))


@functools.lru_cache(maxsize=4096)
def _first_column(file: str, line: int) -> int:
    text = linecache.getline(file, line)
    return len(text) - len(text.lstrip()) + 1
