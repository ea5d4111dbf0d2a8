"""The documents of the source view, and the lines in them that locations stand for."""

import linecache
import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

from mlir import ir

from tensorc.dialects.diagnostics import file_position
from tensorc.explorer.highlighting import Line, highlight
from tensorc.explorer.page import Json, Page

Place: TypeAlias = tuple[int, int]
"""The number of a document, and a line in it, which counts from 1."""


class Sources:
    def __init__(self, page: Page, source: Path) -> None:
        self.documents: list[Json] = []
        self._page = page
        self._files: dict[str, int | None] = {}
        self._nodes: dict[str, list[Place]] = defaultdict(list)
        if source.suffix == ".onnx":
            self._add_nodes(source)
        elif source.suffix == ".mlir":
            lines = highlight(source.read_text(encoding="utf-8-sig"), "mlir")
            self._files[os.path.abspath(source)] = self._add(str(source), lines)
        else:
            self._document_of(str(source))

    def places(self, locations: Iterable[ir.Location]) -> list[Place]:
        """Each once, in the order given."""
        return list(dict.fromkeys(place for x in locations for place in self._places_of(x)))

    def at_line(self, file: str, line: int) -> list[Place]:
        number = self._document_of(file)
        is_there = number is not None and 1 <= line <= self.documents[number]["length"]
        return [(number, line)] if is_there and number is not None else []

    def _places_of(self, location: ir.Location) -> list[Place]:
        if position := file_position(location):
            return self.at_line(*position[:2])
        name = location.name_str if location.is_a_name() else ""
        # A node in a function's body is named after the node that calls the function.
        while name and name not in self._nodes:
            name = name.rpartition(": node ")[0]
        return self._nodes.get(name, [])

    def _document_of(self, file: str) -> int | None:
        """A location may name any file, and a page is passed around, so only Python is read."""
        path = os.path.abspath(file)
        if path not in self._files:
            is_python = path.endswith(".py") and os.path.isfile(path)
            text = "".join(linecache.getlines(path)) if is_python else ""
            self._files[path] = self._add(file, highlight(text, "python")) if text else None
        return self._files[path]

    def _add_nodes(self, source: Path) -> None:
        from tensorc.explorer import onnx_nodes

        listed = list(onnx_nodes.listing(source))
        number = self._add(str(source), [line for line, _ in listed])
        for line, (_, name) in enumerate(listed, start=1):
            if name is not None:
                self._nodes[name].append((number, line))

    def _add(self, name: str, lines: list[Line]) -> int:
        self.documents.append({"name": name, "length": len(lines), "part": self._page.add(lines)})
        return len(self.documents) - 1
