"""Finds a fault of the passes or the back end, where the interpreter is right and native code not.

A block is split in two. Its first ops are compiled as a program of their own, with the same fusion
and the same options, and the interpreter runs all else. Bisection finds the op whose move to the
compiled side spoils the results. If that is a loop or a branch, the search goes on inside it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from mlir import ir

from tensorc import pipeline
from tensorc.checking.comparing import dtypes_behind, worst
from tensorc.checking.findings import Finding, Record
from tensorc.checking.outcomes import Call, Judge, first_rejected, main_function
from tensorc.dialects import progress, traversal, types
from tensorc.dialects.diagnostics import CompileError
from tensorc.dialects.interpreter import Interpreter
from tensorc.dialects.model import Model
from tensorc.dialects.shapes import DIM_NAMES
from tensorc.passes.weights import known_values
from tensorc.runtime.program import Program

Runner: TypeAlias = Callable[[Sequence[Any]], Sequence[Any]]

_CONTROL_FLOW = {"scf.for": "this loop", "scf.while": "this loop", "scf.if": "this branch"}
_PASSES_THAT_ROUND = ("tensor-evolution", "tc-winograd", "tc-integer-products")
_PASSES_ON_TC = [
    name
    for stage in pipeline.STAGES
    if stage.name in ("optimized", "kernels")
    for name in stage.passes
]


@dataclass(frozen=True)
class Backend:
    options: pipeline.Options
    threads: int | None = None
    emulate: bool = False

    def compile(self, model: Model) -> Program:
        """This uses `model` up."""
        return pipeline.build_program(model, self.options, self.threads, self.emulate)


def find_fault(call: Call, backend: Backend, judge: Judge) -> Finding | None:
    """None if no part of the program shows the fault."""
    search = _Search(call, backend, judge)
    part = search.smallest_wrong(traversal.body(call.function))
    if part is None:
        return None
    op = part.ops[-1]
    what = _CONTROL_FLOW.get(op.name, op.name)
    summary = f"{what} is the first op whose compiled code differs from the interpreter"
    return Finding(op.location, summary, (*search.measure(part), search.cause(part)))


class _Part:
    """The first ops of a block, with the values that cross into them and out of them."""

    def __init__(self, ops: list[ir.Operation], constants: set[ir.Operation]) -> None:
        self.ops, self.members = ops, set(ops)
        self._constants = constants
        self._copied: dict[ir.Operation, None] = {}
        self.inputs: list[ir.Value] = []
        for op in ops:
            self._include(op)
        inside = {inner for op in ops for inner in (op, *traversal.walk(op))}
        results = (result for op in ops for result in op.results)
        self.outputs = [x for x in results if not inside.issuperset(traversal.users(x))]

    def _include(self, op: ir.Operation) -> None:
        """Constants and weights come along, since passes treat them specially."""
        pending = [op]
        while pending:
            used = [*pending[-1].operands, *traversal.captured_values(pending[-1])]
            producers = list(map(traversal.defining_op, used))
            missing = [x for x in producers if x in self._constants and x not in self._copied]
            if missing:
                pending += missing
                continue
            self._copied[pending.pop()] = None
            for value, producer in zip(used, producers, strict=True):
                if producer not in self._copied and value not in self.inputs:
                    self.inputs.append(value)

    def model(self, whole: Model) -> Model:
        model = Model()
        model.weights = whole.weights
        attributes = list(map(_size_names, self.inputs))
        with ir.InsertionPoint(model.module.body):
            function = traversal.create_function("main", [x.type for x in self.inputs], attributes)
        mapping = dict(zip(self.inputs, traversal.body(function).arguments, strict=True))
        with ir.InsertionPoint(traversal.body(function)):
            for op in self._copied:
                traversal.clone(op, mapping)
        traversal.finish_function(function, [mapping[x] for x in self.outputs])
        return model


def _size_names(value: ir.Value) -> dict[str, ir.Attribute]:
    is_input = traversal.defining_op(value) is None
    names = traversal.argument_attribute(value, DIM_NAMES) if is_input else None
    return {} if names is None else {DIM_NAMES: names}


class _Split(Interpreter):
    """Leaves the ops of `part` to `runner`."""

    def __init__(self, model: Model, part: _Part, runner: Runner) -> None:
        super().__init__(model.module, model.weights)
        self._part, self._runner = part, runner

    def execute(
        self, op: ir.Operation, operands: list[Any], values: dict[ir.Value, Any]
    ) -> list[Any]:
        part = self._part
        if op not in part.members:
            return super().execute(op, operands, values)
        if op == part.ops[0]:
            results = self._runner([values[x] for x in part.inputs])
            values.update(zip(part.outputs, results, strict=True))
        return [values.get(result) for result in op.results]


class _Search:
    def __init__(self, call: Call, backend: Backend, judge: Judge) -> None:
        self._call, self._backend, self._judge = call, backend, judge
        self._constants = _constants(call.function)
        self._compiled: dict[ir.Operation, Runner] = {}

    def smallest_wrong(self, block: ir.Block) -> _Part | None:
        ops = [op for op in traversal.operations(block)[:-1] if op not in self._constants]

        def accepts(count: int) -> bool:
            progress.step("looking for the first op that differs")
            part = _Part(ops[:count], self._constants)
            try:
                return self._accepts(part, self._native(part))
            except CompileError:
                # Cut off from its surroundings, a part may lack what proves its shapes.
                return True

        if not ops or accepts(len(ops)):
            return None
        count = first_rejected(len(ops), accepts) + 1
        inner = (self.smallest_wrong(inside) for inside in traversal.blocks(ops[count - 1]))
        return next(filter(None, inner), None) or _Part(ops[:count], self._constants)

    def measure(self, part: _Part) -> tuple[str, ...]:
        native, interpreted = self._native(part), self._interpreted(part, 0)
        record, tolerance = Record(), self._judge.tolerance
        through = dtypes_behind(part.outputs)

        def both(inputs: Sequence[Any]) -> Sequence[Any]:
            found = native(inputs)
            pairs = zip(found, interpreted(inputs), strict=True)
            record.add(worst(tolerance.compare(*pair, through) for pair in pairs))
            return found

        self._accepts(part, both)
        return record.notes()

    def cause(self, part: _Part) -> str:
        def accepts(count: int) -> bool:
            return self._accepts(part, self._interpreted(part, count))

        if accepts(len(_PASSES_ON_TC)):
            return f"the difference arises in the code for {self._backend.options.target}"
        name = _PASSES_ON_TC[first_rejected(len(_PASSES_ON_TC), accepts)]
        is_liberty = name in _PASSES_THAT_ROUND and not self._backend.options.strict
        advice = "; strict=True or --strict keeps its float rewrites off" if is_liberty else ""
        return f"the difference arises in the pass {name}{advice}"

    def _accepts(self, part: _Part, runner: Runner) -> bool:
        split = _Split(self._call.model, part, runner)
        return self._judge.accepts(self._call, self._call.interpreted(split))

    def _native(self, part: _Part) -> Runner:
        if part.ops[-1] not in self._compiled:
            program = self._backend.compile(part.model(self._call.model))

            def run(inputs: Sequence[Any]) -> Sequence[Any]:
                returned = program(*inputs)
                pairs = zip(
                    part.outputs, [returned] if len(part.outputs) == 1 else returned, strict=True
                )
                return [x if types.is_tensor(value.type) else x.item() for value, x in pairs]

            # One at a time, since each holds a copy of the weights.
            self._compiled = {part.ops[-1]: run}
        return self._compiled[part.ops[-1]]

    def _interpreted(self, part: _Part, pass_count: int) -> Runner:
        model = part.model(self._call.model)
        for name in _PASSES_ON_TC[:pass_count]:
            pipeline.run_pass(name, model.module, self._backend.options)
        return lambda inputs: Interpreter(model.module, model.weights).call(
            main_function(model.module), inputs
        )


def _constants(function: ir.Operation) -> set[ir.Operation]:
    """The ops that need no input, but for those whose results are returned as they are."""
    returned = set(traversal.terminator(traversal.body(function)).operands)
    found = {value.owner.operation for value in known_values(function) - returned}
    return found | {op for op in traversal.walk(function) if op.name == "arith.constant"}
