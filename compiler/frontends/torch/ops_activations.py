"""Activation functions."""

from tensorc.dialects import composites
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.composites import with_an_axis
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.frontends.torch.calls import Call, Operand, converts
from tensorc.frontends.torch.ops_pointwise import clamp, unary


def _relu6(b: Builder, x: Value) -> Value:
    return b.apply("min", b.apply("max", x, 0), 6)


def _log_sigmoid(b: Builder, x: Value) -> Value:
    tail = b.apply("log1p", b.apply("exp", b.apply("neg", b.apply("abs", x))))
    return b.sub(b.apply("min", x, 0), tail)


unary("relu", lambda b, x: b.apply("max", x, 0))
unary("relu6", _relu6)
unary("silu", lambda b, x: b.div(x, b.add(1, b.apply("exp", b.apply("neg", x)))))
unary("mish", lambda b, x: b.mul(x, b.apply("tanh", b.apply("log1p", b.apply("exp", x)))))
unary("hardsigmoid", lambda b, x: b.div(_relu6(b, b.add(x, 3)), 6))
unary("hardswish", lambda b, x: b.div(b.mul(x, _relu6(b, b.add(x, 3))), 6))
unary("log_sigmoid", _log_sigmoid)


@converts("gelu")
def _gelu(c: Call, x: Value, approximate: str) -> Value:
    return composites.gelu(c.b, x, approximate == "tanh")


@converts("hardtanh")
def _hardtanh(c: Call, x: Value, min_val: Operand, max_val: Operand) -> Value:
    return clamp(c, x, min_val, max_val)


@converts("leaky_relu")
def _leaky_relu(c: Call, x: Value, negative_slope: Operand) -> Value:
    b, x = c.b, c.widened(x)
    return b.select(b.apply("lt", 0, x), x, b.mul(x, c.widened(negative_slope)))


@converts("rrelu")
def _rrelu(c: Call, x: Value, lower: float, upper: float, training: bool, generator: None) -> Value:
    if training:
        raise InvalidOp("rrelu is in training mode; call .eval() on the module first")
    return _leaky_relu(c, x, (lower + upper) / 2)


@converts("prelu")
def _prelu(c: Call, x: Value, weight: Value) -> Value:
    b = c.b
    shape = (*b.shape(weight), *[1] * (b.rank(x) - 2)) if b.rank(x) > 1 else ()
    return _leaky_relu(c, x, b.reshape(weight, shape))


@converts("elu")
def _elu(c: Call, x: Value, alpha: Operand, scale: Operand, input_scale: Operand) -> Value:
    b, x = c.b, c.widened(x)
    below = b.mul(b.apply("expm1", b.mul(x, c.widened(input_scale))), c.widened(alpha))
    return b.mul(b.select(b.apply("lt", 0, x), x, below), c.widened(scale))


@converts("softplus")
def _softplus(c: Call, x: Value, beta: Operand, threshold: Operand) -> Value:
    b = c.b
    x, beta, threshold = map(c.widened, (x, beta, threshold))
    scaled = b.mul(x, beta)
    curve = b.div(b.apply("log1p", b.apply("exp", scaled)), beta)
    return b.select(b.apply("lt", threshold, scaled), x, curve)


def _softmax(c: Call, x: Value, dim: int, log: bool) -> Value:
    b = c.b
    rows = with_an_axis(b, c.tensor(x))
    return b.reshape(composites.softmax(b, rows, c.axis(x, dim), log), b.shape(x))


@converts("softmax", "_softmax")
def _plain_softmax(c: Call, x: Value, dim: int, half_to_float: bool = False) -> Value:
    return _softmax(c, x, dim, log=False)


@converts("log_softmax", "_log_softmax")
def _log_softmax(c: Call, x: Value, dim: int, half_to_float: bool = False) -> Value:
    return _softmax(c, x, dim, log=True)
