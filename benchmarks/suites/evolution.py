"""The loops of examples/loops: against NumPy, JAX and Numba, and folded against unfolded."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numba
import numpy as np

import tensorc as tc
from benchmarks.harness import Array, Engine, Row, Settings, arrays_in, compare
from examples.loops import recurrences
from tensorc import pipeline
from tensorc.dialects.context import mlir_context
from tensorc.passes.evolution import keep_loops
from tensorc.runtime.program import Program

jax.config.update("jax_enable_x64", True)

STEPS, RNN_STEPS = 100_000, 10_000
SPEED_UP, RNN_SPEED_UP = 100, 2
NO_SLOWER = 0.9
"""The lowest ratio that counts as the speed of a matmul, or of the unfolded loop."""
TRIP_COUNTS = sorted({round(2 ** (n / 2)) for n in range(25)})
"""From 1 to 4,096, with every count at which a guard can switch."""
SHORT_ROUNDS, SHORT_TURN = 25, 0.005
"""Below its guard a program runs its peer's own loop. Long turns would time the machine's drift."""
SLOW_ROUNDS = 1
"""A peer takes up to seconds for each call of the long loops."""

MULTIPLIER, INCREMENT = np.uint64(6364136223846793005), np.uint64(1442695040888963407)

Function = Callable[..., Any]


def run(settings: Settings) -> Iterator[Row]:
    for function in recurrences.LOOPS:
        if settings.selects(f"{function.__name__}, peers"):
            yield _against_peers(function, settings)
    for function in recurrences.LOOPS[:-1]:
        yield from _against_unfolded(function, settings)


def _against_peers(function: Function, settings: Settings) -> Row:
    name = function.__name__
    steps = RNN_STEPS if function is recurrences.tanh_rnn else STEPS
    args = (*recurrences.inputs_for(function, steps), steps)
    expected = arrays_in(function(*args))
    program = tc.compile(function, *args, threads=settings.threads)
    ours = Engine("tensorc", lambda: program(*args), expected)
    if function is recurrences.outer_products:
        total, left, right, _ = args
        matmul = Engine("NumPy matmul", lambda: total + left.T @ right, expected)
        flops = 2 * steps * total.size
        return compare(settings, f"{name}, peers", ours, [matmul], NO_SLOWER, flops)
    on_device = [jnp.asarray(x) for x in args]
    for_jax, for_numba = _REWRITTEN[name]
    jitted, as_written, by_hand = jax.jit(for_jax), numba.njit(function), numba.njit(for_numba)
    peers = [
        Engine("NumPy", lambda: function(*args), expected),
        Engine("JAX", lambda: jax.block_until_ready(jitted(*on_device)), expected),
        Engine("Numba", lambda: as_written(*args), expected),
        Engine("Numba, in place", lambda: by_hand(*args), expected),
    ]
    if function is recurrences.tanh_rnn:
        return compare(settings, f"{name}, peers", ours, peers, RNN_SPEED_UP)
    once = Settings(settings.threads, settings.rounds or SLOW_ROUNDS)
    return compare(once, f"{name}, peers", ours, peers, SPEED_UP)


def _against_unfolded(function: Function, settings: Settings) -> Iterator[Row]:
    cases = {n: f"{function.__name__}, unfolded, n = {n}" for n in TRIP_COUNTS}
    cases = {n: case for n, case in cases.items() if settings.selects(case)}
    if not cases:
        return
    args = recurrences.inputs_for(function, max(TRIP_COUNTS))
    programs = {
        "tensorc": tc.compile(function, *args, 1, threads=settings.threads),
        "unfolded": _unfolded(function, (*args, 1), settings.threads),
    }
    rounds = settings.rounds or SHORT_ROUNDS
    short = Settings(settings.threads, rounds, turn_seconds=SHORT_TURN, pause_seconds=0)
    for n, case in cases.items():
        expected = arrays_in(function(*args, n))
        ours, plain = (
            Engine(name, functools.partial(program, *args, n), expected)
            for name, program in programs.items()
        )
        yield compare(short, case, ours, [plain], NO_SLOWER)


def _unfolded(function: Function, args: Sequence[Any], threads: int) -> Program:
    model = tc.trace(function, *args)
    with mlir_context():
        keep_loops(model.module)
        return Program(pipeline.build(model, pipeline.Options()), threads)


# The same loops for JAX.


def _jax_particles(x: Any, v: Any, force: Any, mass: Any, dt: Any, steps: Any) -> Any:
    kick = force / mass * dt

    def step(_: Any, state: Any) -> Any:
        v = state[1] + kick
        return state[0] + v * dt, v

    return jax.lax.fori_loop(0, steps, step, (x, v))


def _jax_annuity(balance: Any, rate: Any, payment: Any, steps: Any) -> Any:
    return jax.lax.fori_loop(0, steps, lambda _, x: x * (1 + rate) + payment, balance)


def _jax_pagerank(rank: Any, links: Any, damping: Any, steps: Any) -> Any:
    teleport = (1 - damping) / len(rank)
    return jax.lax.fori_loop(0, steps, lambda _, x: damping * (links @ x) + teleport, rank)


def _jax_markov_chain(distribution: Any, transitions: Any, steps: Any) -> Any:
    return jax.lax.fori_loop(0, steps, lambda _, x: x @ transitions, distribution)


def _jax_leapfrog(x: Any, v: Any, stiffness: Any, dt: Any, steps: Any) -> Any:
    def step(_: Any, state: Any) -> Any:
        v = state[1] - 0.5 * dt * stiffness * state[0]
        x = state[0] + dt * v
        return x, v - 0.5 * dt * stiffness * x

    return jax.lax.fori_loop(0, steps, step, (x, v))


def _jax_skip_ahead(state: Any, steps: Any) -> Any:
    return jax.lax.fori_loop(0, steps, lambda _, x: x * MULTIPLIER + INCREMENT, state)


def _jax_tanh_rnn(hidden: Any, weights: Any, inputs: Any, steps: Any) -> Any:
    return jax.lax.scan(lambda h, x: (jnp.tanh(weights @ h + x), None), hidden, inputs)[0]


# For Numba, written as one would for speed: element by element, with no allocation in the loop.


def _numba_particles(x: Array, v: Array, force: Array, mass: Array, dt: float, steps: int) -> Any:
    x, v, kick = x.copy(), v.copy(), force / mass * dt
    for _ in range(steps):
        for j in range(len(x)):
            v[j] += kick[j]
            x[j] += v[j] * dt
    return x, v


def _numba_annuity(balance: Array, rate: Array, payment: Array, steps: int) -> Array:
    balance, factor = balance.copy(), 1 + rate
    for _ in range(steps):
        for j in range(len(balance)):
            balance[j] = balance[j] * factor[j] + payment[j]
    return balance


def _numba_pagerank(rank: Array, links: Array, damping: float, steps: int) -> Array:
    rank, product = rank.copy(), np.empty_like(rank)
    for _ in range(steps):
        np.dot(links, rank, product)
        for j in range(len(rank)):
            rank[j] = damping * product[j] + (1 - damping) / len(rank)
    return rank


def _numba_markov_chain(distribution: Array, transitions: Array, steps: int) -> Array:
    distribution, product = distribution.copy(), np.empty_like(distribution)
    for _ in range(steps):
        np.dot(distribution, transitions, product)
        distribution, product = product, distribution
    return distribution


def _numba_leapfrog(x: Array, v: Array, stiffness: float, dt: float, steps: int) -> Any:
    x, v, kick = x.copy(), v.copy(), 0.5 * dt * stiffness
    for _ in range(steps):
        for j in range(len(x)):
            halfway = v[j] - kick * x[j]
            x[j] += dt * halfway
            v[j] = halfway - kick * x[j]
    return x, v


def _numba_skip_ahead(state: Array, steps: int) -> Array:
    state = state.copy()
    for _ in range(steps):
        for j in range(len(state)):
            state[j] = state[j] * MULTIPLIER + INCREMENT
    return state


def _numba_tanh_rnn(hidden: Array, weights: Array, inputs: Array, steps: int) -> Array:
    hidden, product = hidden.copy(), np.empty_like(hidden)
    for i in range(steps):
        np.dot(weights, hidden, product)
        for j in range(len(hidden)):
            hidden[j] = np.tanh(product[j] + inputs[i, j])
    return hidden


_REWRITTEN: dict[str, tuple[Function, Function]] = {
    "particles": (_jax_particles, _numba_particles),
    "annuity": (_jax_annuity, _numba_annuity),
    "pagerank": (_jax_pagerank, _numba_pagerank),
    "markov_chain": (_jax_markov_chain, _numba_markov_chain),
    "leapfrog": (_jax_leapfrog, _numba_leapfrog),
    "skip_ahead": (_jax_skip_ahead, _numba_skip_ahead),
    "tanh_rnn": (_jax_tanh_rnn, _numba_tanh_rnn),
}
