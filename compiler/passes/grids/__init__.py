"""The passes over users' kernels.

Before:  scf.for ... iter_args(%offsets) { tc.load %array, %offsets, %mask;  yield %offsets + 256 }
After:   scf.for ... { tc.load_window %array };  scf.for ... { tc.assert;  tc.load_window %array }

`carries` gives offsets that advance in a loop their closed form, `affine` reads offsets and masks
as polynomials, `windows` rewrites and checks each access, and `unmasking` takes masks and checks
out of the main part of a loop. `operands` is a later pass of its own.
"""

from mlir import ir

from tensorc.dialects import grids, model, traversal
from tensorc.dialects.builder import Builder
from tensorc.dialects.diagnostics import describe_location
from tensorc.dialects.ops.grids import SCATTERED
from tensorc.passes import checks, simplify
from tensorc.passes.grids import carries, unmasking, windows
from tensorc.passes.grids.operands import prepare_for_fusion

__all__ = ["evolve_offsets", "prepare_for_fusion"]

_EVOLVED = "tc.evolved"
"""An attribute of a grid function: its accesses have their checks."""


def evolve_offsets(module: ir.Module) -> None:
    for function in grids.functions(module):
        if _EVOLVED in function.attributes:
            continue
        function.attributes[_EVOLVED] = ir.UnitAttr.get()
        is_checked = grids.UNCHECKED not in function.attributes
        checks.insert_checks(function)
        for op in [] if is_checked else list(traversal.walk(function)):
            if op.name == "tc.assert":
                op.erase()
        simplify.simplify(function)
        remarks = carries.close_carries(function)
        simplify.simplify(function)
        proved, notes = unmasking.split(function, is_checked)
        remarks += notes
        for op in [op for op in traversal.walk(function) if op.name in SCATTERED]:
            remarks += windows.rewrite(Builder(), op, op in proved, is_checked)
        simplify.simplify(function)
        for location, text in remarks:
            model.add_remark(module, f"{describe_location(location)}: {text}")
