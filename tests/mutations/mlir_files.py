"""`.mlir` files on tensors. From the stage `vector` on, a module is trusted code on pointers."""

import re

import tensorc as tc
from mutations import calling, damage, programs
from tensorc import pipeline
from tensorc.dialects.context import mlir_context
from tensorc.dialects.ops import OPS

UPSTREAM = """
func.func private @rows(%x: tensor<?x6xf32>, %start: tensor<?xf32>) -> tensor<?xf32> {
  %r = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>],
                       iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<?x6xf32>) outs(%start : tensor<?xf32>) {
  ^bb0(%value: f32, %sum: f32):
    %j = linalg.index 1 : index
    %first = tensor.extract %x[%j, %j] : tensor<?x6xf32>
    %0 = math.exp %value : f32
    %1 = arith.mulf %0, %first : f32
    %2 = arith.addf %sum, %1 : f32
    linalg.yield %2 : f32
  } -> tensor<?xf32>
  return %r : tensor<?xf32>
}
func.func @main(%a: tensor<?x4xf32>, %kept: tensor<8xf32> {tc.state = "kept"}, %n: index)
    -> (tensor<?xf32>, tensor<2x4xf32>, tensor<8xf32> {tc.state = "kept"}) {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %zero = arith.constant 0.0 : f32
  %b = arith.constant dense<1.5> : tensor<4x6xf32>
  %pair = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %rows = tensor.dim %a, %c0 : tensor<?x4xf32>
  %empty = tensor.empty(%rows) : tensor<?x6xf32>
  %start = linalg.fill ins(%zero : f32) outs(%empty : tensor<?x6xf32>) -> tensor<?x6xf32>
  %c = linalg.matmul ins(%a, %b : tensor<?x4xf32>, tensor<4x6xf32>)
                     outs(%start : tensor<?x6xf32>) -> tensor<?x6xf32>
  %column = tensor.extract_slice %a[0, 1] [%rows, 1] [1, 1] : tensor<?x4xf32> to tensor<?xf32>
  %sums = func.call @rows(%c, %column) : (tensor<?x6xf32>, tensor<?xf32>) -> tensor<?xf32>
  %at = arith.remsi %n, %c2 : index
  %new = tensor.insert_slice %pair into %kept[%at] [2] [3] : tensor<2xf32> into tensor<8xf32>
  %square = tensor.expand_shape %new [[0, 1]] output_shape [2, 4]
      : tensor<8xf32> into tensor<2x4xf32>
  return %sums, %square, %new : tensor<?xf32>, tensor<2x4xf32>, tensor<8xf32>
}
"""
_STAGES = [(name, "tc") for name in programs.ENTRIES]
_STAGES += [("loops", "optimized"), ("layer", "kernels"), ("layer", "linalg")]

_ELEMENTS = ("i1", "i4", "i8", "ui8", "si32", "i64", "i128", "f16", "bf16", "f64", "f80", "index")
_ELEMENTS += ("f32", "i0", "complex<f32>", "vector<2xf32>")
_TYPES = ("tensor<*xf32>", "tensor<f32>", "tensor<0xf32>", "memref<4xf32>", "f32", "index", "i1")
_ATTRIBUTES = (
    "3",
    "-1",
    "1.5",
    "true",
    "unit",
    "f32",
    "[]",
    "[[0]]",
    '["?"]',
    "[1.5]",
    "{}",
    "@main",
)
_ATTRIBUTES += ('""', '"x"', r'"\FF"', r'"\00"', "dense<1> : tensor<2xi4>", "7 : i128", "1 : ui64")
_ATTRIBUTES += ("dense<0.0> : tensor<1000000x1000000xf32>", "dense<1> : vector<2xi64>")
_NAMES = ("tc.remarks", "tc.weights", "tc.signature", "tc.kernel", "tc.grid", "tc.manifest")
_NAMES += ("tc.name", "tc.dims", "tc.state", "tc.initial", "tc.size", "tc.in_place", "tc.implied")

