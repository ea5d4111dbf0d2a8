"""The scalars, loops, branches and checks of a host function, or of one program of a grid.

A failed check returns from the middle of loops, so control flow is emitted as `cf` blocks.
"""

import abc
import contextlib
from collections.abc import Iterator, Sequence

from mlir import ir
from mlir.dialects import cf

from tensorc.dialects import dims, num, traversal, types
from tensorc.dialects.diagnostics import LocatedError, blaming, describe_location, file_position
from tensorc.dialects.dims import Dim
from tensorc.dialects.num import Num
from tensorc.dialects.shapes import Shapes
from tensorc.lowering import elements
from tensorc.lowering.buffers import BufferPlan, Move
from tensorc.lowering.emitting import Pointer, word, word_type


def escaped(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def located(op: ir.Operation, message: str) -> str:
    is_known = file_position(op.location) is not None
    return f"{escaped(describe_location(op.location))}: {message}" if is_known else message


class ControlFlow(abc.ABC):
    def __init__(
        self, source: ir.Operation, shapes: Shapes, plan: BufferPlan, checks: dict[str, int]
    ) -> None:
        """`checks` numbers the messages of the whole module."""
        self._source, self._shapes, self._plan, self._checks = source, shapes, plan, checks
        self._scalars: dict[ir.Value, Num] = {}
        self._variables: dict[ir.Value, Pointer] = {}

    @abc.abstractmethod
    def _symbol_value(self, symbol: dims.Symbol) -> Num: ...

    @abc.abstractmethod
    def _scalar(self, value: ir.Value) -> Num:
        """Or the one element of a tensor."""

    @abc.abstractmethod
    def _move(self, move: Move) -> None: ...

    @abc.abstractmethod
    def _fail_unless(self, holds: Num, report: Sequence[Num]) -> None:
        """`report` is the check's number, and the values that it shows."""

    @abc.abstractmethod
    def _poll(self) -> None:
        """At the end of each trip."""

    # Blocks

    @contextlib.contextmanager
    def _emitting(self, function: ir.Operation) -> Iterator[None]:
        self._region = function.regions[0]
        self._point = ir.InsertionPoint(traversal.body(function))
        self._point.__enter__()
        try:
            yield
        finally:
            self._point.__exit__(None, None, None)

    def _new_block(self, *argument_types: ir.Type) -> ir.Block:
        return self._region.blocks.append(*argument_types)

    def _continue_in(self, block: ir.Block) -> None:
        self._point.__exit__(None, None, None)
        self._point = ir.InsertionPoint(block)
        self._point.__enter__()

    def _branch(self, condition: Num) -> tuple[ir.Block, ir.Block]:
        taken, other = self._new_block(), self._new_block()
        cf.CondBranchOp(condition.value, [], [], taken, other)
        return taken, other

    def _check(self, holds: Num, message: str, shown: Sequence[Num]) -> None:
        number = self._checks.setdefault(message, len(self._checks))
        self._fail_unless(holds, [word(number), *shown])

    # Values

    def _index(self, dim: Dim) -> Num:
        return num.evaluate(dim, word_type(), self._symbol_value)

    def _dynamic_sizes(self, tensor: ir.Value) -> Iterator[Num]:
        """What a callee gets after the tensor's pointer."""
        sizes = zip(types.static_sizes(tensor.type), self._shapes.shape(tensor), strict=True)
        return (self._index(size) for static, size in sizes if static is None)

    def _declare_variables(self) -> None:
        """For the scalars that loops and branches pass on."""
        for op in traversal.walk(self._source):
            arguments = [value for block in traversal.blocks(op) for value in block.arguments]
            for value in (*op.results, *arguments) if len(op.regions) else ():
                if not types.is_tensor(value.type):
                    element = elements.register_type(self._shapes.dtype(value))
                    self._variables[value] = Pointer.variable(element)

    def _define(self, values: Sequence[ir.Value]) -> None:
        for value in (value for value in values if value in self._variables):
            element = elements.register_type(self._shapes.dtype(value))
            self._scalars[value] = self._variables[value].load(element)

    def _assign(self, receivers: Sequence[ir.Value], values: Sequence[ir.Value]) -> None:
        for receiver, value in zip(receivers, values, strict=True):
            if receiver in self._variables:
                self._variables[receiver].store(self._scalars[value])

    # Ops

    def _lower_block(self, block: ir.Block) -> None:
        """Terminators of loops and branches get their moves here, and the rest from their op."""
        for op in traversal.operations(block):
            for move in self._plan.moves.get(op, ()):
                self._move(move)
            if op.name not in ("scf.yield", "scf.condition"):
                with blaming(op.location):
                    self._lower_op(op)
                self._define(op.results)

    def _lower_op(self, op: ir.Operation) -> None:
        match op.name:
            case "scf.for":
                self._lower_for(op)
            case "scf.while":
                self._lower_while(op)
            case "scf.if":
                self._lower_if(op)
            case "tc.to_scalar":
                self._scalars[op.result] = self._scalar(op.operands[0])
            case "tc.assert":
                self._lower_assert(op)
            case "tensor.dim":
                self._scalars[op.result] = self._index(self._shapes.dim(op.result))
            case _:
                reason = f"{op.name} must be in a kernel by now; run tc-expand and tc-fuse first"
                raise LocatedError(op.location, reason)

    def _lower_assert(self, op: ir.Operation) -> None:
        node = self._shapes.node(op)
        message = "{}".join(map(escaped, node["message"].split("{}", len(node["shown"]))))
        holds = self._scalar(node.inputs[0])
        self._check(holds, located(op, message), list(map(self._index, node["shown"])))

    def _lower_for(self, op: ir.Operation) -> None:
        body = traversal.body(op)
        counter, *carried = body.arguments
        first, end, step = (self._scalars[bound] for bound in list(op.operands)[:3])
        for receivers in (carried, op.results):
            self._assign(receivers, list(op.operands)[3:])
        self._variables[counter].store(first)
        trip, done = self._branch(first < end)
        self._continue_in(trip)
        self._define(body.arguments)
        self._lower_block(body)
        for receivers in (carried, op.results):
            self._assign(receivers, traversal.terminator(body).operands)
        self._poll()
        self._variables[counter].store(self._scalars[counter] + step)
        # Compared as a distance, since the counter's next value may not fit.
        goes_on = (end - self._scalars[counter]).compare("ugt", step)
        cf.CondBranchOp(goes_on.value, [], [], trip, done)
        self._continue_in(done)

    def _lower_while(self, op: ir.Operation) -> None:
        test, body = traversal.blocks(op)
        self._assign(test.arguments, op.operands)
        header = self._new_block()
        cf.BranchOp([], header)
        self._continue_in(header)
        self._define(test.arguments)
        self._lower_block(test)
        goes_on, *passed = traversal.terminator(test).operands
        for receivers in (body.arguments, op.results):
            self._assign(receivers, passed)
        trip, done = self._branch(self._scalars[goes_on])
        self._continue_in(trip)
        self._define(body.arguments)
        self._lower_block(body)
        self._assign(test.arguments, traversal.terminator(body).operands)
        self._poll()
        cf.BranchOp([], header)
        self._continue_in(done)

    def _lower_if(self, op: ir.Operation) -> None:
        sides = self._branch(self._scalars[op.operands[0]])
        done = self._new_block()
        for side, region in zip(sides, op.regions, strict=True):
            self._continue_in(side)
            for block in region.blocks:
                self._lower_block(block)
                self._assign(op.results, traversal.terminator(block).operands)
            cf.BranchOp([], done)
        self._continue_in(done)
