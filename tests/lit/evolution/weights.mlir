// RUN: tc-opt %s --tensor-evolution --tc-simplify | FileCheck %s

// A loop that reads only weights is left to a recipe.

!row = tensor<300xf32>

// CHECK-LABEL: @short_loop_is_a_weight
// CHECK-NEXT: "tc.weight"() {dtype = f32, name = "w.{{[0-9a-f]+}}"
// CHECK-NEXT: return
func.func @short_loop_is_a_weight() -> !row {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %w = "tc.weight"() {name = "w", shape = [300], dtype = f32} : () -> !row
  %n = arith.constant 100 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%x = %w) -> (!row) {
    %x1 = "tc.tanh"(%x) : (!row) -> !row
    scf.yield %x1 : !row
  }
  return %r : !row
}

// CHECK-LABEL: @long_one_without_a_closed_form_stays
// CHECK: scf.for
func.func @long_one_without_a_closed_form_stays() -> !row {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %w = "tc.weight"() {name = "w", shape = [300], dtype = f32} : () -> !row
  %n = arith.constant 1000000 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%x = %w) -> (!row) {
    %x1 = "tc.tanh"(%x) : (!row) -> !row
    scf.yield %x1 : !row
  }
  return %r : !row
}
