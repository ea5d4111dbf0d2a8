"""`.mlir` sources: plain linalg, every stage of the pipeline, state, and bad text."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from building import assert_close, build_model, normal

import tensorc as tc
from tensorc import pipeline
from tensorc.dialects import composites
from tensorc.dialects.context import mlir_context
from tensorc.runtime import InputError

CONTRACTION = """
func.func @main(%a: tensor<?x?xf32>, %b: tensor<?x40xf32>) -> tensor<?x40xf32> {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %rows = tensor.dim %a, %c0 : tensor<?x?xf32>
  %empty = tensor.empty(%rows) : tensor<?x40xf32>
  %start = linalg.fill ins(%zero : f32) outs(%empty : tensor<?x40xf32>) -> tensor<?x40xf32>
  %c = linalg.matmul ins(%a, %b : tensor<?x?xf32>, tensor<?x40xf32>)
                     outs(%start : tensor<?x40xf32>) -> tensor<?x40xf32>
  return %c : tensor<?x40xf32>
}
"""
REDUCTION = """
func.func @main(%x: tensor<9x70xf32>, %start: tensor<9xf32>) -> tensor<9xf32> {
  %sums = linalg.reduce { arith.addf } ins(%x : tensor<9x70xf32>) outs(%start : tensor<9xf32>)
          dimensions = [1]
  return %sums : tensor<9xf32>
}
"""
TO_LINALG = ["--tc-import", "--tc-insert-checks", "--tc-fuse", "--tc-lower-to-linalg"]
TO_LLVM = ["--tc-expand-math", "--tc-lower-to-llvm"]
PLAIN_LINALG = pytest.mark.parametrize(
    ("text", "shapes", "oracle"),
    [
        (CONTRACTION, [(23, 500), (500, 40)], np.matmul),
        (REDUCTION, [(9, 70), (9,)], lambda x, start: start + x.sum(1)),
    ],
    ids=["contraction", "reduction"],
)


def tc_opt(path, *flags):
    subprocess.run([Path(sys.executable).parent / "tc-opt", path, *flags, "-o", path], check=True)


@pytest.fixture
def compile_text(tmp_path):
    def compile_text(text):
        path = tmp_path / "a model.mlir"
        path.write_bytes(text.encode())
        return tc.compile(path)

    return compile_text


@pytest.mark.cpu_only
@PLAIN_LINALG
def test_plain_linalg_through_each_named_pass(tmp_path, text, shapes, oracle):
    inputs = [normal(*shape) for shape in shapes]
    path = tmp_path / "step.mlir"
    path.write_text(text)
    first = tc.compile(path)(*inputs)
    assert_close(first, oracle(*(x.astype(np.float64) for x in inputs)))
    for flag in [*TO_LINALG, "--tc-lower-to-cpu", *TO_LLVM]:
        tc_opt(path, flag)
        np.testing.assert_array_equal(tc.compile(path)(*inputs), first, err_msg=flag)
    assert "llvm.func" in path.read_text()


@PLAIN_LINALG
@pytest.mark.parametrize(("target", "dialect"), [("cuda:sm_80", "nvvm"), ("rocm:gfx942", "rocdl")])
def test_plain_linalg_through_named_passes_to_a_gpu(
    tmp_path, text, shapes, oracle, target, dialect
):
    inputs = [normal(*shape) for shape in shapes]
    path = tmp_path / "step.mlir"
    path.write_text(text)
    tc_opt(path, *TO_LINALG, "--tc-lower-to-gpu", *TO_LLVM, "--target", target)
    assert f" {dialect}." in path.read_text() and "linalg." not in path.read_text()
    found = tc.compile(path, target=target, emulate=True)(*inputs)
    assert_close(found, oracle(*(x.astype(np.float64) for x in inputs)))


@pytest.mark.parametrize(("target", "absent"), [("cpu", "gpu"), ("rocm:gfx1100", "vector")])
@pytest.mark.cpu_only
def test_resuming_from_each_printed_stage(tmp_path, target, absent):
    x, w, scale = normal(5, 64), normal(64, 64), normal(64)

    def body(b, weight, x, n):
        y = composites.normalize(b, composites.matmul(b, x, weight(w)), [1], 1e-5)
        y = b.mul(y, b.apply("exp", weight(scale)))
        y = b.create("tc.attention", [y, y, y], scale=0.01, causal=True)
        return b.for_loop(0, b.dim(n), 1, [y], lambda _, ys: [b.apply("tanh", ys[0])])

    results = []
    with mlir_context():
        model = build_model(body, x, 3, dynamic={0: {0: "rows"}})
        for stage in (name for name in pipeline.STAGE_NAMES if name != absent):
            pipeline.run_stages(model.module, pipeline.Options(target), until=stage)
            model.save(tmp_path / f"{stage}.mlir")
            program = tc.compile(tmp_path / f"{stage}.mlir", target=target, emulate=target != "cpu")
            results.append(program(x, 3)[0])
    y = x.astype(np.float64) @ w
    y = (y - y.mean(1, keepdims=True)) / np.sqrt(y.var(1, keepdims=True) + 1e-5) * np.exp(scale)
    weights = np.tril(np.exp(y @ y.T * 0.01))
    assert_close(results[0], np.tanh(np.tanh(np.tanh(weights / weights.sum(1)[:, None] @ y))))
    for result in results:
        np.testing.assert_array_equal(result, results[0])


def test_linalg_checks_sizes_at_run_time(compile_text):
    with pytest.raises(InputError, match="linalg needs equal sizes, got 6 and 5"):
        compile_text(CONTRACTION)(normal(2, 5), normal(6, 40))


def test_a_reduction_with_two_results_runs_in_order(compile_text):
    program = compile_text("""
