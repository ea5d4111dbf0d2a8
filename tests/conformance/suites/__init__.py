"""One file for each suite. It defines:

GOAL     how many cases must pass
cases()  a mapping from each case's name to a function without arguments

A case passes by returning. It is refused if it raises `CompileError`, and wrong if it raises
`conformance.outcomes.Wrong`. Anything else is a crash.
A file whose name starts with `_` is no suite.
"""

import importlib
import pkgutil


def names():
    modules = pkgutil.iter_modules(__path__)
    return sorted(module.name for module in modules if not module.name.startswith("_"))


def load(name):
    return importlib.import_module(f"{__name__}.{name}")
