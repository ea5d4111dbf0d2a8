"""Watches one compilation, and makes its page. All of it runs inside `mlir_context`."""

import dataclasses
import math
from pathlib import Path

from mlir import ir

from tensorc import pipeline
from tensorc.dialects import grids, model, progress, traversal
from tensorc.dialects.diagnostics import CompileError
from tensorc.explorer import assembly, loops
from tensorc.explorer.graphs import Graph
from tensorc.explorer.highlighting import Line, highlight
from tensorc.explorer.history import History, text_of
from tensorc.explorer.memory import memory_plan
from tensorc.explorer.origins import Origins
from tensorc.explorer.page import Json, Page
from tensorc.explorer.sources import Sources
from tensorc.lowering import host
from tensorc.lowering.kernels.kernel import Kernel
from tensorc.lowering.kernels.work import Work
from tensorc.runtime.profiles import KernelProfile, Profile
from tensorc.tracking import Step

_ORDER = [name for stage in pipeline.STAGES for name in stage.passes]


def _pass_before(name: str) -> str:
    return _ORDER[_ORDER.index(name) - 1]


class Report:
    def __init__(
        self, title: str, source: Path, module: ir.Module, options: pipeline.Options
    ) -> None:
        if host.MANIFEST in module.operation.attributes:
            raise CompileError(
                f"the kernels of {source} are already generated; explore it at the stage "
                "'linalg' or an earlier one"
            )
        self._title, self._options = title, options
        self._page = Page()
        self._sources = Sources(self._page, source)
        self._history = History(self._page, module)
        self._origins = Origins()
        self._loops: list[Json] = []
        self._entries: list[Json] = []
        self._listings: dict[str, dict[str, list[Line]]] = {}
        self._summaries: dict[str, str] = {}
        self._launchers: dict[str, str] = {}
        self._list_kernels(module, "tc")

    def observe(self, step: Step) -> None:
        self._history.add(step)
        module = step.module
        if (step.stage, step.name) == ("optimized", _pass_before("tensor-evolution")):
            # That pass runs twice in the stage, and only its first run comes before evolution.
            if all(found["name"] != "tensor-evolution" for found in self._history.passes):
                self._loops = loops.find_loops(self._page, self._sources, module)
        elif step.name == _pass_before("tc-fuse"):
            self._origins.note_groups(module)
        elif step.name == "tc-fuse":
            self._list_kernels(module, "tc")
        elif step.ends_stage and step.stage == "linalg":
            self._read_entry_points(module)
        elif step.ends_stage and step.stage in ("vector", "gpu"):
            self._launchers = assembly.launchers(module, self._summaries)

    def page(self, module: ir.Module, profile: Profile | str) -> str:
        """`module` has been through every stage. Text for `profile` says why there is none."""
        progress.step("assembly for the page")
        code = assembly.by_kernel(module, self._launchers)
        kernels = [
            {
                "name": name,
                "summary": summary,
                "part": self._page.add(self._listings[name] | {"assembly": code.get(name, [])}),
            }
            for name, summary in self._summaries.items()
        ]
        manifest = host.manifest_of(module)
        weights = [(x.static_shape or (), x.numpy_dtype.itemsize) for x in manifest.weights]
        index = {
            "title": self._title,
            "target": self._options.machine.name,
            "isGpu": self._options.is_gpu,
            "documents": self._sources.documents,
            "passes": self._history.passes,
            "entries": self._entries,
            "kernels": kernels,
            "hostPart": self._page.add({"assembly": code.get(None, [])}),
            "weightBytes": sum(math.prod(shape) * size for shape, size in weights),
            "profile": profile if isinstance(profile, str) else self._profile(profile),
        }
        return self._page.html(index | loops.with_remarks(self._loops, manifest.remarks))

    def _list_kernels(self, module: ir.Module, form: str) -> None:
        for function in (*model.kernels(module), *grids.functions(module)):
            listings = self._listings.setdefault(traversal.symbol_name(function), {})
            listings[form] = highlight(text_of(function, local=True), "mlir")

    def _read_entry_points(self, module: ir.Module) -> None:
        self._list_kernels(module, "linalg")
        for function in model.entry_points(module):
            graph = Graph(function, self._sources, self._origins)
            memory = memory_plan(function, graph.node_of, self._options.is_gpu)
            self._entries.append(graph.to_json() | {"memory": memory})
            for op in graph.node_of:
                if op.name == "func.call" and op.attributes["callee"].value not in self._summaries:
                    callee = traversal.callee(op)
                    summary = "grid" if grids.is_launch(op) else Work(Kernel(callee)).summary
                    self._summaries[traversal.symbol_name(callee)] = summary

    def _profile(self, profile: Profile) -> Json:
        def row(kernel: KernelProfile) -> Json:
            file, _, line = kernel.source.rpartition(":")
            places = self._sources.at_line(file, int(line)) if file else []
            return dataclasses.asdict(kernel) | {"places": places}

        roof = profile.roofline
        return {
            "seconds": profile.seconds,
            "roof": None if roof is None else roof._asdict(),
            "rows": list(map(row, profile.kernels)),
        }
