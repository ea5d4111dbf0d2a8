"""Each loop as tensor evolution finds it, and what became of it."""

from mlir import ir

from tensorc.dialects import model, traversal
from tensorc.dialects.diagnostics import describe_location
from tensorc.explorer.highlighting import highlight
from tensorc.explorer.history import text_of
from tensorc.explorer.page import Json, Page
from tensorc.explorer.sources import Sources
from tensorc.passes.evolution import describe_loop


def find_loops(page: Page, sources: Sources, module: ir.Module) -> list[Json]:
    """Loops that come from one place and evolve alike, as in each layer of a model, are one."""
    found: dict[tuple[str, ...], Json] = {}
    for function in model.entry_points(module):
        for op in traversal.walk(function):
            if op.name not in ("scf.for", "scf.while"):
                continue
            where = describe_location(op.location)
            evolution = describe_loop(op) if op.name == "scf.for" else []
            key = where, *evolution
            if key not in found:
                found[key] = {
                    "where": where,
                    "kind": op.name.removeprefix("scf."),
                    "places": sources.places([op.location]),
                    "evolution": evolution,
                    "part": page.add(highlight(text_of(op, local=True), "mlir")),
                    "count": 0,
                }
            found[key]["count"] += 1
    return list(found.values())


def with_remarks(loops: list[Json], remarks: list[str]) -> Json:
    """Each loop with its verdicts, and the remarks that are about no loop."""
    others = dict.fromkeys(remarks)
    for loop in loops:
        prefix = f"{loop['where']}: "
        own = [x for x in remarks if x.startswith(prefix)]
        loop["verdicts"] = [x.removeprefix(prefix) for x in own]
        for remark in own:
            others.pop(remark, None)
    return {"loops": loops, "remarks": list(others)}