#all = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
func.func @argmax(%x: tensor<37x11xf32>) -> (tensor<37xf32>, tensor<37xi64>) {
  %low = arith.constant dense<-1.0e9> : tensor<37xf32>
  %none = arith.constant dense<-1> : tensor<37xi64>
  %r:2 = linalg.generic {indexing_maps = [#all, #row, #row],
                         iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<37x11xf32>) outs(%low, %none : tensor<37xf32>, tensor<37xi64>) {
  ^bb0(%value: f32, %best: f32, %where: i64):
    %j = linalg.index 1 : index
    %here = arith.index_cast %j : index to i64
    %wins = arith.cmpf ogt, %value, %best : f32
    %0 = arith.select %wins, %value, %best : f32
    %1 = arith.select %wins, %here, %where : i64
    linalg.yield %0, %1 : f32, i64
  } -> (tensor<37xf32>, tensor<37xi64>)
  return %r#0, %r#1 : tensor<37xf32>, tensor<37xi64>
}""")
    x = normal(37, 11)
    best, where = program(x)
    np.testing.assert_array_equal(best, x.max(1))
    np.testing.assert_array_equal(where, x.argmax(1))


def test_named_linalg_ops_with_mixed_types_and_windows(compile_text):
    program = compile_text("""
func.func private @dot(%a: tensor<3x64xi8>, %b: tensor<64x9xi8>) -> tensor<3x9xi32> {
  %zero = arith.constant dense<0> : tensor<3x9xi32>
  %c = linalg.matmul ins(%a, %b : tensor<3x64xi8>, tensor<64x9xi8>)
                     outs(%zero : tensor<3x9xi32>) -> tensor<3x9xi32>
  return %c : tensor<3x9xi32>
}
func.func @main(%a: tensor<3x64xi8>, %b: tensor<64x9xi8>, %x: tensor<50xf64>, %taps: tensor<3xf64>,
                %start: f64) -> (tensor<3x9xi32>, tensor<6x8xf64>) {
  %c = func.call @dot(%a, %b) : (tensor<3x64xi8>, tensor<64x9xi8>) -> tensor<3x9xi32>
  %empty = tensor.empty() : tensor<48xf64>
  %filled = linalg.fill ins(%start : f64) outs(%empty : tensor<48xf64>) -> tensor<48xf64>
  %y = linalg.conv_1d ins(%x, %taps : tensor<50xf64>, tensor<3xf64>)
                      outs(%filled : tensor<48xf64>) -> tensor<48xf64>
  %z = tensor.expand_shape %y [[0, 1]] output_shape [6, 8] : tensor<48xf64> into tensor<6x8xf64>
  return %c, %z : tensor<3x9xi32>, tensor<6x8xf64>
}""")
    a, b = np.full((3, 64), -128, np.int8), np.full((64, 9), 127, np.int8)
    x, taps = normal(50, dtype=np.float64), normal(3, dtype=np.float64)
    product, smoothed = program(a, b, x, taps, 2.5)
    np.testing.assert_array_equal(product, a.astype(np.int32) @ b)
    assert_close(smoothed, 2.5 + np.correlate(x, taps).reshape(6, 8), 1e-14)


def test_softmax_pad_concat_and_select(compile_text):
    program = compile_text("""
!t = tensor<?x4xf32>
func.func @main(%x: !t, %n: index, %first: i1) -> tensor<8x4xf32> {
  %fill = arith.constant 1.5 : f32
  %soft = linalg.softmax dimension(1) ins(%x : !t) outs(%x : !t) -> !t
  %chosen = arith.select %first, %soft, %x : !t
  %padded = tensor.pad %chosen low[%n, 0] high[1, 0] {
  ^bb0(%i: index, %j: index):
    tensor.yield %fill : f32
  } : !t to !t
  %joined = tensor.concat dim(0) %padded, %x : (!t, !t) -> tensor<8x4xf32>
  return %joined : tensor<8x4xf32>
}""")
    x = normal(3, 4)
    for first, chosen in [(True, np.exp(x) / np.exp(x).sum(1)[:, None]), (False, x)]:
        padded = np.pad(chosen, [(1, 1), (0, 0)], constant_values=1.5)
        assert_close(program(x, 1, first), np.concatenate([padded, x]))
    with pytest.raises(InputError, match="a type states a size of 8, got 9"):
        program(x, 2, True)


def test_indices_that_would_wrap_or_have_no_element(compile_text):
    program = compile_text("""
!t = tensor<?xf32>
func.func @from(%x: !t, %n: index) -> tensor<9xf32> {
  %r = tensor.extract_slice %x[%n] [9] [1] : !t to tensor<9xf32>
  return %r : tensor<9xf32>
}
func.func @strided(%x: !t, %n: index) -> !t {
  %r = tensor.extract_slice %x[0] [%n] [1099511627776] : !t to !t
  return %r : !t
}
func.func @clamped(%x: tensor<12xf32>, %n: index) -> tensor<1xf32> {
  %c0 = arith.constant 0 : index
  %c3 = arith.constant 3 : index
  %0 = arith.maxsi %n, %c0 : index
  %1 = arith.muli %0, %c3 : index
  %2 = arith.minsi %1, %c3 : index
  %r = tensor.extract_slice %x[%2] [1] [1] : tensor<12xf32> to tensor<1xf32>
  return %r : tensor<1xf32>
}
func.func @pick(%x: !t, %n: index) -> tensor<f32> {
  %empty = tensor.empty() : tensor<f32>
  %r = linalg.generic {indexing_maps = [affine_map<() -> ()>], iterator_types = []}
      outs(%empty : tensor<f32>) {
  ^bb0(%unused: f32):
    %element = tensor.extract %x[%n] : !t
    linalg.yield %element : f32
  } -> tensor<f32>
  return %r : tensor<f32>
}""")
    x = normal(12)
    for name, wanted, refused in [
        ("from", x[1:10], (x[:5], 2**63 - 1)),
        ("strided", x[:1], (x, 2**24 + 1)),
        ("clamped", x[3:4], (x, 2**62 + 2**45)),
        ("pick", x[1], (x[:0], 0)),
    ]:
        np.testing.assert_array_equal(program.entry(name)(x, 1), wanted)
        with pytest.raises(InputError, match="index"):
            program.entry(name)(*refused)


def test_a_signature_that_an_edit_left_behind(compile_text):
    text = str(tc.trace(lambda x: -x, normal(3)))
    with pytest.raises(tc.CompileError, match="not the function's arguments"):
        compile_text(text.replace("@main(", "@main(%added: tensor<3xf32>, "))


def test_scalars_and_branches_in_the_host_function(compile_text):
    program = compile_text("""
func.func @collatz(%start: i64) -> i64 {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %c2 = arith.constant 2 : i64
  %c3 = arith.constant 3 : i64
  %r:2 = scf.while (%n = %start, %steps = %c0) : (i64, i64) -> (i64, i64) {
    %more = arith.cmpi sgt, %n, %c1 : i64
    scf.condition(%more) %n, %steps : i64, i64
  } do {
  ^bb0(%n: i64, %steps: i64):
    %odd = arith.trunci %n : i64 to i1
    %next = scf.if %odd -> i64 {
      %0 = arith.muli %n, %c3 : i64
      %1 = arith.addi %0, %c1 : i64
      scf.yield %1 : i64
    } else {
      %0 = arith.divsi %n, %c2 : i64
      scf.yield %0 : i64
    }
    %counted = arith.addi %steps, %c1 : i64
    scf.yield %next, %counted : i64, i64
  }
  return %r#1 : i64
}""")
    assert [program(n) for n in (1, 6, 27)] == [0, 8, 111]


def test_entry_points_share_state(compile_text):
    program = compile_text("""
!log = tensor<300xf32>
func.func @record(%log: !log {tc.state = "log"}, %x: tensor<1xf32>, %at: index)
    -> (!log {tc.state = "log"}) {
  %new = tensor.insert_slice %x into %log[%at] [1] [1] : tensor<1xf32> into !log
  return %new : !log
}
func.func @total(%log: !log {tc.state = "log"}) -> tensor<f32> {
  %sum = "tc.reduce"(%log) {combiner = "add", axes = [0]} : (!log) -> tensor<f32>
  return %sum : tensor<f32>
}""")
    for at, value in [(0, 1), (299, 10), (0, 100)]:
        program.entry("record")(np.array([value], np.float32), at)
    with pytest.raises(InputError, match="index 300 is out of range"):
        program.entry("record")(np.ones(1, np.float32), 300)
    assert program.entry("total")() == 110


def test_text_as_windows_saves_it(compile_text):
    x, start = normal(9, 70), normal(9)
    saved = compile_text("\ufeff" + REDUCTION.replace("\n", "\r\n"))
    np.testing.assert_array_equal(saved(x, start), compile_text(REDUCTION)(x, start))


def one_op(op, argument="tensor<4xf32>"):
    return f"func.func @f(%x: {argument}) {{\n  %y = {op}\n  return\n}}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("func.func @f( {", r"a model.mlir:1:\d+: error"),
        ("", "no public function"),
        ("func.func @f() {\n call @f() : () -> ()\n return }", ":2:2: error: recursion"),
        ("#a = " + "[" * 50_000, "nested more than 170 deep"),
        (one_op('"tc.nothing"(%x) : (tensor<4xf32>) -> tensor<4xf32>'), ":2:.*tc.nothing"),
        (one_op('"tc.exp"(%x) : (tensor<4xf32>) -> tensor<5xf32>'), ":2:8: error: tc.exp gives"),
        (one_op('"tc.exp"(%x) : (f32) -> f32', "f32"), "takes ranked tensors"),
        (one_op('"tc.flip"(%x) {axes = "all"} : (tensor<4xf32>) -> tensor<4xf32>'), "axes"),
        (one_op("memref.alloc() : memref<4xf32>"), "memref.alloc is not supported"),
        (one_op("arith.constant 1 : i64", "tensor<4xcomplex<f32>>"), "complex<f32>> is not"),
        (one_op("arith.constant 1 : i64", "tensor<?xf32> {tc.dims = 3}"), "tc.dims lists"),
        (one_op("arith.constant 1 : i64", "index {tc.size}"), "only a kernel"),
        (
            "func.func @f(%n: index) { scf.for unsigned %i = %n to %n step %n {}\n return }",
            "an unsigned scf.for",
        ),
        (
            "func.func @f() -> tensor<4xf32> {\n"
            '%w = "tc.weight"() {name = "w", shape = [4], dtype = f32} : () -> tensor<4xf32>\n'
            "return %w : tensor<4xf32> }",
            "weight 'w' has no data",
        ),
    ],
    ids=range(14),
)
def test_bad_text_is_a_compile_error(compile_text, text, message):
    with pytest.raises(tc.CompileError, match=message):
        compile_text(text)
