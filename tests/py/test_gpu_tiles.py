"""Tiles in shared memory: each element has a place of its own, and fragments meet no conflict."""

import collections
import itertools

import pytest
from mlir import ir

from tensorc.dialects import traversal
from tensorc.dialects.context import mlir_context
from tensorc.dialects.types import BF16, F32
from tensorc.lowering.gpu.frame import GpuFrame
from tensorc.lowering.gpu.units import choose_unit
from tensorc.pipeline import Options

BANKS = 32


class RecordingFrame(GpuFrame):
    def at(self, memory, address):
        self.addresses.append(address * memory.dtype.itemsize)
        return memory


@pytest.fixture
def frame_for():
    with mlir_context(), ir.Location.unknown():
        module = ir.Module.create()
        with ir.InsertionPoint(module.body):
            function = traversal.create_function("tiles", [], [], private=True)
        with ir.InsertionPoint(traversal.body(function)):
            yield lambda name, tf32: RecordingFrame(Options(name, tf32=tf32).machine, False)


# With the bytes that a lane reads at once, from a tile with its depth last and from the other kind.
UNITS = [
    ("cuda:sm_80", BF16, False, 16, 16),
    ("cuda:sm_80", F32, True, 16, 4),
    ("cuda:sm_80", F32, False, 16, 16),
    ("rocm:gfx942", BF16, False, 8, 8),
    ("rocm:gfx942", F32, False, 16, 16),
    ("rocm:gfx1100", BF16, False, 16, 16),
]


@pytest.mark.parametrize(("target", "dtype", "tf32", "along", "across"), UNITS)
@pytest.mark.parametrize("depth_last", [True, False])
@pytest.mark.parametrize(("outer", "depth"), [(32, 16), (64, 32), (32, 64), (32, 80)])
def test_fragments_come_from_distinct_banks(
    frame_for, target, dtype, tf32, along, across, depth_last, outer, depth
):
    frame = frame_for(target, tf32)
    unit = choose_unit(frame.target, dtype)
    tile = unit.tile(frame, outer, depth, depth_last)
    access = along if tile.depth_last else across
    for place in itertools.product(range(outer), range(depth)):
        tile.pointer(*place)
    assert sorted(frame.addresses) == list(range(0, outer * depth * dtype.itemsize, dtype.itemsize))

    # The banks serve neighbouring lanes together, as many as would fill them once.
    together = BANKS * 4 // access
    for load in (unit.load_left, unit.load_right):
        by_lane = []
        for lane in range(frame.target.warp_size):
            frame.addresses = []
            load(tile, lane, 0, unit.depth if depth > unit.depth else 0)
            by_lane.append(frame.addresses)
        for addresses in zip(*by_lane, strict=True):
            for first in range(0, len(addresses), together):
                distinct = set(addresses[first : first + together])
                banks = collections.Counter(x // access % together for x in distinct)
                assert max(banks.values()) == 1
