// RUN: tc-opt %s --tensor-evolution --tc-simplify | FileCheck %s

// That a geometric divisor is never zero follows from its logarithm.

!f64 = tensor<f64>

// CHECK-LABEL: @test_for_zero_leaves_the_loop
// CHECK: "tc.log"
// CHECK: tc.plain
func.func @test_for_zero_leaves_the_loop(%s0: !f64, %d0: !f64, %a: !f64, %n: index) -> !f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = "tc.constant"() {value = dense<0.0> : !f64} : () -> !f64
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%s = %s0, %d = %d0) -> (!f64, !f64) {
    %holds = "tc.ne"(%d, %zero) : (!f64, !f64) -> tensor<i1>
    "tc.assert"(%holds) {message = "bad divisor", shown = []} : (tensor<i1>) -> ()
    %q = "tc.div"(%a, %d) : (!f64, !f64) -> !f64
    %s1 = "tc.add"(%s, %q) : (!f64, !f64) -> !f64
    %d1 = "tc.mul"(%d, %a) : (!f64, !f64) -> !f64
    scf.yield %s1, %d1 : !f64, !f64
  }
  return %r#0 : !f64
}

// CHECK-LABEL: @test_for_another_value_does_not
// CHECK-NOT: tc.log
// CHECK: scf.for
// CHECK: tc.assert
func.func @test_for_another_value_does_not(%s0: !f64, %d0: !f64, %a: !f64, %n: index) -> !f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%s = %s0, %d = %d0) -> (!f64, !f64) {
    %holds = "tc.ne"(%d, %a) : (!f64, !f64) -> tensor<i1>
    "tc.assert"(%holds) {message = "bad divisor", shown = []} : (tensor<i1>) -> ()
    %q = "tc.div"(%a, %d) : (!f64, !f64) -> !f64
    %s1 = "tc.add"(%s, %q) : (!f64, !f64) -> !f64
    %d1 = "tc.mul"(%d, %a) : (!f64, !f64) -> !f64
    scf.yield %s1, %d1 : !f64, !f64
  }
  return %r#0 : !f64
}
