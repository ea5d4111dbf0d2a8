"""`tensorc.check`: compile, compare with the source's framework, and name the op that differs.

Only what a call shows decides (`outcomes`, `comparing`). After a mismatch the interpreter tells
whose fault it is: `tapping` searches the frontend, and `splitting` the passes and the back end.
"""

import dataclasses
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from tensorc import api, pipeline
from tensorc.checking import splitting, tapping
from tensorc.checking.comparing import Difference, Tolerance, worst
from tensorc.checking.findings import Finding
from tensorc.checking.oracles import InterpreterOracle, Oracle
from tensorc.checking.outcomes import Call, Judge
from tensorc.checking.splitting import Backend
from tensorc.dialects import model as models
from tensorc.dialects import progress
from tensorc.dialects.context import mlir_context
from tensorc.dialects.diagnostics import CompileError, LocatedError
from tensorc.frontends.examples import DynamicAxes, Request
from tensorc.frontends.observing import observing
from tensorc.lowering import host
from tensorc.lowering.targets import find_targets
from tensorc.runtime.errors import Error, InputError
from tensorc.runtime.program import Program, checked_threads

MAX_LISTED = 5
"""Of the results that differ."""


class MismatchError(Error):
    """A compiled program differs from its source. The message names the first op that does."""


def check(
    source: Any,
    /,
    *inputs: Any,
    kwargs: Mapping[str, Any] | None = None,
    target: str = "cpu",
    dynamic: DynamicAxes | None = None,
    static: Collection[str] = (),
    strict: bool = False,
    threads: int | None = None,
    emulate: bool = False,
    tf32: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
) -> Program:
    """`compile`, but raise `MismatchError` unless the program and `source` agree on `inputs`.

    A float may be off by `atol + rtol * abs(expected)`. By default `rtol` follows the dtype, and
    `atol` is `rtol` times the typical size of the result's elements. NaN, infinities, integers and
    bools must be equal. The inputs and a module's state are left as they were.
    """
    find_targets(target)
    backend = Backend(pipeline.Options(target, strict, tf32), checked_threads(threads), emulate)
    request = Request(inputs, kwargs or {}, dynamic or {}, static)
    tolerance = Tolerance(rtol, atol, tf32)
    with progress.shown():
        checker = Checker(source, request, backend)
        checker.compare(request, tolerance)
    return checker.program


class Checker:
    """A source and its program."""

    def __init__(self, source: Any, request: Request, backend: Backend) -> None:
        if isinstance(source, Mapping) and not callable(source):
            raise CompileError("a check takes one source; check each entry point by itself")
        self._source, self._request, self._backend = source, request, backend
        self.model = self._trace()
        with mlir_context():
            module = self.model.module
            if host.MANIFEST in module.operation.attributes or models.kernels(module):
                raise CompileError("only the stages tc and optimized can be checked")
            pipeline.run_stages(module, pipeline.Options(), "tc")
            copy = models.Model(models.copy_module(module))
            copy.weights = self.model.weights
            self.program = backend.compile(copy)

    def compare(self, request: Request, tolerance: Tolerance) -> str:
        """Says how well the two agree on these inputs, or raises `MismatchError`."""
        with mlir_context():
            oracle = self._oracle(Call(self.model, request))
            outcome = oracle.call.outcome(self._run_program)
            judge = self._judge(oracle, tolerance)
            differences = judge.differences(outcome)
            wrong = {label: found for label, found in differences.items() if found.matters}
            if wrong:
                raise MismatchError(_report(self._explain(oracle, judge), wrong))
        share = worst(differences.values()).excess
        return (
            f"the program agrees with {oracle.name}; its worst error is {share:.1%} of that allowed"
        )

    def _trace(self) -> models.Model:
        request = self._request
        return api.trace(
            self._source,
            *request.args,
            kwargs=request.kwargs,
            dynamic=request.dynamic,
            static=request.static,
        )

    def _run_program(
        self, args: list[Any], kwargs: dict[str, Any]
    ) -> tuple[Any, Mapping[str, Any]]:
        try:
            return self.program(*args, **kwargs), self.program.read_state()
        finally:
            self.program.reset_state()

    def _oracle(self, call: Call) -> Oracle:
        source = self._source
        source = Path(source) if isinstance(source, str | os.PathLike) else source
        suffix = source.suffix if isinstance(source, Path) else None
        if suffix == ".mlir":
            return InterpreterOracle(call)
        if suffix == ".pt2" or api.is_from_torch(source):
            from tensorc.checking.torch_oracle import TorchOracle

            return TorchOracle(call, source)
        if suffix == ".onnx" or api.is_from_onnx(source):
            from tensorc.checking.onnx_oracle import OnnxOracle

            return OnnxOracle(call, source)
        from tensorc.checking.numpy_oracle import NumpyOracle

        return NumpyOracle(call, self._source)

    def _judge(self, oracle: Oracle, tolerance: Tolerance) -> Judge:
        progress.step("running the source")
        try:
            return Judge(oracle.call, oracle.call.outcome(oracle.run), tolerance)
        except Error:
            raise
        except Exception as problem:
            reason = f"{type(problem).__name__}: {problem}"
            raise InputError(f"{oracle.name} fails on these inputs: {reason}") from problem

    def _explain(self, oracle: Oracle, judge: Judge) -> Finding:
        progress.step("looking for the first op that differs")
        try:
            return self._search(oracle, judge)
        except Error as problem:
            note = f"the search for the op that differs failed: {problem}"
            return Finding(
                oracle.call.function.location, f"the program differs from {oracle.name}", (note,)
            )

    def _search(self, oracle: Oracle, judge: Judge) -> Finding:
        call = oracle.call
        location = call.function.location
        if judge.accepts(call, call.interpreted()):
            options = dataclasses.replace(self._backend.options, target=self._running_target())
            backend = dataclasses.replace(self._backend, options=options)
            summary = "the compiled code differs from the interpreter, but no part of it does alone"
            return splitting.find_fault(call, backend, judge) or Finding(location, summary)
        taps = tapping.Taps()
        with observing(oracle.observer(taps)):
            tapped = Call(self._trace(), call.request)
        return (
            oracle.find_fault(judge.tolerance)
            or tapping.find_fault(tapped, taps, judge, oracle.name)
            or Finding(
                location,
                f"the program differs from {oracle.name}, though each op that was compared agrees",
                ("does the source give the same on each call? Python's state is read only once",),
            )
        )

    def _running_target(self) -> str:
        target = self._backend.options.target
        return self.program.target if "," in target else target


def _report(finding: Finding, wrong: Mapping[str, Difference]) -> str:
    listed = [f"{label}: {found.text}" for label, found in wrong.items()]
    if len(listed) > MAX_LISTED:
        listed[MAX_LISTED:] = [f"{len(listed) - MAX_LISTED} more results differ"]
    notes = (f"note: {note}" for note in (*finding.notes, *listed))
    return "\n".join([str(LocatedError(finding.location, finding.summary)), *notes])
