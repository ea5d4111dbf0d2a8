"""The source of the cases that launch a foreign kernel. Only building a kit imports this."""

import importlib.metadata
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import tensorc as tc

PTX = Path(__file__).with_name("scaled_transpose.ptx")
DECLARATION = """__global__ void scaled_transpose(
    unsigned rows, const float x[rows][columns], float scale, float y[columns][rows],
    unsigned columns)"""


def assemble(ptx: Path, target: str, cubin: Path) -> None:
    [ptxas] = [x for x in importlib.metadata.files("nvidia-cuda-nvcc") or () if x.name == "ptxas"]
    command = [str(ptxas.locate()), f"-arch={target.partition(':')[2]}", str(ptx), "-o", str(cubin)]
    subprocess.run(command, check=True)


def source(kind: Literal["ptx", "cubin"], target: str) -> Callable[..., Any]:
    with tempfile.TemporaryDirectory() as folder:
        path = PTX
        if kind == "cubin":
            assemble(PTX, target, path := Path(folder) / "scaled_transpose.cubin")
        grid = ("(columns + 15) // 16", "(rows + 15) // 16")
        transpose = tc.extern(
            path, DECLARATION, grid=grid, block=(16, 16), shared_bytes=16 * 17 * 4
        )

    def transposes(x: Any, scale: float) -> Any:
        return transpose(x + 1, 0.5) ** 2 + transpose(x, scale)

    return transposes
