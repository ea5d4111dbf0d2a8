"""Activation functions, and dropout for inference."""

from tensorc.dialects import composites, elementary
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.types import BOOL
from tensorc.frontends.onnx import arguments
from tensorc.frontends.onnx.calls import Call, converts
from tensorc.frontends.onnx.ops_elementwise import as_float, unary


def _softplus(b: Builder, x: Value) -> Value:
    return elementary.FUNCTIONS["logaddexp"](b, x, b.constant(0, b.dtype(x)))


def _ramp(b: Builder, x: Value, slope: float, offset: float) -> Value:
    return b.apply("min", b.apply("max", b.add(b.mul(x, slope), offset), 0), 1)


unary("Sigmoid", composites.sigmoid)
unary("Softplus", _softplus)
unary("Softsign", lambda b, x: b.div(x, b.add(b.apply("abs", x), 1)))
unary("Mish", lambda b, x: b.mul(x, b.apply("tanh", _softplus(b, x))))
unary("HardSwish", lambda b, x: b.mul(x, _ramp(b, x, 1 / 6, 0.5)))

converts("Relu")(lambda c: c.b.apply("max", c.tensor(0), 0))


def _input(c: Call) -> Value:
    return as_float(c.b, c.tensor(0))


def _rounded(c: Call, result: Value) -> Value:
    return c.b.cast(result, c.input_dtype(0))


@converts("HardSigmoid")
def _hard_sigmoid(c: Call) -> Value:
    return _rounded(c, _ramp(c.b, _input(c), c["alpha"], c["beta"]))


@converts("LeakyRelu")
def _leaky_relu(c: Call) -> Value:
    b, x = c.b, _input(c)
    return _rounded(c, b.select(b.apply("lt", x, 0), b.mul(x, c["alpha"]), x))


@converts("PRelu")
def _prelu(c: Call) -> Value:
    b, (x, slope) = c.b, c.tensors()
    return b.select(b.apply("lt", x, 0), b.mul(x, b.broadcast(slope, b.shape(x))), x)


@converts("ThresholdedRelu")
def _thresholded_relu(c: Call) -> Value:
    return c.b.select(c.b.apply("lt", c["alpha"], _input(c)), c.tensor(0), 0)


@converts("Elu", "Selu", "Celu")
def _exponential_unit(c: Call) -> Value:
    b, x, alpha = c.b, _input(c), c["alpha"]
    below = b.mul(b.apply("expm1", b.div(x, alpha) if c.op_type == "Celu" else x), alpha)
    result = b.select(b.apply("lt", x, 0), below, x)
    return _rounded(c, b.mul(result, c["gamma"]) if c.op_type == "Selu" else result)


@converts("Shrink")
def _shrink(c: Call) -> Value:
    b, x, bias, limit = c.b, _input(c), c["bias"], c["lambd"]
    above = b.select(b.apply("lt", limit, x), b.sub(x, bias), 0)
    return _rounded(c, b.select(b.apply("lt", x, -limit), b.add(x, bias), above))


def _gated(c: Call, gate: Value) -> Value:
    """`gate` times the second input, where the op has one."""
    if not c.has(1):
        return _rounded(c, gate)
    # Unlike `Builder.mul`, this does not broadcast.
    return _rounded(c, c.b.create("tc.mul", [gate, composites.widen(c.b, c.tensor(1))]))


@converts("Gelu", "GeGLU")
def _gelu(c: Call) -> Value:
    approximate = arguments.choice(c, "approximate", "none", "tanh") == "tanh"
    return _gated(c, composites.gelu(c.b, _input(c), approximate))


@converts("Swish", "SwiGLU")
def _swish(c: Call) -> Value:
    b, x = c.b, _input(c)
    return _gated(c, b.div(x, b.add(1, b.apply("exp", b.mul(x, -c["alpha"])))))


@converts("Dropout")
def _dropout(c: Call) -> list[Value]:
    is_training = c.has(2) and c.constant(2).any()
    if is_training and (not c.has(1) or c.constant(1).any()):
        raise InvalidOp("in training mode its result is random; export the model for inference")
    return [c.tensor(0), c.b.full(c.b.shape(c.tensor(0)), True, BOOL)]
