"""The assembly of each kernel, from the same parts and flags as the artifact's code."""

import functools
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor

from mlir import ir

from tensorc.dialects import traversal
from tensorc.explorer.highlighting import Line, highlight
from tensorc.lowering import host, llvm, parts, toolchain
from tensorc.lowering.targets import GpuTarget, Target
from tensorc.runtime.machine import default_threads

_BEGINNING = re.compile(r"^.*(?:#|//|;) -- Begin function (.*)$", re.MULTILINE)
_TRAILER = re.compile(r'^\t\.(?:ident|amdgpu_metadata|section\t"?\.note)', re.MULTILINE)
_UNWINDING = re.compile(r"^\t\.cfi_.*\n", re.MULTILINE)
_LAUNCHER = re.compile(r"k([0-9]+)\.(.*)", re.DOTALL)
_OF_A_LAUNCHER = re.compile(r"k([0-9]+)[._]")


def launchers(module: ir.Module, kernels: Collection[str]) -> dict[str, str]:
    """The kernel behind each number that generated functions are named by. See `Launchers`."""
    names = map(traversal.symbol_name, traversal.functions(module))
    found = filter(None, map(_LAUNCHER.fullmatch, names))
    return {match[1]: match[2] for match in found if match[2] in kernels}


def by_kernel(module: ir.Module, kernels: dict[str, str]) -> dict[str | None, list[Line]]:
    """Under None is the host's code; for a GPU, with the functions that launch the kernels."""
    target = host.target_of(module)
    listings: dict[str | None, list[Line]] = defaultdict(list)

    def add(name: str | None, text: str, language: str) -> None:
        listings[name] += highlight(text.expandtabs(), language)

    def kernel_of(function: str) -> str | None:
        found = _OF_A_LAUNCHER.match(function)
        return kernels.get(found[1]) if found else None

    is_gpu = isinstance(target, GpuTarget)
    if isinstance(target, GpuTarget):
        for function, text in _functions(llvm.device_llvm_ir(module), target):
            add(kernel_of(function), text, "ptx" if target.is_nvidia else "amdgpu")
    for function, text in _functions(llvm.llvm_ir(module), target.host):
        add(None if is_gpu else kernel_of(function), text, "gas")
    return listings


def _functions(llvm_ir: str, target: Target) -> list[tuple[str, str]]:
    """Each one's name and text. The longest is first, so that work comes before its wrappers."""
    with ThreadPoolExecutor(default_threads()) as pool:
        assemble = functools.partial(toolchain.assembly, target=target)
        texts = list(pool.map(assemble, parts.split(llvm_ir)))
    return sorted((x for text in texts for x in _cut(text)), key=lambda found: -len(found[1]))


def _cut(text: str) -> Iterator[tuple[str, str]]:
    """LLVM marks where a function begins. Notes follow its end, such as AMD's on registers."""
    text = _UNWINDING.sub("", _TRAILER.split(text, maxsplit=1)[0])
    starts = list(_BEGINNING.finditer(text))
    ends = [found.start() for found in starts[1:]]
    for found, end in zip(starts, [*ends, len(text)], strict=False):
        yield found[1], text[found.start() : end]
