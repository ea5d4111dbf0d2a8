// RUN: tc-opt %s --tc-hoist | FileCheck %s

!t = tensor<1xf32>

// The slice may be out of range, which is no fault if the loop never runs.
// CHECK-LABEL: @only_safe_ops_leave
// CHECK: "tc.exp"
// CHECK-NEXT: scf.for
// CHECK-NEXT: "tc.slice"
func.func @only_safe_ops_leave(%x: !t, %table: tensor<?xf32>, %n: index) -> !t {
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c1 to %n step %c1 iter_args(%sum = %x) -> !t {
    %0 = "tc.slice"(%table) {starts = [5], shape = [1], steps = [1]} : (tensor<?xf32>) -> !t
    %1 = "tc.exp"(%x) : (!t) -> !t
    %2 = "tc.mul"(%0, %1) : (!t, !t) -> !t
    %3 = "tc.add"(%sum, %2) : (!t, !t) -> !t
    scf.yield %3 : !t
  }
  return %r : !t
}
