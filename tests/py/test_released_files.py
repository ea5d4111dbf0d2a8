"""Files that earlier releases saved still open, whole. `tests/released/write.py` made them."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from building import normal

import tensorc as tc
from tensorc.dialects.ops import OPS
from tensorc.runtime import InputError, load
from tensorc.runtime.artifact import FORMAT_VERSION

RELEASED = Path(__file__).parents[1] / "released"
FORMATS = [f"format-{version}" for version in range(1, FORMAT_VERSION + 1)]
SOURCES = runpy.run_path(str(RELEASED / "programs.py"))


@pytest.fixture(
    scope="module", params=[f"{x}/program.{y}" for x in FORMATS for y in ("tcx", "mlir")]
)
def program(request):
    path = RELEASED / request.param
    return load(path) if path.suffix == ".tcx" else tc.compile(path)


def test_nesting_dynamic_sizes_weights_and_updates(program):
    x, layer = normal(37, 16), program.entry("layer")
    batches = [{"picks": np.array([36, 0, -2]), "seen": np.int32([1, 5])} for _ in range(2)]
    found, wanted = layer(x, batches[0], 0.25), SOURCES["layer"](x, batches[1], 0.25)
    np.testing.assert_allclose(found["rows"], wanted["rows"], atol=1e-5)
    np.testing.assert_allclose(found["parts"][0], wanted["parts"][0], rtol=1e-5)
    np.testing.assert_array_equal(found["parts"][1], wanted["parts"][1])
    assert found["parts"][2] is None
    assert batches[0]["seen"].tolist() == [2, 6]
    with pytest.raises(InputError, match=r"programs.py:\d+:\d+: index 36 is out"):
        layer(x[:36], batches[0], 0.25)
    with pytest.raises(InputError, match="compiled in as 'tanh'"):
        layer(x, batches[0], 0.25, "none")


def test_loops_and_remarks(program):
    inputs = np.array([5, -3, 9, 2]), np.array([1, 2, 3, -4]), 1000
    np.testing.assert_array_equal(program.entry("loops")(*inputs), SOURCES["loops"](*inputs))
    assert any("programs.py" in remark for remark in program.remarks)


def test_state(program):
    module, x = SOURCES["Filter"](), normal(2, 9)
    for _ in range(3):
        wanted = module(torch.from_numpy(x))
        np.testing.assert_allclose(program.entry("filter")(x), wanted, atol=1e-5)


@pytest.mark.parametrize("folder", FORMATS)
def test_each_released_op_keeps_its_operands_and_attributes(folder):
    for name, form in json.loads((RELEASED / folder / "ops.json").read_text()).items():
        attributes = {key: kind.name for key, kind in OPS[name].params.items()}
        assert [list(OPS[name].operands), attributes] == form, f"{name} needs a migration"
