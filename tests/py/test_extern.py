"""`tc.extern` on C functions: eagerly, in the interpreter, compiled, saved and loaded."""

import math
import random
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from building import normal
from numpy.testing import assert_allclose, assert_array_equal

import tensorc as tc
from tensorc.dialects.context import mlir_context
from tensorc.dialects.interpreter import interpret
from tensorc.lowering import toolchain
from tensorc.lowering.targets import find_target
from tensorc.runtime import DeviceError, InputError, load

AXPY = "void axpy(float out[n], size_t n, const float x[n], float a, const float y[n])"
DECLARATIONS = {
    "axpy": AXPY,
    "tick": "int64_t tick(void);",
    "reset": 'extern "C" void reset()',
    "note": "void note(int64_t digit)",
    "extremes": """double extremes(const double x[rows][columns], int rows, int columns,
        int32_t where[rows] /* of the least, in each row */, double least[rows], bool &any)""",
    "add_reversed": "void add_reversed(int n, const int32_t x[restrict n], inout int32_t y[n])",
    "roots": "status int roots(const float x[n], float y[n], long n)",
    "sums": """void sums_(const char &order = 'R', const int &n, const double x[n],
        const int &step = 1, const double &start, double y[n], scratch double work[room],
        const int &room = 2 * n + 1, void *unused = NULL, status int &info)""",
    "count": "void count(int64_t out[(n + step - 1) // step], int64_t n, int64_t step)",
    "positives": "int64_t positives(const float x[n], float kept[n], int64_t n)",
    "echo": """int8_t echo(int8_t a, float b, uint8_t c, double d, short e, bool f, uint16_t g,
        int h, unsigned i, long j, uint64_t k, int8_t l = -3, float m = 0.1f, double out[11],
        uint64_t wide[2])""",
}
N = {0: {0: "n"}, 1: {0: "m"}}


@pytest.fixture(autouse=True)
def on_this_cpu(default_target):
    if default_target != "cpu":
        pytest.skip("the library is for this CPU")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    source = {"a.c": Path(__file__).with_name("extern_functions.c").read_bytes()}
    flags = ["-mcpu=baseline", "-ffp-contract=off", "-fno-math-errno"]
    code = toolchain.compile_c(source, ["a.c"], find_target("cpu").host.machine, flags)
    path = tmp_path_factory.mktemp("my libraries") / "lib{mine}.so"
    path.write_bytes(toolchain.link([code]))
    return path


@pytest.fixture(scope="module")
def c(library):
    declared = {name: tc.extern(library, text) for name, text in DECLARATIONS.items()}
    return type("Functions", (), declared)


def each_way(function, *examples, **options):
    """The function itself, the interpreter on its trace, and its program."""
    model = tc.trace(function, *examples, **options)

    def interpreted(*inputs):
        with mlir_context():
            return interpret(model, *inputs)

    return function, interpreted, tc.compile(function, *examples, **options)


def test_a_c_function_inside_a_compiled_loop(c):
    def iterate(x, y, steps):
        for step in range(steps):
            x = c.axpy(x * 0.5, step, y) if step % 2 else c.axpy(y=x, x=y[::-1], a=-1) + 1
        return x

    def reference(x, y, steps):
        for step in range(steps):
            x = step * (x * 0.5) + y if step % 2 else x - y[::-1] + 1
        return x

    ways = each_way(iterate, normal(5), normal(5), 3, dynamic=N)
    for size, steps in [(5, 0), (1, 1), (0, 2), (17, 6), (100_003, 3)]:
        x, y = normal(2, size)
        for way in ways:
            assert_allclose(way(x, y, steps), reference(x, y, steps), rtol=1e-5, atol=1e-5)
    assert "loop stays: it calls the foreign function axpy" in ways[2].remarks[0]
    for way in ways:
        with pytest.raises(InputError, match=r"axis 0 of y of axpy .* size n, which is 3, got 4"):
            way(normal(4), normal(3), 1)


def test_a_call_never_returns_to_python(c):
    program = tc.compile(lambda n: tc.fori_loop(0, n, lambda _, last: c.tick(), np.int64(0)), 1)

    def python_calls(trips):
        events = []
        c.reset()
        sys.setprofile(lambda *event: events.append(event))
        found = program(trips)
        sys.setprofile(None)
        assert found == trips
        return len(events)

    program(1)
    assert python_calls(1) == python_calls(1000)


def test_several_results(c):
    x = normal(6, 9).astype(np.float64)
    for way in each_way(c.extremes, x, dynamic={0: {0: "rows", 1: "columns"}}):
        for found in (x, abs(x[:4, ::2]).T, x.astype(">f8")):
            total, where, least, any_negative = way(found)
            assert total == pytest.approx(found.sum()) and type(total) is np.float64
            assert_array_equal(where, found.argmin(1).astype(np.int32), strict=True)
            assert_array_equal(least, found.min(1))
            assert any_negative is (found < 0).any()


