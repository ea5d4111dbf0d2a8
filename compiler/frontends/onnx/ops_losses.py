"""Classification losses."""

from tensorc.dialects import composites
from tensorc.dialects.builder import Value
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.types import BOOL, I64
from tensorc.frontends.onnx import arguments
from tensorc.frontends.onnx.calls import Call, converts
from tensorc.frontends.onnx.ops_reductions import log_softmax


def _scores(c: Call) -> Value:
    """The first input in the type to compute in. It has a row of classes for each label."""
    b, scores, labels = c.b, c.tensor(0), c.tensor(1)
    if not b.rank(labels) or b.rank(scores) != b.rank(labels) + 1:
        raise InvalidOp(f"labels of {b.type(labels)} do not fit scores of {b.type(scores)}")
    batch, _, *places = b.shape(scores)
    for size, count in zip((batch, *places), b.shape(labels), strict=True):
        c.require_equal(size, count, "scores have a size of {} where labels have {}")
    return composites.widen(b, scores)


def _loss(c: Call, log_probabilities: Value) -> Value:
    b, labels = c.b, c.b.cast(c.tensor(1), I64)
    reduction, ignored = (
        arguments.choice(c, "reduction", "mean", "sum", "none"),
        c.get("ignore_index"),
    )
    shape, classes = b.shape(labels), b.shape(log_probabilities)[1]
    counts = b.full(shape, True, BOOL) if ignored is None else b.apply("ne", labels, ignored)
    labels = composites.checked_index(b, b.select(counts, labels, 0), classes, wrap=False)
    batch, *places = (composites.positions(b, labels, axis) for axis in range(len(shape)))
    losses = b.apply("neg", b.gather(log_probabilities, [batch, labels, *places]))
    weights = b.constant(1, b.dtype(losses))
    if c.has(2):
        weights = composites.widen(b, arguments.ranked(c, 2, "the weights", 1))
        c.require_equal(b.shape(weights)[0], classes, "there are {} weights for {} classes")
        weights = b.gather(weights, [labels])
    result = b.select(counts, b.mul(losses, weights), 0)
    if reduction != "none":
        result = b.reduce("add", result, range(len(shape)))
    if reduction == "mean":
        result = b.div(result, b.reduce("add", b.select(counts, weights, 0), range(len(shape))))
    return b.cast(result, c.input_dtype(0))


@converts("NegativeLogLikelihoodLoss")
def _negative_log_likelihood(c: Call) -> Value:
    return _loss(c, _scores(c))


@converts("SoftmaxCrossEntropyLoss")
def _cross_entropy(c: Call) -> list[Value]:
    log_probabilities = log_softmax(c.b, _scores(c), 1)
    return [_loss(c, log_probabilities), c.b.cast(log_probabilities, c.input_dtype(0))]
