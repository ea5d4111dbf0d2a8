"""From a graph of Dynamo's to a graph of ATen ops that have converters and write to nothing."""

import collections
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch._functorch.aot_autograd import aot_module_simplified
from torch._guards import TracingContext
from torch.export import exported_program
from torch.fx import GraphModule

from tensorc.dialects.diagnostics import CompileError
from tensorc.frontends.torch import custom, rewriting
from tensorc.frontends.torch.tensors import bits_of
from tensorc.runtime.errors import InputError

Run = Callable[[list[Any]], Sequence[Any]]


def functionalize(
    module: GraphModule, examples: Sequence[Any], compiler: Callable[[GraphModule, list[int]], Run]
) -> Callable[..., Any]:
    """`compiler` gets the new graph, and which inputs are parameters or buffers that it keeps."""

    def for_inference(traced: GraphModule, inputs: Sequence[Any]) -> Run:
        # Python floats reach a graph as tensors, which AOTAutograd casts with this op.
        cast = torch.ops.prims.convert_element_type.default
        for node in traced.graph.find_nodes(op="call_function", target=cast):
            node.target = torch.ops.aten.to.dtype
        facts = TracingContext.get().fw_metadata
        assert facts is not None
        written = facts.mutated_inp_runtime_indices
        compiled = compiler(traced, [n for n in facts.static_input_indices if n not in written])

        def run(arguments: list[Any]) -> Sequence[Any]:
            if written:
                _refuse_overlaps(arguments, written)
            return compiled(arguments)

        run._boxed_call = True  # type: ignore[attr-defined]
        return run

    def for_training(traced: GraphModule, inputs: Sequence[Any]) -> Run:
        raise CompileError(
            "the backend tensorc is for inference, and this code makes a tensor that requires grad"
        )

    custom.expand(module)
    # As export does, keep composite ops such as linear and attention whole.
    table = rewriting.decompositions(writes=True, statistics=True)
    composite, table = exported_program._split_decomp_table_to_cia_and_python_decomp(table)
    with exported_program._override_composite_implicit_decomp(composite):
        return aot_module_simplified(
            module,
            list(map(_without_grad, examples)),
            fw_compiler=for_training,  # type: ignore[arg-type]
            inference_compiler=for_inference,  # type: ignore[arg-type]
            decompositions=table,  # type: ignore[arg-type]
        )


def _refuse_overlaps(arguments: list[Any], written: Sequence[int]) -> None:
    """Dynamo has no guard that inputs which were apart when it traced are still apart."""
    by_storage = collections.defaultdict(list)
    for position, argument in enumerate(arguments):
        if isinstance(argument, torch.Tensor) and argument.numel():
            by_storage[argument.untyped_storage()._cdata].append(position)
    for position in written:
        tensor = arguments[position]
        for other in by_storage[tensor.untyped_storage()._cdata]:
            if other != position and np.shares_memory(bits_of(tensor), bits_of(arguments[other])):
                raise InputError(
                    "compiled code updates a tensor in place that shares memory with another of "
                    "its inputs; pass a clone of one"
                )


def _without_grad(example: Any) -> Any:
    """With such inputs, AOTAutograd traces no backward pass, and saves nothing for one."""
    if not isinstance(example, torch.Tensor) or not example.requires_grad:
        return example
    context = TracingContext.get()
    assert context.fake_mode is not None
    sizes = context.tensor_to_context.get(example)  # type: ignore[no-untyped-call]
    source = sizes.tensor_source if sizes else None
    return context.fake_mode.from_tensor(example, source=source, symbolic_context=sizes).detach()
