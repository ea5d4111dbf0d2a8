"""A Merkle tree over a Poseidon2-style permutation, in a 31-bit prime field chosen at run time.

The field and the round constants are one constexpr, so each choice gets code of its own. The
constants are drawn from a seed: this shows the arithmetic, and is no vetted hash function.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np

import tensorc as tc
from tensorc import language as tl

BABY_BEAR, KOALA_BEAR = 2**31 - 2**27 + 1, 2**31 - 2**24 + 1
WIDTH, DIGEST = 16, 8
FULL_ROUNDS, PARTIAL_ROUNDS = 8, 13
BLOCK = 64
"""The nodes that one program hashes."""


@dataclass(frozen=True)
class Poseidon:
    modulus: int
    degree: int
    full_constants: np.ndarray
    partial_constants: np.ndarray
    diagonal: np.ndarray

    @staticmethod
    def draw(modulus, seed=0):
        degree = next(n for n in itertools.count(3) if math.gcd(n, modulus - 1) == 1)
        generator = np.random.default_rng(seed)
        shapes = (FULL_ROUNDS, WIDTH), PARTIAL_ROUNDS, WIDTH
        return Poseidon(modulus, degree, *(generator.integers(1, modulus, x) for x in shapes))


class Field:
    """Montgomery's form: a uint32 `x * 2**32 % modulus` stands for `x`."""

    def __init__(self, modulus):
        self.modulus, self.inverse = modulus, pow(modulus, -1, 2**32)

    def constant(self, x):
        return (np.asarray(x) * 2**32 % self.modulus).astype(np.uint32)

    def add(self, x, y):
        total = x + y
        return np.minimum(total, total - self.modulus)

    def multiply(self, x, y):
        # This multiple of the modulus has the same low half as the product.
        times = x * (y * self.inverse % 2**32 if isinstance(y, int) else y * self.inverse)
        difference = tl.multiply_wide(x, y)[1] - tl.multiply_wide(times, self.modulus)[1]
        return np.minimum(difference, difference + self.modulus)

    def power(self, x, exponent):
        if exponent == 1:
            return x
        root = self.power(x, exponent // 2)
        square = self.multiply(root, root)
        return self.multiply(square, x) if exponent % 2 else square

    def total(self, rows):
        if len(rows) == 1:
            return rows[0]
        return self.add(self.total(rows[: len(rows) // 2]), self.total(rows[len(rows) // 2 :]))


def mix(field, state):
    """Each four rows by the circulant matrix of 2, 3, 1, 1; then each four gets the sum of all."""
    add, fours = field.add, state.reshape(4, 4, -1)
    a, b, c, d = (fours[:, n] for n in range(4))
    ab, cd = add(a, b), add(c, d)
    abcd = add(ab, cd)
    abbcd, abcdd = add(abcd, b), add(abcd, d)
    rows = [add(abbcd, ab), add(abbcd, add(c, c)), add(abcdd, cd), add(abcdd, add(a, a))]
    mixed = np.stack(rows, axis=1)
    return add(mixed, field.total(mixed)).reshape(state.shape)


def permute(state, poseidon, field):
    """`state` has a column for each node."""

    def full_rounds(state, constants):
        for row in field.constant(constants)[:, :, None]:
            state = mix(field, field.power(field.add(state, row), poseidon.degree))
        return state

    state = full_rounds(mix(field, state), poseidon.full_constants[: FULL_ROUNDS // 2])
    diagonal = field.constant(poseidon.diagonal)[:, None]
    for constant in field.constant(poseidon.partial_constants):
        state[0] = field.power(field.add(state[0], constant), poseidon.degree)
        state = field.add(field.multiply(state, diagonal), field.total(state))
    return full_rounds(state, poseidon.full_constants[FULL_ROUNDS // 2 :])


@tc.kernel
def compress_kernel(tree, count, POSEIDON: tc.constexpr, BLOCK: tc.constexpr):
    """The `count` nodes from row `count` on. The children of row n are rows 2n and 2n + 1."""
    field = Field(POSEIDON.modulus)
    nodes = count + tl.program_id(0) * BLOCK + np.arange(BLOCK)
    mask = nodes < 2 * count
    children = tl.load(tree, nodes * WIDTH + np.arange(WIDTH)[:, None], mask)
    state = permute(field.multiply(children, 2**64 % field.modulus), POSEIDON, field)
    digests = field.multiply(state[:DIGEST], 1)
    tl.store(tree, nodes * DIGEST + np.arange(DIGEST)[:, None], digests, mask)


def compress(tree, count, poseidon, kernel=compress_kernel):
    kernel[-(-count // BLOCK)](tree, count, poseidon, BLOCK)


def merkle_tree(leaves, poseidon):
    """`leaves` is uint32 [2**k, 8], below the modulus. Row 1 of the result is the root."""
    tree = np.concatenate([np.zeros_like(leaves), leaves])
    count = len(leaves) // 2
    while count:
        compress(tree, count, poseidon)
        count //= 2
    return tree


def reference(leaves, poseidon):
    """In Python's integers, with the matrices written out."""
    modulus, degree = poseidon.modulus, poseidon.degree
    circulant = np.array([np.roll([2, 3, 1, 1], n) for n in range(4)])
    outer = np.kron(1 + np.eye(4, dtype=int), circulant).astype(object)
    inner = (1 + np.diag(poseidon.diagonal)).astype(object)
    full, half = poseidon.full_constants.astype(object), FULL_ROUNDS // 2

    def full_rounds(states, constants):
        for row in constants:
            states = (states + row) ** degree @ outer.T % modulus
        return states

    levels = [leaves.astype(object)]
    while len(levels[0]) > 1:
        states = full_rounds(levels[0].reshape(-1, WIDTH) @ outer.T, full[:half])
        for constant in poseidon.partial_constants.tolist():
            states[:, 0] = (states[:, 0] + constant) ** degree
            states = states @ inner.T % modulus
        levels.insert(0, full_rounds(states, full[half:])[:, :DIGEST])
    return np.concatenate([np.zeros((1, DIGEST), int), *levels]).astype(np.uint32)


if __name__ == "__main__":
    for modulus in (BABY_BEAR, KOALA_BEAR):
        poseidon = Poseidon.draw(modulus)
        leaves = np.random.default_rng(1).integers(0, modulus, (256, DIGEST), np.uint32)
        tree = merkle_tree(leaves, poseidon)
        print(
            modulus, "root:", tree[1], "right:", np.array_equal(tree, reference(leaves, poseidon))
        )
