"""tensorc as an `onnx.backend`.

A model is compiled when it is first run. An input that determines a shape or stands for an
attribute is compiled in, and another value of it compiles the model again. All other inputs reach
the native code at run time.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend import base

from tensorc import pipeline
from tensorc.dialects.context import mlir_context
from tensorc.dialects.diagnostics import CompileError
from tensorc.dialects.model import Model
from tensorc.dialects.types import Array
from tensorc.frontends.onnx import entry
from tensorc.frontends.onnx.reading import Source, run_time_inputs
from tensorc.runtime import trees
from tensorc.runtime.errors import InputError

__all__ = ["Backend", "Prepared", "prepare", "run_model", "run_node", "supports_device"]

_KEPT_PROGRAMS = 16


class Prepared(base.BackendRep):
    def __init__(
        self, model: onnx.ModelProto, build: Callable[[Model], Callable[..., Any]]
    ) -> None:
        self._source, self._build = Source(model), build
        graph = self._source.proto.graph
        self._inputs = run_time_inputs(graph)
        self._outputs = base.namedtupledict("Outputs", [output.name for output in graph.output])
        self._programs: list[tuple[list[str], list[object], Callable[..., Any]]] = []
        self.specialised: list[str] = []
        """The inputs that were compiled in, for the latest run."""

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a list in the graph's order, or a dict by name."""
        arrays = self._bind(inputs)
        results = self._program(arrays)(*arrays.values())
        return self._outputs(*results) if isinstance(results, tuple) else self._outputs(results)

    def _bind(self, inputs: Any) -> dict[str, Array]:
        names = [info.name for info in self._inputs]
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, Sequence) else [inputs]
            if len(listed) != len(names):
                raise InputError(f"the model has the inputs {names}, got {len(listed)} values")
            inputs = dict(zip(names, listed, strict=True))
        if set(inputs) != set(names):
            raise InputError(f"the model has the inputs {names}, got {list(inputs)}")
        for info in self._inputs:
            if not info.type.HasField("tensor_type"):
                raise CompileError(f"a program's inputs are tensors, but {info.name!r} is not")
        return {name: _as_array(inputs[name]) for name in names}

    def _program(self, arrays: Mapping[str, Array]) -> Callable[..., Any]:
        for names, key, program in self._programs:
            if key == self._key(arrays, names):
                self.specialised = names
                return program
        inputs = entry.Inputs(arrays, may_specialise=True)
        with mlir_context():
            program = self._build(entry.build(self._source, inputs))
        self.specialised = inputs.specialised
        self._programs.insert(0, (self.specialised, self._key(arrays, self.specialised), program))
        del self._programs[_KEPT_PROGRAMS:]
        return program

    def _key(self, arrays: Mapping[str, Array], specialised: Sequence[str]) -> list[object]:
        unranked = [x.name for x in self._inputs if not x.type.tensor_type.HasField("shape")]
        values = [trees.fingerprint(arrays[name]) for name in specialised]
        return [*values, *(arrays[name].shape for name in unranked)]


def _as_array(value: Any) -> Array:
    return np.asarray(
        numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
    )


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device == "CPU"

    @classmethod
    def prepare(
        cls,
        model: onnx.ModelProto,
        device: str = "CPU",
        *,
        target: str = "cpu",
        strict: bool = False,
        threads: int | None = None,
        emulate: bool = False,
        **_: Any,
    ) -> Prepared:
        """The named options are as for `tensorc.compile`. A GPU is chosen by `target`."""
        if not cls.supports_device(device):
            raise CompileError(f"the device must be 'CPU', got {device!r}; name a GPU in `target`")
        options = pipeline.Options(target, strict)
        return Prepared(model, lambda x: pipeline.build_program(x, options, threads, emulate))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        names = [name for name in node.input if name]
        given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        arrays = {name: _as_array(value) for name, value in given.items()}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = kwargs.pop("opset_version", onnx.defs.onnx_opset_version())
        model = helper.make_model(
            helper.make_graph([node], "node", declared, outputs),
            opset_imports=[helper.make_opsetid(node.domain, opset)],
        )
        return cls.prepare(model, device, **kwargs).run(arrays)


prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
