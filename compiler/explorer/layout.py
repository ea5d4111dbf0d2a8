"""Where a graph's nodes and edges are drawn, by Sugiyama's method."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import fast_sugiyama

from tensorc.explorer.page import Json

Edge = tuple[int, int]
Point = tuple[int, int]

COLUMN, ROW = 200, 76
"""In pixels, from the middle of one node to that of the next."""
REACH = 16
"""An edge has a route if it ends within this many nodes of the first reader of its value.

Routes for a mask that every layer reads would make the picture as wide as the model is deep.
"""


def arranged(nodes: Sequence[Json], edges: Sequence[Edge]) -> Json:
    """`nodes` are in program order. The parts of the graph that no route joins lie side by side."""
    points: dict[int, Point] = {}
    routes: dict[Edge, list[Point]] = {}
    left = COLUMN // 2
    for positions, pieces in _components(len(nodes), _near(nodes, edges)):
        west, top = min(x for x, _ in positions.values()), max(y for _, y in positions.values())
        own = {
            key: (round(left + x - west), round(ROW / 2 + (top - y) / COLUMN * ROW))
            for key, (x, y) in positions.items()
        }
        left = max(x for x, _ in own.values()) + COLUMN
        points |= {~key: point for key, point in own.items() if key < 0}
        routes |= {(~way[0], ~way[-1]): [own[key] for key in way] for way in _ways(pieces)}
    return {
        "nodes": [node | {"at": points[n]} for n, node in enumerate(nodes)],
        "edges": [{"from": a, "to": b, "route": routes.get((a, b))} for a, b in edges],
        "width": left - COLUMN // 2,
        "height": max((y for _, y in points.values()), default=0) + ROW // 2,
    }


def _near(nodes: Sequence[Json], edges: Sequence[Edge]) -> list[Edge]:
    first_reader: dict[int, int] = {}
    # A result comes last in the program, but is drawn just below what gives it.
    return [
        (a, b)
        for a, b in edges
        if b - first_reader.setdefault(a, b) <= REACH or nodes[b]["kind"] in ("result", "state")
    ]


def _components(count: int, edges: Sequence[Edge]) -> Iterator[tuple[dict[int, Any], Any]]:
    """Node `n` has the key `~n`, since the library numbers the bends that it adds from 0 up."""
    keyed = [(~a, ~b) for a, b in edges]
    # fast-sugiyama 0.5 gives bends the numbers of other components' nodes, so it gets each alone.
    found = fast_sugiyama.from_edges(keyed, dummy_vertices=False) if edges else []
    for members in sorted((dict(component[0]) for component in found), key=len, reverse=True):
        own = [edge for edge in keyed if edge[0] in members]
        [(positions, _, _, pieces)] = fast_sugiyama.from_edges(
            own, vertex_spacing=COLUMN, dummy_size=0.2
        )
        yield {int(key): point for key, point in positions}, pieces or own
    for alone in sorted(set(range(count)).difference(*edges)):
        yield {~alone: (0, 0)}, []


def _ways(pieces: Sequence[Edge]) -> Iterator[list[int]]:
    """From one node, through bends, to another."""
    following = defaultdict(list)
    for start, end in pieces:
        following[start].append(end)
    for start, end in pieces:
        way = [start, end]
        while start < 0 <= way[-1]:
            way += following[way[-1]]
        if start < 0:
            yield way
