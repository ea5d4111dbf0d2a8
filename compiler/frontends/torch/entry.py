"""Builds the entry point: weights, checks, the choice between graphs, and the signature."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind

from tensorc.dialects import dims
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.diagnostics import InvalidOp, blaming
from tensorc.dialects.dims import Dim, Shape
from tensorc.dialects.model import Model, State
from tensorc.dialects.types import I64, Array
from tensorc.frontends.torch import assumptions, graphs, scalars, sources, state, tensors
from tensorc.frontends.torch.sources import Source, Variant
from tensorc.runtime import trees
from tensorc.runtime.signature import Signature


def build(source: Source) -> Model:
    model = Model()

    def body(b: Builder, arguments: list[Value]) -> tuple[list[Value], Signature]:
        return _Entry(model, source, changed, b, arguments).build()

    with source.location, blaming(source.location):
        changed = state.State([source.general, *source.special.values()])
        kept = [State(x.name, tensors.to_array(x.tensor, x.name)) for x in changed.stored.values()]
        model.define(source.arguments, body, state=kept)
    return model


class _Entry:
    def __init__(
        self, model: Model, source: Source, changed: state.State, b: Builder, arguments: list[Value]
    ) -> None:
        count = len(source.arguments)
        self._model, self._source, self._b, self._arguments = model, source, b, arguments[:count]
        self._changed = changed
        self._state = dict(zip(changed.stored, arguments[count:], strict=True))
        self._stored: dict[object, tuple[str, Array]] = {}
        # Tied weights take the first of their names.
        named = reversed(source.general.program.state_dict.items())
        self._names = {tensors.memory(x): name for name, x in named}
        self._outputs = sorted(trees.slots_of(source.general.results))
        variants = [source.general, *source.special.values()]
        self._updated = sorted({slot for variant in variants for slot in _updates(variant)})
        self._sizes: dict[str, Dim] = {}
        for argument, value in zip(source.arguments, self._arguments, strict=True):
            self._sizes |= zip(map(str, argument.shape), b.shape(value), strict=True)
            if argument.dtype == I64 and not argument.shape:
                self._sizes.setdefault(argument.name, b.dim(value))

    def build(self) -> tuple[list[Value], Signature]:
        source = self._source
        results = self._choose() if source.special else self._convert(source.general)
        updates = [(slot, n) for n, slot in enumerate(self._updated, len(self._outputs))]
        tree = _renumbered(source.general.results, self._outputs)
        return results, Signature(source.parameters, tree, updates)

    def _choose(self) -> list[Value]:
        """Branch to the graph that was exported for this call's sizes of 1."""
        b, special = self._b, self._source.special
        order = list(special)[::-1]

        def fits(ones: frozenset[str]) -> Dim:
            sizes = [self._sizes[name] for name in sorted(ones)]
            return dims.product(dims.minimum(n, 1) - dims.clamp(n - 1, 0, 1) for n in sizes)

        def is_taken(ones: frozenset[str]) -> Dim:
            return fits(ones) * dims.product(1 - fits(x) for x in order[: order.index(ones)])

        # Both sides of a branch have one shape, so it is written to be right for either.
        shapes = self._result_shapes(self._source.general, frozenset())
        for ones, variant in special.items():
            expected = self._result_shapes(self._source.general, ones)
            found = self._result_shapes(variant, ones)
            for shape, old, new in zip(shapes, expected, found, strict=True):
                for axis in range(len(shape)):
                    if new[axis] != old[axis]:
                        shape[axis] += (new[axis] - old[axis]) * is_taken(ones)

        def run(variant: Variant, ones: frozenset[str] = frozenset()) -> list[Value]:
            results = self._convert(variant, ones)
            wanted = [*shapes, *(b.shape(self._arguments[slot]) for slot in self._updated)]
            return list(map(b.reshape, results, [*wanted, *map(b.shape, self._state.values())]))

        def branch(pending: Sequence[frozenset[str]]) -> list[Value]:
            if not pending:
                return run(self._source.general)
            ones, *others = pending
            taken = b.apply("eq", b.from_dim(fits(ones)), 1)
            return b.if_else(taken, lambda: run(special[ones], ones), lambda: branch(others))

        return branch(order)

    def _shape(self, slot: int, ones: frozenset[str]) -> Shape:
        shape = self._source.arguments[slot].shape
        return tuple(1 if size in ones else self._sizes[str(size)] for size in shape)

    def _input_sizes(self, variant: Variant, ones: frozenset[str]) -> list[tuple[Any, Dim]]:
        pairs: list[tuple[Any, Dim]] = []
        for node, slot in zip(sources.user_inputs(variant.program), variant.slots, strict=True):
            example = node.meta.get("val")
            if slot is not None and isinstance(example, torch.Tensor):
                pairs += zip(example.shape, self._shape(slot, ones), strict=True)
            elif slot is not None:
                pairs.append((example, self._b.dim(self._arguments[slot])))
        return pairs

    def _result_shapes(self, variant: Variant, ones: frozenset[str]) -> list[list[Any]]:
        symbols = assumptions.bind_sizes(self._input_sizes(variant, ones))
        examples = sources.user_outputs(variant.program)
        shapes = [list(map(symbols.dim, getattr(examples[n], "shape", ()))) for n in self._outputs]
        if any(None in shape for shape in shapes):
            raise InvalidOp(
                "the module branches on a dynamic size, and the size of a result depends on "
                "run-time values; make one of the two static"
            )
        return shapes

    def _convert(self, variant: Variant, ones: frozenset[str] = frozenset()) -> list[Value]:
        b, program = self._b, variant.program
        sizes = self._input_sizes(variant, ones)
        symbols = assumptions.bind_sizes(sizes)
        for guard in variant.guards:
            guard.require(b, self._sizes)
        assumptions.require_ranges(b, program, symbols, sizes)
        results = graphs.convert(b, symbols, program.graph_module, *self._inputs(variant, ones))
        specs = program.graph_signature.output_specs
        outputs = [
            x for x, s in zip(results, specs, strict=True) if s.kind == OutputKind.USER_OUTPUT
        ]
        written = {slot: results[position] for slot, position in _updates(variant).items()}
        changed = {key: results[n] for key, n in self._changed.outputs(variant).items()}
        return [
            *(scalars.to_tensor(b, outputs[n]) for n in self._outputs),
            *(written.get(slot, self._arguments[slot]) for slot in self._updated),
            *(changed.get(memory, value) for memory, value in self._state.items()),
        ]

    def _inputs(self, variant: Variant, ones: frozenset[str]) -> Iterator[Any]:
        b, program, slots = self._b, variant.program, iter(variant.slots)
        nodes = program.graph.find_nodes(op="placeholder")
        stored = {found.node: found for found in state.stored_inputs(program)}
        for node, spec in zip(nodes, program.graph_signature.input_specs, strict=True):
            if spec.kind != InputKind.USER_INPUT:
                yield self._held(stored[node]) if node.users else None
            elif (slot := next(slots)) is None:
                yield node.meta.get("val")
            elif isinstance(node.meta["val"], torch.Tensor):
                yield b.reshape(self._arguments[slot], self._shape(slot, ones))
            else:
                yield b.dim(self._arguments[slot])

    def _held(self, found: state.Stored) -> Value | scalars.Complex:
        if found.memory in self._state:
            return self._state[found.memory]
        if found.tensor.is_complex():
            real = replace(found, target=f"{found.target}.real", tensor=found.tensor.real)
            imag = replace(found, target=f"{found.target}.imag", tensor=found.tensor.imag)
            return scalars.Complex(self._held(real), self._held(imag))
        array = tensors.to_array(found.tensor, found.name)
        name = tensors.own_name(self._names.get(found.memory, found.target))
        name, array = self._stored.setdefault(found.memory, (name, array))
        if found.kind == InputKind.CONSTANT_TENSOR:
            return self._model.tensor(self._b, array, name)
        return self._model.weight(self._b, array, name)


def _updates(variant: Variant) -> dict[int, int]:
    """For each argument that the graph writes to, the output that holds its new content."""
    names = [node.name for node in sources.user_inputs(variant.program)]
    slots: dict[Any, Any] = dict(zip(names, variant.slots, strict=True))
    specs = enumerate(variant.program.graph_signature.output_specs)
    return {
        slots[spec.target]: n for n, spec in specs if spec.kind == OutputKind.USER_INPUT_MUTATION
    }


def _renumbered(tree: trees.Tree, slots: list[int]) -> trees.Tree:
    if "slot" in tree:
        return {**tree, "slot": slots.index(tree["slot"])}
    if "items" in tree:
        return {**tree, "items": [_renumbered(item, slots) for item in tree["items"]]}
    return tree
