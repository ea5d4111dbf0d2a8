"""Keep the constant matrices of products block-quantised, or make them so.

Before:  tc.contract %x, (tc.dequantize %blocks)
After:   tc.blocked_contract (%x in int8 blocks), %codes, %scales      // both are recipes

`%x` is rounded to 8 bits a group only where the target has integer dot products, and never with
`strict`; otherwise the op is a `tc.packed_contract`. With `weights`, every constant matrix is first
rounded to that format. A gather of a packed matrix's rows reads the packed copy, in whichever entry
point it is, so a tied embedding is stored once.
"""

from collections.abc import Hashable
from dataclasses import dataclass

from mlir import ir

from tensorc.dialects import block_panels, dims, model, traversal, types
from tensorc.dialects.blocks import FORMATS, Format, Parts
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.nodes import Node
from tensorc.dialects.ops.contractions import parse_equation
from tensorc.dialects.types import F32, I8, I32
from tensorc.passes import cleanup
from tensorc.passes.rewriting import Rules
from tensorc.passes.weights import Recipes, stored_source

WEIGHT_FORMATS = ("f32", "bf16", "q8_0", "q4_0")
LEAST_PEAK = 2.0**-100
"""Keeps a group of zeros from a division by zero, and from a subnormal scale."""


@dataclass(frozen=True)
class Machine:
    """What the pass needs to know of the target."""

    width: int
    run: int
    exact_bits: int
    """The widest unsigned codes that its integer dot product takes; 0 if it has none to use."""
    multiplies_bfloat16: bool


@dataclass(frozen=True)
class _Matrix:
    """An operand that is `core`, widened and perhaps transposed."""

    core: Value
    is_transposed: bool
    key: Hashable
    """The same in every entry point."""
    format: str | None


def compress_weights(module: ir.Module, machine: Machine, weights: str | None) -> None:
    functions = [
        function
        for function in model.entry_points(module)
        if weights or any(op.name == "tc.dequantize" for op in traversal.walk(function))
    ]
    compressor = _Compressor(module, machine, weights)
    products, gathers = Rules(), Rules()
    products.on("tc.slice")(_slice_blocks)
    products.on("tc.contract")(compressor.multiply)
    gathers.on("tc.gather")(compressor.gather)
    gathers.on("tc.gather")(_gather_blocks)
    for rules in (products, gathers):
        for function in functions:
            rules.apply(function)
    for function in functions:
        cleanup.eliminate_dead_code(function)
        cleanup.eliminate_common_subexpressions(function)


def _slice_blocks(b: Builder, node: Node) -> Value | None:
    source = b.producer(node.inputs[0], "tc.dequantize")
    if source is None or node["shape"][-1] != b.shape(source.result)[-1]:
        return None
    [blocks] = source.inputs
    shape = (*node["shape"][:-1], b.shape(blocks)[-1])
    return b.create(
        source.name, [b.slice(blocks, node["starts"], shape, node["steps"])], **source.params
    )


def _gather_blocks(b: Builder, node: Node) -> Value | None:
    table, *indices = node.inputs
    source = b.producer(table, "tc.dequantize")
    if source is None or node["axis"] + len(indices) == b.rank(table):
        return None
    picked = b.gather(source.inputs[0], indices, node["axis"])
    return b.create(source.name, [picked], **source.params)


def _constant_matrix(b: Builder, value: Value) -> _Matrix | None:
    if b.rank(value) != 2 or b.dtype(value) == types.F64 or not types.is_float(b.dtype(value)):
        return None
    is_transposed = False
    while view := b.producer(value, "tc.transpose", "tc.cast"):
        if view.name == "tc.cast" and not types.is_half(b.dtype(view.inputs[0])):
            break
        if view.name == "tc.cast" and view["dtype"] != F32:
            return None
        is_transposed ^= view.params.get("order") == (1, 0)
        value = view.inputs[0]
    blocks = b.producer(value, "tc.dequantize")
    stored = blocks.inputs[0] if blocks else value
    source = stored_source(b, stored)
    if source is None or not value.type.has_static_shape or 0 in b.shape(value):
        return None
    if source.name != "tc.weight" and blocks is None:
        return None
    format = blocks["format"] if blocks else None
    is_whole = source.result == stored and source.name == "tc.weight"
    return _Matrix(value, is_transposed, (source["name"], format) if is_whole else value, format)