def test_updates_in_place_and_shared_memory(c):
    def update(x, y, steps):
        before = x * 1
        for _ in range(steps):
            c.add_reversed(before, before)
            c.add_reversed(x[:2], y[1:5:2])
        kept = before + 0
        c.add_reversed(x, before)
        return kept, before

    x = np.arange(300, dtype=np.int32) ** 2
    for way in each_way(update, x, x[:6].copy(), 2):
        y = np.arange(6, dtype=np.int32)
        kept, after = way(x, y, 3)
        assert_array_equal(kept, 4 * (x + x[::-1]))
        assert_array_equal(after, kept + x[::-1])
        assert_array_equal(y, [0, 4, 2, 3, 4, 5])
    assert_array_equal(x, np.arange(300) ** 2)


def test_a_status_raises_even_if_no_result_is_used(c):
    def guarded(x, y):
        c.roots(y)
        return c.roots(x) if x.min() >= 0 else x

    good, bad = np.float32([4, 9, 16]), np.float32([4, 9, -1])
    for way in each_way(guarded, good, good):
        with pytest.raises(InputError, match="roots failed: it returned -3"):
            way(good, bad)
        assert_array_equal(way(good, good), [2, 3, 4])
        assert_array_equal(way(bad, good), bad)


def test_references_fixed_values_and_scratch(c):
    for way in each_way(c.sums, np.ones(3), 1.5, dynamic={0: {0: "n"}}):
        with pytest.raises(InputError, match="sums_ failed: it set info to 7"):
            way(np.ones(3), -1.0)
        for x in (np.arange(50.0), np.ones(0)):
            assert_array_equal(way(x, 0.5), (0.5 + x.cumsum())[::-1])


def test_sizes_from_arguments_and_from_results(c):
    def selected(x, n, step):
        found, kept = c.positives(x)
        return kept[:found] * 2, c.count(n, step) + 1, c.count(found, 2)

    x = normal(40)
    for way in each_way(selected, x, 10, 3):
        for n, step in [(10, 3), (0, 1), (1000, 7)]:
            positive, counted, evens = way(x, n, step)
            assert_array_equal(positive, x[x > 0] * 2)
            assert_array_equal(counted, np.arange(0, n, step) + 1)
            assert_array_equal(evens, np.arange(0, (x > 0).sum(), 2))
        for n, step, message in [
            (5, 0, "divides by 0"),
            (-9, 2, "cannot have the size -4"),
            (2**63 - 1, 2**63 - 1, "overflows"),
        ]:
            with pytest.raises(InputError, match=message):
                way(x, n, step)


def test_numbers_of_every_width(c):
    values = (-128, 0.1, 255, 0.1, -32768, True, 65535, -(2**31), 2**32 - 1, -(2**63))
    values += (np.uint64(2**64 - 1),)
    wanted = [-128, np.float32(0.1), *values[2:9], -3, np.float32(0.1)]
    ways = each_way(c.echo, *values)
    for way in (*ways, lambda *_: tc.compile(lambda: c.echo(*values))()):
        returned, numbers, wide = way(*values)
        assert returned == -128 and returned.dtype == np.int8
        assert numbers.tolist() == list(map(float, wanted))
        assert wide.tolist() == [2**63, 2**64 - 1]
    for way in ways:
        with pytest.raises(InputError, match="int8"):
            way(128, *values[1:])


def test_calls_are_not_merged_dropped_moved_or_run_early(c):
    def calls(x, n):
        c.note(1)
        c.note(1)
        if n:
            c.note(9)
        for _ in range(n):
            c.note(2)
            x = x * 1e30 + x
        for _ in range(2):
            c.note(3)
        for digit in range(4, 8):
            c.note(digit)
            if digit > n + 3:
                break
        while c.tick() % 10 < 7:
            pass
        return x, c.tick() - 1

    c.reset()
    ways = each_way(calls, normal(3), 1)
    assert c.tick() == 1
    for way in ways:
        for n, digits in [(0, 11337), (2, 1192233457)]:
            c.reset()
            with np.errstate(over="ignore"):
                assert way(normal(3), n)[1] == digits


def test_unrolled_calls_stay_apart(c):
    def unrolled(x):
        for name in "a" * 40:
            x = c.axpy(x, len(name), x) * 0.5 + c.tick().astype(np.float32)
        return x

    program = tc.compile(unrolled, normal(3), target="cpu:aarch64,cpu:x86-64")
    c.reset()
    assert_array_equal(program(np.zeros(3, np.float32)), [820] * 3)


