"""Shape arithmetic, symbolic sizes and sizes that only run time knows, against ONNX Runtime."""

import itertools
import random as choices
from functools import partial

import numpy as np
import pytest
from onnx_support import by_runtime, compare, interpreted, parse, random

import tensorc as tc
from tensorc.runtime import InputError

builds = pytest.mark.parametrize(
    "build", [interpreted, pytest.param(tc.compile, marks=pytest.mark.slow)]
)

EXPORTED = """g (float[n, m, 6] x) => (y, z, w, r, f, t)
<int64 zero = {0}, int64 one = {1}, int64[1] first = {0}, int64[2] tail = {2, -1},
 int64[3] keep = {-1, 2, -1}, int64[1] minus = {-1}, float[1, 8] table = {1, 2, 3, 4, 5, 6, 7, 8}> {
    s = Shape(x)
    n = Gather(s, zero)
    m = Gather(s, one)
    nm = Mul(n, m)
    rows = Unsqueeze(nm, first)
    wanted = Concat<axis = 0>(rows, tail)
    y = Reshape(x, wanted)
    rank = Shape(keep)
    ones = ConstantOfShape<value = int64[1] {1}>(rank)
    marks = Mul(ones, minus)
    is_mark = Equal(keep, marks)
    target = Where(is_mark, ones, keep)
    z = Expand(y, target)
    narrow = Cast<to = 6>(s)
    wide = Cast<to = 7>(narrow)
    w = ConstantOfShape(wide)
    r = Range(zero, m, one)
    f = Flatten<axis = 2>(x)
    end = Unsqueeze(m, first)
    t = Slice(table, first, end, minus)
}"""


def test_exported_shape_chains_become_symbolic_sizes():
    calls = [[random(*sizes, 6)] for sizes in [(1, 1), (3, 5), (2, 11)]]
    compare(parse(EXPORTED), *calls, build=tc.compile)
    assert "tc.to_scalar" not in str(tc.trace(parse(EXPORTED)))
    assert "tensor<?x2x3xf32>" in str(tc.trace(parse(EXPORTED)))


@builds
def test_broadcasting_is_decided_at_run_time(build):
    model = parse("g (float[a] x, float[?] y) => (z) { z = Add(x, y) }")
    sizes = [(1, 6), (6, 1), (6, 6), (1, 1), (0, 1), (1, 0)]
    program = compare(model, *([random(a), random(b)] for a, b in sizes), build=build)
    with pytest.raises(InputError, match="cannot broadcast"):
        program(random(2), random(6))


@builds
def test_reshape_by_a_run_time_shape(build):
    model = parse("g (float[a, 6] x, int64[3] s) => (y) { y = Reshape(x, s) }")
    shapes = [[2, 3, 4], [-1, 2, 2], [0, -1, 3], [0, 0, 1], [1, 1, -1]]
    program = compare(model, *([random(4, 6), s] for s in shapes), build=build)
    for shape in ([5, 5, 1], [-1, -1, 2], [-2, -3, 4], [-1, 5, 1], [2**62 + 6, 4, 1]):
        with pytest.raises(InputError):
            program(random(4, 6), np.array(shape))


@builds
@pytest.mark.parametrize("step", [1, 3, -1, -2])
def test_slice_by_run_time_bounds(build, step):
    model = parse(f"""g (float[n] x, int64[1] start, int64[1] end) => (y)
        <int64[1] axes = {{0}}, int64[1] steps = {{{step}}}>
        {{ y = Slice(x, start, end, axes, steps) }}""")
    bounds = [-(2**63), -9, -5, -1, 0, 2, 5, 2**62]
    calls = ([random(5), [start], [end]] for start, end in itertools.product(bounds, bounds))
    compare(model, *calls, [random(0), [1], [-3]], build=build)


def test_slices_of_a_symbolic_axis():
    draw, bounds = choices.Random(0), [-(2**63), -7, -3, -1, 0, 1, 4, 9, 2**62]
    constants, nodes = ["int64[1] axis = {0}"], []
    for n in range(30):
        values = {"s": bounds, "e": bounds, "t": [1, 2, -1, -3, 2**40, -(2**40)]}
        constants += [f"int64[1] {k}{n} = {{{draw.choice(v)}}}" for k, v in values.items()]
        nodes.append(f"y{n} = Slice(x, s{n}, e{n}, axis, t{n})")
    outputs = ", ".join(f"y{n}" for n in range(30))
    model = parse(f"g (float[n] x) => ({outputs}) <{', '.join(constants)}> {{ {' '.join(nodes)} }}")
    compare(model, *([random(n)] for n in (0, 1, 2, 5, 8)))


