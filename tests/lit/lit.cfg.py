"""Run with `lit tests/lit`. lit supplies `config`."""

import hashlib
import os
import sys
import tempfile
from pathlib import Path

import lit.formats

config = globals()["config"]
here = Path(__file__).resolve().parent

config.name = "tensorc"
config.suffixes = [".mlir", ".test"]
config.excludes = ["Inputs"]
config.test_format = lit.formats.ShTest()
config.test_source_root = str(here)
checkout = hashlib.sha256(os.fsencode(here)).hexdigest()[:12]
config.test_exec_root = os.path.join(tempfile.gettempdir(), f"tensorc-lit-{os.getuid()}-{checkout}")

# The tools are installed beside the interpreter, whether or not its environment is activated.
config.environment["PATH"] = os.pathsep.join(
    [os.path.dirname(sys.executable), config.environment.get("PATH", os.defpath)]
)
for name in ("HOME", "XDG_CACHE_HOME", "PYTHONPATH", "OMP_NUM_THREADS"):
    if name in os.environ:
        config.environment[name] = os.environ[name]
config.environment["TENSORC_CACHE"] = str(here.parents[1] / "build" / "cache")

config.substitutions.append((r"\bFileCheck\b", "filecheck"))
config.substitutions.append(("%python", f'"{sys.executable}"'))
# Ours are applied before lit's own, which do not quote a path that has spaces.
config.substitutions.append((r"%s\b", '"%s"'))
