"""One HTML file, from the files in `browser` and data.

Data is JSON, compressed and in base64, so no text of the user's is ever parsed as markup. The
script unpacks a part when a view first needs it.
"""

import base64
import gzip
import hashlib
import importlib.resources
import json
import string
from typing import Any, TypeAlias

Json: TypeAlias = dict[str, Any]

_SCRIPTS = (
    *("dom", "data", "listing", "inspector"),
    *("source", "passes", "loops", "graph", "kernels", "memory", "profile"),
    "main",
)


class Page:
    def __init__(self) -> None:
        self._parts: list[str] = []

    def add(self, data: object) -> int:
        """The number by which the script asks for `data`."""
        text = json.dumps(data, separators=(",", ":"))
        packed = gzip.compress(text.encode(), compresslevel=6, mtime=0)
        self._parts.append(base64.b64encode(packed).decode())
        return len(self._parts) - 1

    def html(self, index: Json) -> str:
        """The script starts from `index`, which is the last part."""
        self.add(index)
        script = "\n".join(['"use strict";', *(_read(f"{name}.js") for name in _SCRIPTS)])
        style = _read("style.css")
        policy = (
            f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; "
            "img-src data:; base-uri 'none'; form-action 'none'"
        )
        parts = "\n".join(f'<script type="text/plain">{part}</script>' for part in self._parts)
        template = string.Template(_read("page.html"))
        return template.substitute(policy=policy, style=style, parts=parts, script=script)


def _read(name: str) -> str:
    return (importlib.resources.files(__package__) / "browser" / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
