"""Which part of the package may import which."""

import ast
import graphlib
import importlib.util
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PACKAGES = {"compiler": "tensorc", "runtime": "tensorc.runtime", "tools": "tensorc.tools"}
EVERYWHERE = {*sys.stdlib_module_names, "numpy", "ml_dtypes"}

# A layer is a package without its sub-packages, or one module. Each row has the layers that it may
# import beside itself and the runtime, and after a `+` the libraries. `x.*` is x and all under it.
LAYERS = {
    "runtime": "",
    "dialects": "dialects.* + mlir safetensors",
    "dialects.ops": "dialects + mlir",
    # What the frontends share. None of them imports another.
    "frontends": "dialects.* + mlir safetensors",
    "frontends.numpy": "dialects.* frontends + mlir",
    "frontends.onnx": "dialects.* frontends + google mlir onnx",
    "frontends.torch": "dialects.* frontends + mlir torch",
    # The body of a user's kernel is a NumPy function.
    "frontends.grids": "dialects.* frontends frontends.numpy + mlir",
    "passes": "dialects.* + mlir",
    "passes.evolution": "dialects.* passes + mlir",
    "passes.grids": "dialects.* passes + mlir",
    # The host function calls the generators, which use its pointers and its calling convention.
    "lowering": "dialects.* lowering.* + mlir ziglang",
    "lowering.kernels": "dialects.* lowering + mlir",
    "lowering.math": "dialects.* lowering lowering.kernels + mlir",
    "lowering.cpu": "dialects.* lowering lowering.kernels + mlir",
    "lowering.gpu": "dialects.* lowering lowering.kernels lowering.gpu.* + mlir",
    "lowering.gpu.attention": "dialects.* lowering lowering.kernels lowering.gpu + mlir",
    "lowering.grids": "dialects.* lowering.* + mlir",
    "emulator": "dialects.* lowering.* + mlir",
    "tracking": "dialects.* + mlir",
    "reproducers": "",
    "stages": "dialects.* passes.* lowering.* + mlir",
    "pass_manager": "dialects.* lowering.* reproducers stages tracking + mlir",
    "pipeline": "dialects.* lowering.* emulator pass_manager reproducers stages + mlir",
    "api": "dialects.* frontends.* lowering pipeline",
    "language": "dialects.* frontends.grids frontends.numpy",
    "launching": "dialects.* frontends.grids frontends.numpy lowering pipeline",
    "onnx_backend": "dialects.* frontends.onnx pipeline + onnx",
    "torch_backend": "dialects.* frontends.torch lowering pipeline + torch",
    "c_library": "dialects.* lowering pipeline",
    "checking": "api dialects.* frontends.* lowering passes pipeline + mlir onnx onnxruntime torch",
    "explorer": "api dialects.* frontends.onnx lowering.* passes.* pipeline tracking "
    "+ fast_sugiyama mlir onnx pygments",
    "nn": "dialects.* frontends frontends.numpy",
    "llm": "tensorc dialects.* llm.* lowering nn pipeline + jinja2 tokenizers",
    "llm.architectures": "api dialects.* frontends llm llm.checkpoints nn",
    "llm.checkpoints": "dialects.* llm nn + gguf huggingface_hub safetensors tokenizers",
    "tensorc": "api checking dialects frontends.* launching llm nn",
    "tools": "api c_library checking dialects.* explorer frontends llm.* lowering passes "
    "pipeline reproducers tracking + mlir",
}


def sources():
    """Each module's name, whether it is a package, and its text."""
    for folder, package in PACKAGES.items():
        for path in sorted((ROOT / folder).rglob("*.py")):
            parts = path.relative_to(ROOT / folder).with_suffix("").parts
            name = ".".join([package, *parts]).removesuffix(".__init__")
            yield name, path.stem == "__init__", path.read_text(encoding="utf-8")


MODULES = {name: is_package for name, is_package, _ in sources()}


def layer_of(module, is_package):
    name = module.removeprefix("tensorc.")
    return name if is_package or name in LAYERS else name.rpartition(".")[0] or name


def imported(module, is_package, text):
    """In any form and at any depth. Of `from a import b`, `a.b` if that is a module."""
    package = module if is_package else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(text)):
        match node:
            case ast.Import(names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(source, names, level):
                base = importlib.util.resolve_name("." * level + (source or ""), package)
                inner = [f"{base}.{alias.name}" for alias in names]
                yield from (name if name in MODULES else base for name in inner)
            case ast.Call(
                ast.Name("import_module" | "__import__") | ast.Attribute(attr="import_module"),
                [ast.Constant(str(name)), *_],
            ):
                yield importlib.util.resolve_name(name, package)


def allowed(layer):
    patterns, _, libraries = LAYERS[layer].partition("+")
    layers = {layer, "runtime"}
    for pattern in patterns.split():
        layers.add(pattern.removesuffix(".*"))
        if pattern.endswith(".*"):
            layers.update(name for name in LAYERS if name.startswith(pattern[:-1]))
    return layers, EVERYWHERE.union(libraries.split())


def violations(module, is_package, text):
    layer = layer_of(module, is_package)
    if layer not in LAYERS:
        return [f"{module} is in no layer; add a row to LAYERS"]
    layers, libraries = allowed(layer)

    def is_allowed(name):
        top = name.partition(".")[0]
        return layer_of(name, MODULES.get(name)) in layers if top == "tensorc" else top in libraries

    names = imported(module, is_package, text)
    return [f"{module} may not import {name}" for name in names if not is_allowed(name)]


def test_imports_follow_the_layers():
    assert [found for source in sources() for found in violations(*source)] == []


def test_the_layers_exist():
    named = {name for layer in LAYERS for name in allowed(layer)[0]}
    assert named == {layer_of(*module) for module in MODULES.items()}


def test_the_layers_point_one_way():
    """`tensorc` itself is left out, since it imports nothing until a name is used."""
    graph = graphlib.TopologicalSorter()
    for layer in LAYERS.keys() - {"tensorc"}:
        own = layer.partition(".")[0]
        graph.add(own, *{name.partition(".")[0] for name in allowed(layer)[0]} - {own})
    order = list(graph.static_order())
    assert order.index("dialects") < order.index("pipeline") < order.index("tools")


@pytest.mark.parametrize(
    ("module", "text"),
    [
        ("passes.fusion", "from tensorc.lowering.targets import Target"),
        ("passes.fusion", "from tensorc import pipeline"),
        ("passes.fusion", "from tensorc import compile"),
        ("passes.fusion", "import tensorc.lowering.host as host"),
        ("passes.fusion", "from ..lowering import host"),
        ("passes.fusion", "from . import evolution"),
        ("passes.fusion", "def late():\n    from tensorc import lowering"),
        ("passes.fusion", "importlib.import_module('tensorc.lowering')"),
        ("passes.fusion", "__import__('torch')"),
        ("frontends.onnx.calls", "from tensorc.frontends import torch"),
        ("frontends.examples", "from tensorc.frontends.numpy import cond"),
        ("lowering.cpu.maps", "from tensorc.lowering.gpu import maps"),
        ("runtime.program", "from mlir import ir"),
        ("runtime.program", "import os, torch"),
        ("runtime.program", "from tensorc.dialects import types"),
        ("unlisted", ""),
        ("lowering.unlisted.kernel", ""),
    ],
)
def test_a_wrong_import_is_found(module, text):
    assert len(violations(f"tensorc.{module}", False, text)) == 1
