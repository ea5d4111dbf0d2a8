"""Loop and Scan, as `scf.for` and `scf.while`, in the forms that tensor evolution reads.

A loop whose carries change shape, or are sequences, is unrolled.
"""

from collections.abc import Sequence

import numpy as np
from onnx import GraphProto, ValueInfoProto

from tensorc.dialects import dims
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim
from tensorc.frontends.onnx import loops, subgraphs, tensors
from tensorc.frontends.onnx.calls import Call, converts
from tensorc.frontends.onnx.ops_sequences import stack
from tensorc.frontends.onnx.tensors import Item, Stored

MAX_UNROLLED = 1024

_TRUE = Stored(np.array(True))
_NO_LIMIT = 2**63 - 1


@converts("Loop")
def _loop(c: Call) -> list[Item]:
    initial = c.inputs[2:]
    body = subgraphs.graph_of(c, "body", 2 + len(initial))
    if len(body.output) < 1 + max(len(initial), c.output_count):
        raise InvalidOp("the body must give a condition, and then each of the loop's outputs")
    draft = subgraphs.Draft(c)
    try:
        with draft.building():
            results = _rolled_loop(c, body, initial)
    except loops.Unsteady as reason:
        draft.drop()
        return _unrolled_loop(c, body, initial, str(reason))
    draft.keep()
    return list(results)


def _shaped_for(c: Call, body: GraphProto, position: int, scalar: Value) -> Value:
    """Some exporters declare the trip's number and the condition as vectors of one element."""
    return c.b.reshape(scalar, [1] * len(body.input[position].type.tensor_type.shape.dim))


def _run_body(c: Call, body: GraphProto, number: Dim, carried: Sequence[Item]) -> list[Item]:
    counter = _shaped_for(c, body, 0, c.b.from_dim(number))
    condition = _shaped_for(c, body, 1, c.b.constant(True))
    return subgraphs.run(c, "body", [counter, condition, *carried])


def _rolled_loop(c: Call, body: GraphProto, items: Sequence[Item]) -> list[Value]:
    b, session = c.b, c.scope.session
    initial = _tensors(c, items)
    limit = session.contents.scalar(b.reshape(c.tensor(0), ())) if c.has(0) else _NO_LIMIT
    starts = b.reshape(c.tensor(1), ()) if c.has(1) else b.constant(True)

    def trip(number: Dim, carried: list[Value]) -> list[Value]:
        return _tensors(c, _run_body(c, body, number, carried)[1:])

    def trip_and_test(number: Dim, carried: list[Value]) -> list[Value]:
        goes_on, *results = _tensors(c, _run_body(c, body, number, carried[1:]))
        return [b.reshape(goes_on, ()), *results]

    # The specification has a loop with a trip count and no condition ignore the body's.
    if not c.has(0) or (c.has(1) and not _keeps_going(c, body)):
        return loops.conditional(b, limit, [starts, *initial], trip_and_test)[1:]
    if not session.contents.known(starts):
        limit = session.contents.scalar(b.select(starts, b.from_dim(limit), 0))
    return loops.counted(b, dims.maximum(limit, 0), initial, trip)


def _keeps_going(c: Call, body: GraphProto) -> bool:
    """Whether the body's condition is only a copy of the one that it is given, or of true."""
    producers = {name: node for node in body.node for name in node.output}
    name = body.output[0].name
    while name in producers and producers[name].op_type in ("Identity", "Cast"):
        name = "".join(producers.pop(name).input)
    if name == body.input[1].name:
        return True
    stored = [tensor for tensor in body.initializer if tensor.name == name]
    if name in producers and producers[name].op_type == "Constant":
        stored = [attribute.t for attribute in producers[name].attribute if attribute.HasField("t")]
    if stored:
        item: Item = Stored(c.scope.session.storage.array(stored[0]))
    elif name in producers or name in (info.name for info in body.input):
        return False
    else:
        item = c.attributes["body"].scope.names.get(name)
    return isinstance(item, Stored) and item.array.size == 1 and bool(item.array.item() == 1)


