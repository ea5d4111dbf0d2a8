// RUN: tc-opt %s --tensor-evolution --tc-simplify | FileCheck %s

// A loop that reads only constants is a constant.

!int = tensor<i32>

// CHECK-LABEL: @constant_start
// CHECK-NEXT: "tc.constant"() {value = dense<59049>
// CHECK-NEXT: return
func.func @constant_start() -> !int {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c9 = arith.constant 9 : index
  %three = "tc.constant"() {value = dense<3> : !int} : () -> !int
  %r = scf.for %i = %c0 to %c9 step %c1 iter_args(%x = %three) -> !int {
    %next = "tc.mul"(%x, %three) : (!int, !int) -> !int
    scf.yield %next : !int
  }
  return %r : !int
}

// Squaring would be no faster than two trips.
// CHECK-LABEL: @short_loop_over_an_argument
// CHECK: scf.for {{.*}} to %c2
func.func @short_loop_over_an_argument(%a: !int) -> !int {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %r = scf.for %i = %c0 to %c2 step %c1 iter_args(%x = %a) -> !int {
    %next = "tc.mul"(%x, %a) : (!int, !int) -> !int
    scf.yield %next : !int
  }
  return %r : !int
}