def test_weights_are_passed_as_they_are(c):
    weight = normal(1000)
    program = tc.check(lambda x: c.axpy(weight * 2, 3, weight) + x, weight)
    assert_allclose(program(weight), 8 * weight, rtol=1e-6)


def test_a_profile_has_a_row_for_the_call(c):
    x = normal(1000)
    profile = tc.compile(c.axpy, x, 2.0, x).profile(x, 2.0, x)
    assert "axpy" in str(profile)
    assert_array_equal(profile.result, 3 * x)


def test_a_system_library():
    frexp = tc.extern("libm.so.6", "double frexp(double x, int &exponent)")
    for way in each_way(frexp, 1.0):
        assert way(-48.0) == math.frexp(-48.0)


def test_random_size_expressions_mean_what_they_do_in_python(library):
    rng = random.Random(8)

    def expression(depth):
        if not depth:
            return rng.choice(["a", "b", str(rng.randint(-3, 5))])
        left, right = expression(depth - 1), expression(rng.randrange(depth))
        forms = ["({} + {})", "({} - {})", "({} * {})", "min({}, {})", "max({}, {})"]
        return rng.choice([*forms, "({} // max({}, 1))", "({} % max({}, 2))"]).format(left, right)

    sizes = [f"max({expression(3)}, 0)" for _ in range(12)]
    # `reset` ignores its arguments, which leaves the shapes to compare.
    arrays = ", ".join(f"char out{n}[{size}]" for n, size in enumerate(sizes))
    shaped = tc.extern(library, f"void reset(const char x[a], int b, {arrays})")
    for way in each_way(shaped, np.zeros(3, np.int8), 2, dynamic={0: {0: "a"}}):
        for a, b in [(0, 0), (1, -4), (7, 3), (2, 9)]:
            wanted = [eval(size, {"a": a, "b": b}) for size in sizes]
            assert list(map(len, way(np.zeros(a, np.int8), b))) == wanted


def test_sizes_must_fit_their_parameters(library):
    narrow = tc.extern(library, "void reset(const char x[n], int8_t n)")
    square = tc.extern(library, "void reset(long n, char out[n * n])")
    for way in each_way(narrow, np.zeros(3, np.int8), dynamic={0: {0: "n"}}):
        assert way(np.zeros(127, np.int8)) is None
        with pytest.raises(InputError, match="n of reset is 128, which is out of bounds for int8"):
            way(np.zeros(128, np.int8))
    for way in each_way(square, 2):
        with pytest.raises(InputError, match="overflows"):
            way(2**32)


def test_a_saved_module_compiles(c, tmp_path):
    def both(x, n):
        return c.extremes(x)[1], c.count(n, 2)

    x = normal(3, 4).astype(np.float64)
    tc.trace(both, x, 5, dynamic={0: {0: "rows"}}).save(tmp_path / "m.mlir")
    where, counted = tc.compile(tmp_path / "m.mlir")(x[:2], 7)
    assert_array_equal(where, x[:2].argmin(1))
    assert_array_equal(counted, [0, 2, 4, 6])


def test_where_libraries_are_searched(library, tmp_path):
    declared, deployed, installed = (tmp_path / name for name in ("a", "b c", "d"))
    for folder in (declared, deployed, installed):
        folder.mkdir()
    own = Path(shutil.copy(library, declared / "libsearched.so"))
    x, saved = np.ones(3, np.float32), deployed / "m.tcx"
    tc.compile(tc.extern(own, AXPY), x, 1.0, x).save(saved)
    assert load(saved)(x, 2, x).tolist() == [3, 3, 3]

    own = own.rename(installed / own.name)
    with pytest.raises(DeviceError) as caught:
        load(saved)
    for part in ("axpy", str(declared / own.name), str(deployed / own.name)):
        assert part in str(caught.value)
    script = "import sys, tensorc.runtime; tensorc.runtime.load(sys.argv[1])"
    variables = {"LD_LIBRARY_PATH": str(installed)}
    subprocess.run([sys.executable, "-c", script, saved], env=variables, check=True)

    (deployed / own.name).write_text("no library")
    with pytest.raises(DeviceError, match=r"b c/libsearched\.so: "):
        load(saved)
    shutil.copy(own, deployed)
    assert load(saved)(x, 4, x).tolist() == [5, 5, 5]


def test_a_missing_library_or_symbol_is_named_only_at_load(library, tmp_path):
    for where, message in [(library, "exports no absent"), ("libabsent.so", r"libabsent\.so")]:
        function = tc.extern(where, "int absent(int x)")
        program = tc.compile(function, 1)
        program.save(tmp_path / "m.tcx")
        for use in (function, program, lambda _: load(tmp_path / "m.tcx")):
            with pytest.raises(DeviceError, match=message):
                use(1)