def _tensors(c: Call, items: Sequence[Item]) -> list[Value]:
    if any(item is None or isinstance(item, list) for item in items):
        raise loops.Unsteady("the loop carries a sequence or an optional")
    return list(map(c.scope.session.tensor, items))


def _unrolled_loop(c: Call, body: GraphProto, carried: list[Item], reason: str) -> list[Item]:
    def value_of(item: Item) -> int:
        array = c.scope.session.contents.needed(c.scope.session.tensor(item))
        if array is None or array.size != 1:
            raise InvalidOp(f"{reason}, so the number of trips must be known at compile time")
        return int(array.item())

    limit = value_of(c.inputs[0]) if c.has(0) else _NO_LIMIT
    goes_on = c.inputs[1] if c.has(1) else _TRUE
    rows: list[list[Item]] = []
    count = len(carried)
    while len(rows) < limit and value_of(goes_on):
        if len(rows) == MAX_UNROLLED:
            raise InvalidOp(
                f"{reason}, so it is unrolled, which is limited to {MAX_UNROLLED} trips"
            )
        condition, *results = _run_body(c, body, len(rows), carried)
        goes_on = condition if c.has(1) or not c.has(0) else _TRUE
        carried = results[:count]
        rows.append(results[count:])
    if rows:
        return [*carried, *(stack(c, column, 0) for column in zip(*rows, strict=True))]
    return [*carried, *(_no_rows(c.b, info) for info in body.output[1 + count :])]


def _no_rows(b: Builder, info: ValueInfoProto) -> Value:
    declared = info.type.tensor_type
    shape = [max(size.dim_value, 0) for size in declared.shape.dim]
    return b.empty((0, *shape), tensors.dtype_of(declared.elem_type))


@converts("Scan")
def _scan(c: Call) -> list[Value]:
    b, scanned = c.b, c["num_scan_inputs"]
    body = subgraphs.graph_of(c, "body", c.input_count)
    if not 1 <= scanned <= c.input_count:
        raise InvalidOp(f"num_scan_inputs must be from 1 to {c.input_count}, got {scanned}")
    count = c.input_count - scanned
    if len(body.output) < count:
        raise InvalidOp(f"the body must give {count} states, got {len(body.output)} outputs")
    inputs, sequences = c.tensors(), []
    for x, (axis, is_reversed) in zip(inputs[count:], _ways(c, "input", scanned), strict=True):
        axis = c.axis(axis, b.rank(x))
        x = b.transpose(x, [axis, *(n for n in range(b.rank(x)) if n != axis)])
        sequences.append(b.flip(x, [0] if is_reversed else []))
    trips = b.shape(sequences[0])[0]
    for x in sequences:
        c.require_equal(trips, b.shape(x)[0], "scan inputs need one length, got {} and {}")

    def trip(number: Dim, carried: list[Value]) -> list[Value]:
        rows = [b.reshape(b.narrow(x, 0, number, 1), b.shape(x)[1:]) for x in sequences]
        return _tensors(c, subgraphs.run(c, "body", [*carried, *rows]))

    try:
        results = loops.counted(b, trips, inputs[:count], trip)
    except loops.Unsteady as reason:
        raise InvalidOp(str(reason)) from None
    for n, (axis, is_reversed) in enumerate(_ways(c, "output", len(results) - count), count):
        order = list(range(1, b.rank(results[n])))
        order.insert(c.axis(axis, len(order) + 1), 0)
        results[n] = b.transpose(b.flip(results[n], [0] if is_reversed else []), order)
    return results


def _ways(c: Call, side: str, count: int) -> list[tuple[int, int]]:
    """The axis and the direction of each scan input or output."""
    axes, directions = (c.get(f"scan_{side}_{x}") or [0] * count for x in ("axes", "directions"))
    if not len(axes) == len(directions) == count:
        raise InvalidOp(f"{count} scan {side}s need as many axes and directions")
    return list(zip(axes, directions, strict=True))
