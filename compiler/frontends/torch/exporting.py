"""Exports a module, so that one program serves every size.

Export normally assumes, without a guard, that a dynamic size is not 0 or 1. We turn that off, so
every branch on a size leaves a guard. Where a guard shuts out a size of 1, as `if seq > 1` does,
the module is exported again with that size fixed at 1, and the program picks a graph at run time.
"""

import contextlib
import dataclasses
import io
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import torch
from torch.fx.experimental import _config as shape_config

from tensorc.dialects.builder import Builder
from tensorc.dialects.diagnostics import CompileError, InvalidOp, LocatedError, blaming
from tensorc.frontends.examples import Examples, Leaf, Request
from tensorc.frontends.torch import (
    assumptions,
    locations,
    objects,
    results,
    rewriting,
    sources,
    stand_ins,
    state,
    tensors,
)
from tensorc.frontends.torch.sources import Source, Variant
from tensorc.frontends.torch.symbols import is_dynamic
from tensorc.frontends.torch.tensors import WRAPPED
from tensorc.runtime import trees

MAX_ONES = 3
"""How many dynamic sizes one graph fixes at 1."""
MAX_SPECIAL_GRAPHS = 7
"""How many such graphs are tried. Each takes as long to compile as the general one."""


class _Flat(torch.nn.Module):
    """The user's module behind flat inputs and outputs, which export always accepts."""

    def __init__(self, wrapped: torch.nn.Module, run: Callable[[list[Any]], list[Any]]) -> None:
        super().__init__()
        self.add_module(WRAPPED, wrapped)
        self.run = run

    def forward(self, leaves: list[Any]) -> list[Any]:
        return self.run(leaves)


def from_module(module: torch.nn.Module, request: Request) -> Source:
    with locations.of_module(module) as location, blaming(location):
        if isinstance(module, torch.jit.ScriptModule):
            raise LocatedError(location, "TorchScript is not supported; pass the original module")
        examples = Examples(module.forward, request)
        # A flag chooses between Python's paths, so its value is compiled in.
        flags = [leaf.argument.name for leaf in examples.leaves if type(leaf.example) is bool]
        flags = [parameter.name for parameter in examples.parameters if parameter.name in flags]
        static = [*request.static_names, *flags]
        names = [parameter.name for parameter in examples.parameters]
        given = dict(zip(names, [*request.args, *request.kwargs.values()], strict=True))
        plain = [x if name in static else objects.as_dicts(x) for name, x in given.items()]
        examples = Examples(
            module.forward, Request(*_as_call(request, plain), request.dynamic, static)
        )
        exporter = _Exporter(module, examples, request)
        general, sizes = exporter.export_general()
        exporter.refuse_late_state(sizes)
        special = exporter.export_special(general, sizes)
    return Source(examples.arguments, examples.parameters, general, location, special)


def _as_call(request: Request, inputs: list[Any]) -> tuple[list[Any], dict[str, Any]]:
    count = len(request.args)
    return inputs[:count], dict(zip(request.kwargs, inputs[count:], strict=True))


