// RUN: tc-opt %s --tensor-evolution --strict --tc-simplify | FileCheck %s

// `strict` keeps float loops, and only those.

!floats = tensor<4xf32>
!vec = tensor<4xi32>

// CHECK-LABEL: @floats_stay
// CHECK-NOT: scf.if
// CHECK: scf.for
func.func @floats_stay(%x0: !floats, %a: !floats, %n: index) -> !floats {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0) -> (!floats) {
    %x1 = "tc.add"(%x, %a) : (!floats, !floats) -> !floats
    scf.yield %x1 : !floats
  }
  return %r : !floats
}

// CHECK-LABEL: @integers_fold
// CHECK-NOT: scf.
// CHECK: return
func.func @integers_fold(%x0: !vec, %a: !vec, %n: index) -> !vec {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0) -> (!vec) {
    %x1 = "tc.add"(%x, %a) : (!vec, !vec) -> !vec
    scf.yield %x1 : !vec
  }
  return %r : !vec
}
