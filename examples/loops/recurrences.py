"""Loops as people write them in NumPy. All but the last have a closed form.

Run this file to compile each one, check it against NumPy and see what was folded.
"""

import numpy as np

import tensorc as tc

STATE = 16384


def particles(position, velocity, force, mass, dt, steps):
    """Particles under a constant force, by semi-implicit Euler steps."""
    for _ in range(steps):
        velocity = velocity + force / mass * dt
        position = position + velocity * dt
    return position, velocity


def annuity(balance, rate, payment, steps):
    """Accounts that each earn their own rate and receive their own payment."""
    for _ in range(steps):
        balance = balance * (1 + rate) + payment
    return balance


def pagerank(rank, links, damping, steps):
    for _ in range(steps):
        rank = damping * (links @ rank) + (1 - damping) / len(rank)
    return rank


def markov_chain(distribution, transitions, steps):
    for _ in range(steps):
        distribution = distribution @ transitions
    return distribution


def leapfrog(position, velocity, stiffness, dt, steps):
    """Springs of unit mass: kick, drift, kick."""
    for _ in range(steps):
        velocity = velocity - 0.5 * dt * stiffness * position
        position = position + dt * velocity
        velocity = velocity - 0.5 * dt * stiffness * position
    return position, velocity


def skip_ahead(state, steps):
    """Streams of the linear congruential generator that Knuth gives for MMIX."""
    for _ in range(steps):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return state


def outer_products(total, left, right, steps):
    for i in range(steps):
        total = total + np.outer(left[i], right[i])
    return total


def tanh_rnn(hidden, weights, inputs, steps):
    for i in range(steps):
        hidden = np.tanh(weights @ hidden + inputs[i])
    return hidden


def inputs_for(function, steps):
    """The arguments of one of the loops above, but for the last, with data for `steps` steps."""
    rng = np.random.default_rng(0)
    first, second, third = rng.standard_normal((3, STATE))
    positive = rng.uniform(0.5, 2, STATE)
    if function is particles:
        return first, second, third, positive, 1e-3
    if function is annuity:
        return 1000 * positive, rng.uniform(1e-6, 1e-5, STATE), 10 + first
    if function is pagerank:
        links = rng.random((128, 128))
        return np.full(128, 1 / 128), links / links.sum(axis=0), 0.85
    if function is markov_chain:
        counts = rng.random((128, 128))
        return np.eye(128)[0], counts / counts.sum(axis=1, keepdims=True)
    if function is leapfrog:
        return first, second, 4.0, 1e-3
    if function is skip_ahead:
        return (rng.integers(2**64, size=STATE, dtype=np.uint64),)
    if function is outer_products:
        return np.zeros((128, 128), np.float32), *rng.random((2, steps, 128), np.float32)
    weights = rng.standard_normal((32, 32), np.float32) / 12
    return np.zeros(32, np.float32), weights, rng.standard_normal((steps, 32), np.float32)


LOOPS = [particles, annuity, pagerank, markov_chain, leapfrog, skip_ahead, outer_products, tanh_rnn]


def main(steps=2000):
    for function in LOOPS:
        inputs = (*inputs_for(function, steps), steps)
        program = tc.compile(function, *inputs)
        ours, expected = np.asarray(program(*inputs)), np.asarray(function(*inputs))
        if expected.dtype.kind == "u":
            np.testing.assert_array_equal(ours, expected)
        else:
            tolerance = steps * np.finfo(expected.dtype).eps * np.abs(expected).max()
            np.testing.assert_allclose(ours, expected, rtol=0, atol=tolerance)
        print(f"{function.__name__} agrees with NumPy", *program.remarks, sep="\n  ")


if __name__ == "__main__":
    main()