class _Compressor:
    def __init__(self, module: ir.Module, machine: Machine, weights: str | None) -> None:
        self._recipes, self._machine, self._weights = Recipes(module), machine, weights
        self._derived: dict[tuple[Hashable, bool], tuple[str, list[dict[str, object]]]] = {}
        """By matrix and whether its columns come last: the format, and each weight's attributes."""

    def multiply(self, b: Builder, node: Node) -> Value | None:
        *sides, kept = parse_equation(node["equation"])
        for position in (1, 0):
            labels, x_labels = sides[position], sides[1 - position]
            depths = [label for label in labels if label in x_labels]
            matrix = _constant_matrix(b, node.inputs[position])
            if matrix is None or len(depths) != 1 or depths[0] in kept:
                continue
            is_turned = matrix.is_transposed ^ (labels[0] == depths[0])
            if not self._compress(b, matrix, is_turned):
                continue
            rows, x = x_labels.replace(depths[0], ""), node.inputs[1 - position]
            x = b.transpose(x, [x_labels.index(label) for label in rows + depths[0]])
            columns = b.shape(matrix.core)[is_turned]
            product = self._product(b, x, *self._stored(b, matrix, is_turned))
            product = b.narrow(product, 1, 0, columns)
            product = b.reshape(b.cast(product, b.dtype(node.result)), (*b.shape(x)[:-1], columns))
            order = rows + labels.replace(depths[0], "")
            return b.transpose(product, [order.index(label) for label in kept])
        return None

    def gather(self, b: Builder, node: Node) -> Value | None:
        table, indices, *others = node.inputs
        matrix = None if others or node["axis"] else _constant_matrix(b, table)
        if matrix is None or (matrix.key, matrix.is_transposed) not in self._derived:
            return None
        name, stored = self._stored(b, matrix, matrix.is_transposed)
        if name not in FORMATS:
            return b.cast(b.gather(stored[0], [indices]), b.dtype(table))
        inside = b.apply(
            "min", b.apply("max", b.cast(indices, types.I64), 0), b.shape(table)[0] - 1
        )
        columns = b.reshape(inside, (b.type(indices).size,))
        values = FORMATS[name].values(
            b, block_panels.pick(b, FORMATS[name], Parts(*stored), columns)
        )
        return b.reshape(b.cast(values, b.dtype(table)), b.shape(node.result))

    def _compress(self, b: Builder, matrix: _Matrix, is_turned: bool) -> bool:
        """Derive its weights once, unless it is to stay as it is."""
        if (matrix.key, is_turned) in self._derived:
            return True
        name, depth = self._weights or matrix.format, b.shape(matrix.core)[not is_turned]
        is_as_stored = name == matrix.format and not is_turned
        can_round = self._weights and (name not in FORMATS or depth % FORMATS[name].size == 0)
        is_done = name == "f32" and matrix.format is None and b.dtype(matrix.core) == F32
        if name is None or is_done or not (is_as_stored or can_round):
            return False
        values = b.transpose(matrix.core, (1, 0) if is_turned else (0, 1))
        if name in FORMATS:
            format = FORMATS[name]
            if is_as_stored:
                parts = format.parts(b, matrix.core.owner.operands[0])
            else:
                parts = format.quantize(b, b.cast(values, F32))
            run = min(self._machine.run, block_panels.longest_run(format))
            tensors = list(block_panels.pack(b, format, parts, self._machine.width, run))
        else:
            tensors = [b.cast(values, types.BF16 if name == "bf16" else F32)]
        weights = [self._recipes.derive(b, x) for x in tensors if x is not None]
        self._derived[matrix.key, is_turned] = name, [b.node(x.owner).params for x in weights]
        return True

    def _stored(self, b: Builder, matrix: _Matrix, is_turned: bool) -> tuple[str, list[Value]]:
        name, weights = self._derived[matrix.key, is_turned]
        return name, [b.create("tc.weight", [], **attributes) for attributes in weights]

    def _product(self, b: Builder, x: Value, name: str, stored: list[Value]) -> Value:
        """float32 [rows, columns], with those of a last panel's padding."""
        *outer, depth = b.shape(x)
        rows = dims.product(outer)
        if name not in FORMATS:
            is_narrow = name == "bf16" and self._machine.multiplies_bfloat16
            x = b.reshape(b.cast(x, types.BF16 if is_narrow else F32), (rows, depth))
            op = "tc.widening_contract" if name == "bf16" else "tc.contract"
            return b.create(op, [x, *stored], equation="mk,nk->mn")
        format = FORMATS[name]
        if not self._machine.exact_bits:
            x = b.reshape(b.cast(x, F32), (rows, depth))
            return b.create("tc.packed_contract", [x, *stored], format=name)
        shape = (rows, depth // format.group, format.group)
        codes, scales = _round_groups(b, b.reshape(b.cast(x, F32), shape))
        centered = format.bits > self._machine.exact_bits
        operands = [codes, scales, _sums(b, format, codes, centered), *stored]
        return b.create("tc.blocked_contract", operands, format=name, centered=centered)


def _round_groups(b: Builder, x: Value) -> tuple[Value, Value]:
    """int8 codes, and a scale for each group. NaN and infinity stay in the scale."""
    # Magnitudes are in the order of their bits, with NaN on top, and integers compare faster.
    peak = b.reduce("max", b.bitcast(b.apply("abs", x), I32), [2])
    scales = b.mul(b.apply("max", b.bitcast(peak, F32), LEAST_PEAK), 1 / 127)
    ratios = b.div(x, b.reshape(scales, (*b.shape(scales), 1)))
    return b.cast(b.apply("round", ratios), I8), scales


def _sums(b: Builder, format: Format, codes: Value, centered: bool) -> Value:
    if centered:
        return b.full(b.shape(codes)[:2], 0, I32)
    sums = b.reduce("add", b.cast(codes, I32), [2])
    return sums if format.kinds == 2 else b.mul(sums, -format.zero)
