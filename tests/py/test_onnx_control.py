"""If, Loop, Scan, functions and sequences, against ONNX Runtime."""

import numpy as np
import pytest
from onnx_support import compare, interpreted, parse, random

import tensorc as tc
from tensorc.frontends.onnx import loops

builds = pytest.mark.parametrize(
    "build", [interpreted, pytest.param(tc.compile, marks=pytest.mark.slow)]
)
T, F = np.True_, np.False_

SUMS = """g (int64 n, bool go, int32[k] x, int32[k] step) => (y) {
    y = Loop<body = b (int64 i, bool c, int32[k] s) => (bool d, int32[k] t) {
        d = Identity(c)
        t = Add(s, step)
    }>(n, go, x)
}"""


def test_a_loop_is_replaced_by_its_closed_form():
    x = np.arange(3, dtype=np.int32)
    calls = [[n, go, x, x + 2] for n, go in [(0, T), (-2, T), (1, T), (37, T), (5, F)]]
    program = compare(parse(SUMS), *calls, build=tc.compile)
    assert program(np.int64(2**40 + 1), T, x, x + 2).tolist() == [2, 4, 6]


def test_scans_and_counting_conditions_are_folded_too():
    model = parse("""g (int64 n, int32[m, 2] xs, int32[2] x) => (total, sums, last, y)
        <bool yes = {1}, int64 one = {1}> {
        total, sums = Scan<num_scan_inputs = 1,
            body = a (int32[2] s, int32[2] row) => (int32[2] t, int32[2] u) {
                t = Add(s, row)
                u = Identity(t)
            }>(x, xs)
        last, y = Loop<body = b (int64 i, bool c, int64 k, int32[2] v)
            => (bool d, int64 next, int32[2] w) {
                next = Add(k, one)
                d = Less(next, n)
                w = Add(v, x)
            }>("", yes, one, x)
    }""")
    xs = np.arange(10, dtype=np.int32).reshape(5, 2)
    program = compare(model, [1, xs, xs[1]], [9, xs[:1], xs[2]], build=tc.compile)
    assert program(np.int64(2**40 + 2), xs, xs[1]).y.tolist() == [4, 6]
    assert ["loop folded" in remark for remark in program.remarks] == [True, True]


def test_a_loop_without_a_condition_ignores_that_of_its_body():
    model = parse(SUMS.replace("Identity(c)", "Not(c)").replace("(n, go, x)", '(n, "", x)'))
    x = np.int32([1, 2])
    assert interpreted(model)(np.int64(3), T, x, x).tolist() == [4, 8]


def early_exit(limit):
    return parse(f"""g (int64 n, bool go, float[3] x, float top) => (y, rows, counts)
        <int64 five = {{5}}, int64 most = {{{2**63 - 1}}}> {{
        y, rows, counts = Loop<body = b (int64 i, bool c, float[3] s)
            => (bool d, float[3] t, float[3] row, int64 j) {{
            t = Add(s, s)
            peak = ReduceMax<keepdims = 0>(t)
            d = Less(peak, top)
            row = Neg(t)
            j = Identity(i)
        }}>({limit}, go, x)
    }}""")


@pytest.mark.parametrize(
    ("limit", "build"),
    [
        *((limit, interpreted) for limit in ("n", "five", "most", '""')),
        ("five", tc.compile),
        pytest.param("n", tc.compile, marks=pytest.mark.slow),
    ],
)
def test_an_early_exit_cuts_the_scan_outputs(limit, build):
    x, top = np.float32([1, 0.5, -1]), np.float32(4)
    calls = [[5, T, x, top], [5, T, x, top * 100], [2**63 - 1, T, x, top], [5, F, x, top]]
    program = compare(early_exit(limit), *calls, build=build)
    assert program(np.int64(5), T, x, top).rows.shape == (2, 3)
    assert program(np.int64(5), F, x, top).rows.shape == (0, 3)


@builds
def test_scan_outputs_past_the_reserved_size(build, monkeypatch):
    monkeypatch.setattr(loops, "MAX_RESERVED", 12)
    x = np.float32([1, 0.5, -1])
    calls = [[9, T, x, np.float32(2**trips)] for trips in (2, 3, 4, 20)]
    compare(early_exit("n"), *calls, [0, T, x, x[0]], build=build)


@builds
def test_scan_along_any_axis_in_either_direction(build):
    model = parse("""g (float[3] h, float[3, n] xs, float[n, 3] ws) => (last, ys, zs) {
        last, ys, zs = Scan<num_scan_inputs = 2, scan_input_axes = [-1, 0],
            scan_input_directions = [1, 0], scan_output_axes = [0, -1],
            scan_output_directions = [0, 1],
            body = b (float[3] s, float[3] x, float[3] w) => (float[3] t, float[3] y, float[3] z) {
                p = Mul(s, w)
                t = Add(p, x)
                y = Identity(t)
                z = Tanh(t)
            }>(h, xs, ws)
    }""")
    calls = [[random(3), random(3, n), random(n, 3)] for n in (1, 4)]
    last, ys, zs = compare(model, *calls, build=build)(random(3), random(3, 0), random(0, 3))
    assert (last.tolist(), ys.shape, zs.shape) == (random(3).tolist(), (0, 3), (3, 0))