@builds
def test_sizes_from_run_time_tensors(build):
    model = parse("""g (float[1, 3] x, int64[2] s, int64[2] parts, float a, float d,
        int64 i, int64 j) => (e, t, c, p, q, r, u, v) <float ten = {10}, int64 one = {1}> {
        e = Expand(x, s)
        t = Tile(x, s)
        c = ConstantOfShape<value = int32[1] {7}>(s)
        p, q = Split<axis = 1>(x, parts)
        r = Range(a, ten, d)
        u = Range(i, one, j)
        v = Range(one, i, one)
    }""")
    first = [random(1, 3), [2, 3], [1, 2], np.float32(1), np.float32(2.5), 9, -3]
    second = [random(1, 3), [0, 1], [3, 0], np.float32(11), np.float32(1), -4, 2]
    program = compare(model, first, second, build=build)
    for position, bad in [
        (1, [-1, 3]),
        (1, [2, 2]),
        (1, [2**40, 2**40]),
        (2, [2, 2]),
        (4, np.float32(0)),
        (6, 0),
    ]:
        with pytest.raises(InputError):
            program(*map(np.asarray, [*first[:position], bad, *first[position + 1 :]]))


@pytest.mark.parametrize("seed", range(8))
def test_random_arithmetic_on_shapes(seed):
    draw = choices.Random(seed)
    numbers, nodes = ["s", "a", "c"], ["s = Shape(x)"]
    for n in range(10):
        x, y, z = (draw.choice(numbers) for _ in range(3))
        test = draw.choice(["Less", "Equal", "GreaterOrEqual"])
        forms = [f"v{n} = {op}({x}, {y})" for op in ("Add", "Sub", "Min", "Max")]
        forms += [f"v{n} = {op}({x}, c)" for op in ("Mul", "Div", "Mod")]
        forms += [f"v{n} = Neg({x})", f"v{n} = Gather({x}, swap)"]
        forms.append(f"m{n} = {test}({x}, {y}) v{n} = Where(m{n}, {z}, {y})")
        nodes += [draw.choice(forms), f"p{n} = Abs(v{n}) y{n} = ConstantOfShape(p{n})"]
        numbers.append(f"v{n}")
    constants = "int64[2] a = {-3, 5}, int64[2] c = {2, 3}, int64[2] swap = {-1, 0}"
    outputs = ", ".join(f"y{n}" for n in range(10))
    model = parse(f"g (float[n, m] x) => ({outputs}) <{constants}> {{ {' '.join(nodes)} }}")
    compare(model, *([random(*sizes)] for sizes in [(0, 3), (1, 1), (5, 2), (2, 7)]))


@builds
def test_movement_with_symbolic_sizes(build):
    model = parse("""g (float[n, 4, h, w] x) => (d, s, a, b, c, u, p, e)
        <int64[2] crop = {3, 5}, int64 k = {-1}> {
        d = DepthToSpace<blocksize = 2, mode = "CRD">(x)
        s = SpaceToDepth<blocksize = 2>(x)
        a, b, c = Split<axis = 3, num_outputs = 3>(x)
        u = Trilu<upper = 0>(x, k)
        p = CenterCropPad<axes = [2, 3]>(x, crop)
        f = Flatten<axis = -1>(x)
        e = EyeLike<k = 1>(f)
    }""")
    program = compare(model, [random(1, 4, 2, 8)], [random(2, 4, 6, 6)], build=build)
    with pytest.raises(InputError):
        program(random(1, 4, 3, 8))


@pytest.mark.parametrize(
    "build",
    [
        interpreted,
        pytest.param(tc.compile, marks=pytest.mark.slow),
        pytest.param(
            partial(tc.compile, target="cuda:sm_80", emulate=True), marks=pytest.mark.slow
        ),
    ],
)
def test_sizes_that_depend_on_the_data(build):
    model = parse("""g (float[n, m] x, bool[n] keep) => (places, picked, rows, zeros) {
        positive = Relu(x)
        places = NonZero(positive)
        pairs = Transpose(places)
        picked = GatherND(x, pairs)
        rows = Compress<axis = 0>(x, keep)
        shape = Shape(picked)
        zeros = ConstantOfShape(shape)
    }""")
    arrays = [random(5, 7), random(1, 1), -abs(random(3, 2)), random(300, 33)]
    compare(model, *([x, x[:, 0] > 0] for x in arrays), build=build)


def test_a_rank_that_a_dynamic_size_would_change_is_checked():
    model = parse("g (float[n, 1, 3] x) => (y) { y = Squeeze(x) }")
    program = compare(model, [random(2, 1, 3)], [random(0, 1, 3)])
    assert by_runtime(model, random(1, 1, 3))[0].shape == (3,)
    with pytest.raises(InputError, match="Squeeze without axes"):
        program(random(1, 1, 3))


def test_axes_with_one_name_need_one_size():
    program = tc.compile(parse("g (float[n] x, float[n] y) => (z) { z = Concat<axis = 0>(x, y) }"))
    with pytest.raises(InputError, match="n"):
        program(random(2), random(3))
