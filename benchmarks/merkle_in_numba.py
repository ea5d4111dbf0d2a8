"""The Merkle tree of examples/kernels in Numba, with the same arithmetic and the field compiled in.

`by_node` hashes one node at a time, as one would first write it. `by_lanes` hashes a block of nodes
in each inner loop, as the kernel does, so that LLVM vectorises across them.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy import uint32, uint64

from benchmarks.harness import Array
from examples.kernels.merkle import DIGEST, FULL_ROUNDS, WIDTH, Field, Poseidon

LANES = 64

Level = Callable[[Array, int], None]


def levels(poseidon: Poseidon) -> dict[str, Level]:
    """Each fills the `count` rows from row `count` on."""
    field, degree = Field(poseidon.modulus), poseidon.degree
    assert degree in (3, 7)
    modulus, inverse = uint32(field.modulus), uint32(field.inverse)
    into_form = uint32(2**64 % field.modulus)
    full, partial, diagonal = map(
        field.constant, (poseidon.full_constants, poseidon.partial_constants, poseidon.diagonal)
    )
    inlined = numba.njit(forceinline=True, error_model="numpy")

    @inlined
    def add(x: Any, y: Any) -> Any:
        total = uint32(x + y)
        return min(total, uint32(total - modulus))

    @inlined
    def multiply(x: Any, y: Any) -> Any:
        wide = uint64(x) * uint64(y)
        multiple = uint64(uint32(uint32(wide) * inverse)) * uint64(modulus)
        difference = uint32((wide - multiple) >> uint64(32))
        return min(difference, uint32(difference + modulus))

    @inlined
    def power(x: Any) -> Any:
        cube = multiply(multiply(x, x), x)
        return cube if degree == 3 else multiply(multiply(cube, cube), x)

    def level_for(lanes: int) -> Level:
        @inlined
        def mix(state: Any) -> None:
            for first in range(0, WIDTH * lanes, 4 * lanes):
                for n in range(first, first + lanes):
                    a, b = state[uint64(n)], state[uint64(n + lanes)]
                    c, d = state[uint64(n + 2 * lanes)], state[uint64(n + 3 * lanes)]
                    ab, cd = add(a, b), add(c, d)
                    abcd = add(ab, cd)
                    abbcd, abcdd = add(abcd, b), add(abcd, d)
                    state[uint64(n)] = add(abbcd, ab)
                    state[uint64(n + lanes)] = add(abbcd, add(c, c))
                    state[uint64(n + 2 * lanes)] = add(abcdd, cd)
                    state[uint64(n + 3 * lanes)] = add(abcdd, add(a, a))
            for n in range(4 * lanes):
                a, b = state[n], state[n + 4 * lanes]
                c, d = state[n + 8 * lanes], state[n + 12 * lanes]
                total = add(add(a, b), add(c, d))
                state[n], state[n + 4 * lanes] = add(a, total), add(b, total)
                state[n + 8 * lanes], state[n + 12 * lanes] = add(c, total), add(d, total)

        @inlined
        def full_rounds(state: Any, first: int) -> None:
            for number in range(first, first + FULL_ROUNDS // 2):
                for row in range(WIDTH):
                    constant = full[number, row]
                    for n in range(lanes):
                        state[row * lanes + n] = power(add(state[row * lanes + n], constant))
                mix(state)

        @inlined
        def partial_rounds(state: Any, totals: Any) -> None:
            for constant in partial:
                for n in range(lanes):
                    state[n] = totals[n] = power(add(state[n], constant))
                for row in range(1, WIDTH):
                    for n in range(lanes):
                        totals[n] = add(totals[n], state[row * lanes + n])
                for row in range(WIDTH):
                    for n in range(lanes):
                        scaled = multiply(state[row * lanes + n], diagonal[row])
                        state[row * lanes + n] = add(scaled, totals[n])

        @numba.njit(error_model="numpy")
        def hash_nodes(tree: Any, begin: int, end: int) -> None:
            state, totals = np.zeros(WIDTH * lanes, uint32), np.zeros(lanes, uint32)
            flat = tree.reshape(-1)
            for first in range(begin, end, lanes):
                present = min(lanes, end - first)
                for n in range(present):
                    for row in range(WIDTH):
                        state[row * lanes + n] = flat[uint64((first + n) * WIDTH + row)]
                for n in range(WIDTH * lanes):
                    state[n] = multiply(state[n], into_form)
                mix(state)
                full_rounds(state, 0)
                partial_rounds(state, totals)
                full_rounds(state, FULL_ROUNDS // 2)
                for n in range(DIGEST * lanes):
                    state[n] = multiply(state[n], uint32(1))
                for n in range(present):
                    for row in range(DIGEST):
                        flat[uint64((first + n) * DIGEST + row)] = state[row * lanes + n]

        @numba.njit(parallel=True)
        def level(tree: Any, count: int) -> None:
            share = max(count // numba.get_num_threads(), LANES)
            for part in numba.prange(-(-count // share)):
                hash_nodes(tree, count + part * share, min(count + (part + 1) * share, 2 * count))

        return level

    return {"by node": level_for(1), "by lanes": level_for(LANES)}