@builds
def test_nested_loops_and_branches_see_outer_names(build):
    model = parse("""g (int64 n, float[m, 2] x) => (y, rows)
        <bool yes = {1}, int64 two = {2}, int64 zero = {0}, float[2] start = {0, 1}> {
        y, rows = Loop<body = outer (int64 i, bool c, float[2] s)
            => (bool d, float[2] t, float[2] r) {
            d = Identity(yes)
            row = Gather(x, i)
            t = Loop<body = inner (int64 j, bool e, float[2] u) => (bool f, float[2] v) {
                f = Constant<value = bool {1}>()
                parity = Mod(j, two)
                even = Equal(parity, zero)
                v = If<then_branch = a () => (float[2] p) { p = Add(u, row) },
                       else_branch = b () => (float[2] q) { q = Sin(u) }>(even)
            }>(i, yes, s)
            r = Sub(t, row)
        }>(n, yes, start)
    }""")
    compare(model, [4, random(5, 2)], [1, random(1, 2)], build=build)


@builds
def test_branches_may_give_different_sizes(build):
    model = parse("""g (bool[1] c, float[n, 2] x) => (y) {
        y = If<then_branch = a () => (float[?, ?] p) { p = Concat<axis = 0>(x, x) },
               else_branch = b () => (float[?, ?] q) { q = Transpose(x) }>(c)
    }""")
    compare(model, *([[c], random(n, 2)] for c in (T, F) for n in (0, 3)), build=build)


RANKS = """g (float[%s, 2] x) => (y) <int64 zero = {0}, int64 one = {1}, int64[1] axes = {0}> {
    s = Shape(x)
    n = Gather(s, zero)
    c = Equal(n, one)
    y = If<then_branch = a () => (p) { p = Squeeze(x, axes) },
           else_branch = b () => (q) { q = Identity(x) }>(c)
}"""


def test_branches_of_different_ranks_need_a_known_condition():
    assert interpreted(parse(RANKS % 1))(random(1, 2)).shape == (2,)
    assert interpreted(parse(RANKS % 3))(random(3, 2)).shape == (3, 2)
    assert interpreted(parse(RANKS % "n"), random(1, 2), static=["n"])(random(1, 2)).shape == (2,)
    with pytest.raises(tc.CompileError, match=r"\(If\).*one branch gives float32\[2\]"):
        tc.trace(parse(RANKS % "n"))


GROWING = """g (int64 n, float[k] x) => (y, z, rows) <int64 three = {3}, bool yes = {1}> {
    none = SequenceEmpty()
    y, all, rows = Loop<body = b (int64 i, bool c, float[?] s, seq(float[?]) q)
        => (bool d, float[?] t, seq(float[?]) r, int64 row) {
        d = Identity(c)
        t = Concat<axis = 0>(s, x)
        r = SequenceInsert(q, t)
        row = Size(t)
    }>(%s, yes, x, none)
    z = ConcatFromSequence<axis = 0>(all)
}"""


def test_a_loop_whose_carries_grow_is_unrolled():
    compare(parse(GROWING % "three"), [0, random(2)])
    with pytest.raises(tc.CompileError, match="number of trips must be known"):
        tc.trace(parse(GROWING % "n"))


def test_sequences_and_optionals():
    model = parse("""g (float[5, n] x, int64 at) => (a, b, c, d, e, f)
        <int64 two = {2}, int64 last = {-1}, int64 first = {0}> {
        rows = SplitToSequence<keepdims = 0>(x)
        pairs = SplitToSequence(x, two)
        a = SequenceAt(rows, at)
        b = SequenceAt(pairs, last)
        fewer = SequenceErase(rows, first)
        more = SequenceInsert(fewer, a, last)
        scaled = SequenceMap<body = m (float[n] r, float[n] s) => (float[n] t) {
            t = Mul(r, s)
        }>(more, a)
        c = ConcatFromSequence<axis = -1, new_axis = 1>(scaled)
        d = SequenceLength(pairs)
        some = Optional(x)
        e = OptionalHasElement(some)
        f = OptionalGetElement(some)
    }""")
    compare(model, [random(5, 3), 1], [random(5, 1), -1])


def test_a_sequence_is_returned_as_a_list():
    program = interpreted(parse("g (float[2] x) => (s) { y = Neg(x) s = SequenceConstruct(x, y) }"))
    assert [part.tolist() for part in program(np.float32([1, 2]))] == [[1, 2], [-1, -2]]


def test_functions_take_attributes_defaults_and_optional_inputs():
    model = parse("""g (float[n] x) => (a, b) <float top = {0.5}> {
        a = local.Twice<slope = 0.25>(x, top)
        b = local.Leaky(x)
    }
    <domain: "local", opset_import: ["" : 18]>
    Leaky <rate: float = 3.0> (x, top) => (y) {
        a = LeakyRelu<alpha: float = @rate>(x)
        y = Clip(a, , top)
    }
    <domain: "local", opset_import: ["" : 18, "local" : 1]>
    Twice <slope> (y, top) => (x) {
        a = local.Leaky<rate: float = @slope>(y, top)
        x = local.Leaky(a, top)
    }""")
    x = random(9)
    leaky = np.where(x < 0, x * 3, x)
    a, b = interpreted(model)(x)
    np.testing.assert_allclose(a, np.minimum(np.where(x < 0, leaky / 4, x), 0.5), 1e-6)
    np.testing.assert_allclose(b, leaky, 1e-6)
