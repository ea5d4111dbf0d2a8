"""Save today's files in a new folder, to be kept for ever: `python write.py format-N`."""

import json
import os
import runpy
import sys
from pathlib import Path

import numpy as np
import torch

import tensorc as tc
from tensorc.dialects.ops import OPS

# Locations are then relative, and hold no path of this machine.
os.chdir(Path(__file__).parent)
sources = runpy.run_path("programs.py")
folder = Path(sys.argv[1])
folder.mkdir()

batch = {"picks": np.arange(3), "seen": np.zeros(2, np.int32)}
entries = {
    "layer": tc.Entry(
        sources["layer"], np.ones((5, 16), np.float32), batch, 0.5, "tanh", dynamic={0: {0: "rows"}}
    ),
    "loops": tc.Entry(sources["loops"], np.arange(4), np.arange(4), 3),
    "filter": tc.Entry(sources["Filter"](), torch.ones(2, 9)),
}
tc.trace(entries).save(folder / "program.mlir")
tc.compile(entries, target="cpu:x86-64,cpu:aarch64").save(folder / "program.tcx")
ops = {
    name: [list(op.operands), {key: kind.name for key, kind in op.params.items()}]
    for name, op in sorted(OPS.items())
}
lines = [f"  {json.dumps(name)}: {json.dumps(form)}" for name, form in ops.items()]
(folder / "ops.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