class _Exporter:
    def __init__(self, module: torch.nn.Module, examples: Examples, request: Request) -> None:
        self._module, self._examples, self._request = module, examples, request
        self._remembered: dict[str, torch.Tensor] = {}

    def export_general(self) -> tuple[Variant, dict[str, int]]:
        """The graph with every dynamic size symbolic, and the sizes that it was traced at."""
        given = {
            name: int(leaf.example.shape[axis])
            for leaf in self._examples.leaves
            for axis, name in enumerate(leaf.argument.shape)
            if isinstance(name, str)
        }
        # An example of size 1 would take the paths that hold for 1 alone, so a larger size stands
        # in: 2, or else that of another axis, which this one may have to equal.
        trials = [2, *sorted(size for size in set(given.values()) if size > 2)]
        failures = []
        for stand_in in trials if min(given.values(), default=2) < 2 else [2]:
            sizes = {name: size if size > 1 else stand_in for name, size in given.items()}
            try:
                return self._export(sizes, ()), sizes
            except CompileError as failure:
                failures.append(failure)
        raise failures[0]

    def refuse_late_state(self, sizes: Mapping[str, int]) -> None:
        """A cache that starts as None would be None on every call, so trace a second call too."""
        kept = dict(self._remembered)
        if not kept:
            return
        with state.restoring(self._module):
            state.plant(self._module, kept)
            try:
                inputs = state.stored_inputs(self._export(sizes, sizes).program)
                read = [x.target for x in inputs if x.target in kept and x.node.users]
            except CompileError:
                read = list(kept)
        if read:
            raise InvalidOp(
                f"forward sets {tensors.own_name(read[0])} on its first call and reads it on the "
                "next; start it as a buffer of its full size, or pass it as an input"
            )

    def export_special(
        self, general: Variant, sizes: Mapping[str, int]
    ) -> dict[frozenset[str], Variant]:
        """For each set of sizes that may be 1 together, a graph, unless an earlier one serves."""
        special: dict[frozenset[str], Variant] = {}
        exports = 0
        counts = range(1, MAX_ONES + 1)
        groups = itertools.chain(*(itertools.combinations(sizes, count) for count in counts))
        for ones in map(frozenset, groups):
            if exports == MAX_SPECIAL_GRAPHS:
                break
            serving = next((special[key] for key in reversed(special) if key <= ones), general)
            wanted = {**sizes, **dict.fromkeys(ones, 1)}
            if not self._excludes(serving, wanted):
                continue
            # Without a graph for these sizes, another one's guards refuse them.
            exports += 1
            with contextlib.suppress(CompileError):
                variant = self._export(wanted, ones)
                if _interface(variant) == _interface(general):
                    special[ones] = variant
        return special

    def _excludes(self, variant: Variant, sizes: Mapping[str, int]) -> bool:
        try:
            if not all(guard.holds(Builder(), sizes) for guard in variant.guards):
                return True
        except ZeroDivisionError:
            return True
        pairs = [(exported, sizes[name]) for name, exported in self._exported_sizes(variant)]
        symbols = assumptions.bind_sizes(pairs)
        return any(
            not isinstance(size, int) and symbols.dim(size) == 1
            for node in rewriting.all_calls(variant.program)
            for size in assumptions.squeezed_sizes(node)
        )

    def _exported_sizes(self, variant: Variant) -> Iterator[tuple[str, Any]]:
        inputs = sources.user_inputs(variant.program)
        for node, argument in zip(inputs, self._examples.arguments, strict=True):
            for name, size in zip(argument.shape, node.meta["val"].shape, strict=True):
                if isinstance(name, str):
                    yield name, size

    def _call(self, values: list[Any]) -> Any:
        examples, request = self._examples, self._request
        args, kwargs = examples.substitute(list(map(_as_given, examples.leaves, values)))
        plain = [*args, *kwargs.values()]
        inputs = list(map(objects.like, [*request.args, *request.kwargs.values()], plain))
        names = [parameter.name for parameter in examples.parameters]
        args, kwargs = _as_call(request, inputs)
        with objects.keeping_numbers(names, inputs, plain), state.TracingData():
            return self._module(*args, **kwargs)

    def _export(self, sizes: Mapping[str, int], fixed: Collection[str]) -> Variant:
        leaves = self._examples.leaves
        inputs, dynamic_shapes = [], []
        names: dict[str, str] = {}
        for slot, leaf in enumerate(leaves):
            shape = leaf.argument.shape
            concrete = [sizes[size] if isinstance(size, str) else size for size in shape]
            inputs.append(tensors.placeholder(concrete, leaf.argument.dtype))
            axes = [n for n, size in enumerate(shape) if size in sizes and size not in fixed]
            dynamic_shapes.append(dict.fromkeys(axes, torch.export.Dim.AUTO))
            names |= {f"L['leaves'][{slot}].size()[{axis}]": str(shape[axis]) for axis in axes}
        described: list[trees.Tree] = []
        assigned: dict[str, int | None] = {}

        def run(values: list[Any]) -> list[Any]:
            locations.record_helper_frames()
            before = state.attributes(self._module)
            outputs: list[Any] = []

            def collect(output: Any) -> trees.Tree:
                outputs.append(output)
                return results.leaf_tree(output, len(outputs) - 1)

            with stand_ins.for_call(self._module, is_dynamic=bool(names)):
                described.append(results.describe(self._call(values), collect))
            after = state.attributes(self._module)
            self._remembered |= state.remembered(before, after, values)
            for name, new in state.assigned(before, after).items():
                assigned[name] = None if new is None else collect(new)["slot"]
            return outputs

        oblivious = shape_config.patch(backed_size_oblivious=True)  # type: ignore[attr-defined]
        with oblivious, torch.no_grad(), stand_ins.unguarded_pooling():
            # On a failure, export prints the graph so far.
            quiet = contextlib.redirect_stderr(io.StringIO())
            reporting = rewriting.reporting("torch.export failed", _advice(leaves))
            with reporting, quiet, state.restoring(self._module):
                program = torch.export.export(
                    _Flat(self._module, run),
                    (inputs,),
                    dynamic_shapes=(dynamic_shapes,) if names else None,
                    strict=False,
                )
            variant = sources.make_variant(program, names, [*range(len(leaves))], described[-1])
        for name, size in self._exported_sizes(variant):
            if name not in fixed and not is_dynamic(size):
                raise CompileError(
                    f"{name!r} cannot be dynamic: the module fixes it at {sizes[name]}, as int(), "
                    "len(), a Python loop over that axis and a few ops such as torch.gradient do; "
                    "remove it from dynamic="
                )
        return dataclasses.replace(variant, assigned=assigned)


def _as_given(leaf: Leaf, tensor: torch.Tensor) -> Any:
    """Export would compile a Python number in, so it travels as a tensor."""
    return tensor.item() if leaf.is_python_scalar else tensor


def _advice(leaves: list[Leaf]) -> str:
    names = ", ".join(leaf.argument.name for leaf in leaves if leaf.is_python_scalar)
    return names and f". These inputs are run-time numbers unless named in static=: {names}"


def _interface(variant: Variant) -> object:
    examples = sources.user_outputs(variant.program)
    outputs = [examples[slot] for slot in trees.slots_of(variant.results)]
    kinds = [
        (x.dtype, x.ndim) if isinstance(x, torch.Tensor) else results.number_type(x)
        for x in outputs
    ]
    return variant.results, kinds
