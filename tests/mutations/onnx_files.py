"""ONNX files. An edit changes any one field of any message."""

import numpy as np
import onnx
from google.protobuf.descriptor import FieldDescriptor

import tensorc as tc
from mutations import calling, damage

GRAPHS = {
    "windows": """
        g (float[N, 2, 6, 6] x) => (float[N, 3] y) <float[4] scale = {1, 1, 2, 2}> {
          c = Conv <pads = [1, 1, 1, 1], strides = [1, 1], dilations = [1, 1], group = 1>
              (x, filters)
          p = MaxPool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 0> (c)
          r = Resize <mode = "nearest"> (p, , scale)
          a = AveragePool <kernel_shape = [6, 6], auto_pad = "VALID"> (r)
          f = Flatten <axis = 1> (a)
          y = Gemm <transB = 1, alpha = 0.5> (f, matrix)
        }""",
    "shapes": """
        g (float[N, 6] x, int64[2] ids) => (float[N, 2, K] y, int64[N, 2] top, float[2, 6] t)
          <int64[1] zero = {0}, int64[1] two = {2}, int64[1] one = {1}, int64[2] rest = {2, -1},
           int64[6] widths = {0, 0, 1, 0, 0, 2}, int64[2] repeats = {1, 2}> {
          s = Shape (x)
          n = Slice (s, zero, one, zero, one)
          shape = Concat <axis = 0> (n, rest)
          r = Reshape (x, shape)
          y = Pad <mode = "constant"> (r, widths)
          best, top = TopK <axis = 1> (x, two)
          rows = Gather <axis = 0> (x, ids)
          left, right = Split <axis = 1, num_outputs = 2> (rows)
          t = Tile (left, repeats)
        }""",
    "control": """
        g (float[4] x, int64 n) => (float[4] y, float[T, 4] all) <bool go = {1}> {
          last, all = Loop (n, go, x) <body = b (int64 i, bool c, float[4] v)
              => (bool d, float[4] w, float[4] out) {
            d = Identity (c)
            w = local.twice <by = 2.0> (v)
            out = Neg (v)
          }>
          sum = ReduceSum <keepdims = 0> (last)
          limit = Constant <value = float {9}> ()
          more = Greater (sum, limit)
          y = If (more) <then_branch = t () => (float[4] a) { a = Softmax <axis = 0> (last) },
                         else_branch = e () => (float[4] b) { b = Relu (x) }>
        }
        <domain: "local", opset_import: ["" : 18]>
        twice <by> (v) => (w) {
          k = Constant <value_float: float = @by> ()
          w = Mul (v, k)
        }""",
    "layers": """
        g (float[2, 3, 4] x) => (int8[3, 2, 4] q, int64[2, 3] best)
          <float[4] gain = {1, 2, 3, 4}, float step = {0.1}, int8 point = {3}, int64 axis = {1},
           int64[3] shape = {2, 3, 4}> {
          n = LayerNormalization <axis = -1, epsilon = 0.001> (x, gain)
          ones = ConstantOfShape <value = float[1] {1}> (shape)
          e = Einsum <equation = "abc,abc->bac"> (n, ones)
          s = CumSum <reverse = 1> (e, axis)
          q = QuantizeLinear (s, step, point)
          h = Cast <to = 10> (x)
          best = ArgMax <axis = 2, keepdims = 0> (h)
        }""",
}
_EXTERNAL_WEIGHTS = {"windows": {"filters": (4, 2, 3, 3), "matrix": (3, 4)}}
_TEXTS = ("", "?", "../x", "/", "\0", "-1", "9" * 20, "1e3", "ai.onnx", "local", "edge", "cubic")
_NOT_UTF8 = "~~~"
"""Stands for such bytes, which protobuf will read but not write."""
_OPS = sorted({schema.name for schema in onnx.defs.get_all_schemas()})


def write_seeds(folder):
    for name, graph in GRAPHS.items():
        text = f'<ir_version: 10, opset_import: ["" : 18, "local" : 1]> {graph}'
        model = onnx.parser.parse_model(text)
        for weight, shape in _EXTERNAL_WEIGHTS.get(name, {}).items():
            array = np.random.default_rng(0).standard_normal(shape, np.float32)
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, weight))
        beside = {"save_as_external_data": True, "location": f"{name}.data", "size_threshold": 0}
        onnx.save(model, folder / f"{name}.onnx", **beside)
    return sorted(folder.glob("*.onnx"))


def _fields(message):
    for field, value in message.ListFields():
        yield message, field
        if field.message_type:
            for inner in value if field.is_repeated else [value]:
                yield from _fields(inner)


def _new_value(field, old, names, draw):
    if field.enum_type:
        return draw.choice(field.enum_type.values).number
    if field.name in ("elem_type", "data_type", "version") or (old == 10 and field.name == "i"):
        return draw.randrange(-1, 30)
    if isinstance(old, int):
        new = damage.integer(old, draw)
        return new % 2**31 if field.cpp_type == FieldDescriptor.CPPTYPE_INT32 else new
    if isinstance(old, float):
        return draw.choice(damage.FLOATS)
    if isinstance(old, bytes):
        return draw.choice([old[:-1], old * 2, old[::-1], b"\xff", draw.choice(_TEXTS).encode()])
    if field.name == "op_type":
        return draw.choice(_OPS)
    return draw.choice([*[draw.choice(names)] * 3, draw.choice(_TEXTS), old + _NOT_UTF8])


def header_bytes(seed):
    return seed.stat().st_size


def edit(content, draw):
    model = onnx.load_model_from_string(content)
    fields = list(_fields(model))
    names = sorted({name for x, field in fields if field.name == "output" for name in _names(x)})
    # Most fields are names, so the choice is first among the kinds of field.
    kind = draw.choice(sorted({field.full_name for _, field in fields}))
    candidates = [pair for pair in fields if pair[1].full_name == kind]
    message, field = draw.choice(draw.choice([candidates, fields, _numbers(fields)]))
    value = getattr(message, field.name)
    if field.is_repeated:
        position = draw.randrange(len(value))
        if not field.message_type and draw.random() < 0.8:
            value[position] = _new_value(field, value[position], names, draw)
        elif draw.random() < 0.5:
            value.append(value[position])
        else:
            del value[position]
    elif field.message_type or draw.random() < 0.1:
        message.ClearField(field.name)
    else:
        setattr(message, field.name, _new_value(field, value, names, draw))
    return model.SerializeToString().replace(_NOT_UTF8.encode(), b"\xff\xfe\xfd")


def _names(message):
    return [getattr(output, "name", output) for output in message.output]


def _numbers(fields):
    """Sizes, axes, counts and the like."""
    return [pair for pair in fields if pair[1].cpp_type == FieldDescriptor.CPPTYPE_INT64]


def use(path, seed):
    calling.call(tc.compile(path, threads=1))