_INTEGER = r"(?<![\w.%#\\:])-?\d+(?![\d.])"
_ELEMENT = r"(?:(?<=x)|\b)(?:f32|i64|i8|i1|index)\b"
_TENSOR = r"tensor<[^<>]*>"


def write_seeds(folder):
    for name, stage in _STAGES:
        model = programs.trace(name)
        with mlir_context():
            pipeline.run_stages(model.module, pipeline.Options(), stage)
        path = folder / f"{name}-{stage}.mlir"
        model.save(path)
        # The same mutant for a number, wherever the checkout is.
        path.write_text(re.sub(r'"[^"]*/(\w+\.py)"', r'"\1"', path.read_text()))
    (folder / "upstream.mlir").write_text(UPSTREAM)
    return sorted(folder.glob("*.mlir"))


def _replace_one(text, pattern, draw, change):
    if not (matches := list(re.finditer(pattern, text))):
        return text
    found = draw.choice(matches)
    return text[: found.start()] + change(found[0]) + text[found.end() :]


def _replace_all(text, pattern, draw, change):
    """Every use of one token changes alike, so that the text gets past the parser."""
    old = draw.choice(re.findall(pattern, text))
    new = change(old)
    return re.sub(pattern, lambda found: new if found[0] == old else found[0], text)


def _edit_tensor_type(old, draw):
    *sizes, element = old.removeprefix("tensor<").removesuffix(">").split("x")
    axis = draw.randrange(len(sizes) + 1)
    size = str(abs(damage.integer(4, draw)))
    sizes[axis : axis + 1] = draw.choice([[size], [size], ["?"], ["?"], [], ["1"] * 30, ["1", "?"]])
    return f"tensor<{'x'.join([*sizes, element])}>"


def _edit_signature(old, draw):
    edited = damage.edit_json(old.replace(r"\22", '"'), draw)
    return edited.replace("\\", "\\\\").replace('"', r"\22")


def header_bytes(seed):
    return seed.stat().st_size


def edit(content, draw):
    text = content.decode()

    def one_of(options):
        return lambda _: draw.choice(options)

    def number(old):
        return str(damage.integer(int(old), draw))

    def added(old):
        return f"{old}{draw.choice(_NAMES)} = {draw.choice(_ATTRIBUTES)}, "

    values = sorted(set(re.findall(r"%\w+", text)))
    edits = [
        (_replace_one, _INTEGER, number),
        (_replace_one, rf"{_INTEGER}(?=[^\n<>]*\}} :)", number),
        (_replace_all, r"(?<=[<x\[ ])\d+(?=[x,\]])", lambda old: number(old).lstrip("-")),
        (_replace_all, _TENSOR, lambda old: _edit_tensor_type(old, draw)),
        (_replace_all, _TENSOR, one_of(_TYPES)),
        (_replace_all, _ELEMENT, one_of(_ELEMENTS)),
        (_replace_one, r"%\w+(?! =|\w|:)", one_of(values)),
        (_replace_one, r'(?<=")tc\.\w+(?=")', one_of(sorted(OPS))),
        (_replace_one, r'(?<=\w = )(?:\[[^][]*\]|"[^"]*"|\w+)(?=[,}])', one_of(_ATTRIBUTES)),
        (_replace_one, r'(?<=[( \[])"(?=\w)(?!tc\.)', one_of([r'"\FF', r'"\00', r'"\0A', '"/'])),
        (_replace_one, r"\{(?=[\w.]+ = )", added),
        (_replace_one, r"(?<=attributes )\{", added),
        (_replace_one, r'(?<=tc\.signature = ")[^"]*', lambda old: _edit_signature(old, draw)),
        (_replace_one, r"(?m)^ .*\n", lambda old: draw.choice(["", old * 2])),
    ]
    replace, pattern, change = draw.choice(edits)
    return replace(text, pattern, draw, change).encode()


def use(path, seed):
    calling.call(tc.compile(path, threads=1))