@pytest.mark.parametrize("target", ["cuda:sm_80", "rocm:gfx942"])
def test_a_gpu_program_cannot_call_c(c, target):
    with pytest.raises(tc.CompileError, match=r"test_extern.py:\d+:\d+: error: roots is a C func"):
        tc.compile(lambda x: c.roots(x), normal(3), target=target)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c, x: c.axpy(x, 1), r"the call is axpy\(x, a, y\), got 2"),
        (lambda c, x: c.axpy(x, 1, x, a=1), "and a by name"),
        (lambda c, x: c.roots(x.astype(float)), r"x of roots must be float32\[n\], got float64"),
        (lambda c, x: c.roots(x[None]), r"got float32\[1, 3\]"),
        (lambda c, x: c.axpy(x, 1, x[1:]), "size n, which is 3, got 2"),
        (lambda c, x: c.axpy(x, x, x), "a of axpy must be one float32, got an array"),
        (lambda c, x: c.note(x[0]), "must be one int64, got float32"),
        (lambda c, x: c.note(2**63), "must be one int64"),
        (lambda c, x: c.note("1"), "must be one int64"),
        (lambda c, x: c.count(1.5, 1), "must be one int64"),
        (lambda c, x: c.add_reversed(x.astype("i4"), 3), "must be a writable array"),
    ],
)
def test_wrong_calls(c, call, message):
    with pytest.raises((InputError, TypeError), match=message):
        call(c, normal(3))
    with pytest.raises(tc.CompileError, match=message):
        tc.trace(lambda x: call(c, x), normal(3))


@pytest.mark.parametrize(
    ("declaration", "message"),
    [
        ("f", "write a declaration like"),
        ("float *f(int n)", "cannot read"),
        ("void f(const float *x, int n)", r"write x\[n\] for an array"),
        ("void f(float *const x)", "how many elements"),
        ("void f(float x[])", "'' is no size"),
        ("void f(int)", "needs a type and a name"),
        ("void f(int n, ...)", "needs a type and a name"),
        ("void f(long double x)", "no known type"),
        ("void f(float y[n])", "n is neither a parameter nor"),
        ("void f(int n, float y[n / 2])", "is no size"),
        ("void f(int n, float y[abs(n)])", "is no size"),
        ("void f(float n, float y[n])", "must be an integer"),
        ("void f(int &n, float y[n])", "that is only read"),
        ("void f(int a = b, int b = 1)", "uses b, which has none yet"),
        ("void f(int a, int a)", "one name"),
        ("void f(inout int a)", "needs sizes or a &"),
        ("void f(const inout int a[1])", "may have one of"),
        ("void f(int &a = 1)", "cannot have a value"),
        ("void f(float a = n)", "plain number"),
        ("status float f()", "must be one integer"),
        ("void f(_Float16 a)", "only by pointer"),
        ("__global__ void f(int a)", "needs a grid and a block"),
        (f"void f(int n, float y[{'-' * 300}n])", "at most 200"),
        ("void f(" + "int a, " * 1000 + ")", "at most 4096"),
    ],
    ids=lambda text: text[:40],
)
def test_wrong_declarations(declaration, message):
    with pytest.raises(tc.CompileError, match=message):
        tc.extern("libm.so.6", declaration)


@pytest.mark.parametrize("seed", range(6))
def test_random_programs_keep_their_buffers_apart(c, seed, tmp_path):
    rng = random.Random(seed)

    def block(depth):
        for _ in range(rng.randint(2, 4)):
            p, q = rng.choice("abx"), rng.choice("abx")
            if depth and rng.random() < 0.5:
                yield rng.choice(["for _ in range(n):", f"if {p}[0] % 2:"])
                yield from (f"    {line}" for line in block(depth - 1))
                continue
            own = rng.choice("ab")
            yield rng.choice(
                [
                    f"c.add_reversed({p}, {q})",
                    f"c.add_reversed({p}[::-1] + 1, {q}[::-1])",
                    f"{own} = {p} * 3 + c.count(len(x), 1).astype(x.dtype)",
                    "a, b = b + 0, a + 0",
                ]
            )

    lines = ["a, b = x + 1, x * x", *block(2), "return a, b"]
    (tmp_path / "f.py").write_text("\n    ".join(["def f(x, n):", *lines]))
    function = runpy.run_path(str(tmp_path / "f.py"), {"c": c})["f"]
    x = np.arange(rng.choice([3, 300]), dtype=np.int32) + seed
    program = tc.compile(function, x, 1, dynamic={0: {0: "size"}} if seed % 2 else None)
    for n in range(4):
        ours, theirs = x.copy(), x.copy()
        assert_array_equal([*program(ours, n), ours], [*function(theirs, n), theirs])
