// RUN: tc-opt %s --print-tensor-evolution | FileCheck %s

// Additive and multiplicative chains.

!vec = tensor<4xi32>
!long = tensor<i64>
!floats = tensor<4xf32>

// CHECK-LABEL: @invariant_step_is_linear
// CHECK-NEXT: carry0 = rec(arg0, +, arg1)
// CHECK-NEXT: trips = max(0, arg2)
func.func @invariant_step_is_linear(%start: !vec, %step: !vec, %n: index) -> !vec {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %start) -> (!vec) {
    %next = "tc.add"(%sum, %step) : (!vec, !vec) -> !vec
    scf.yield %next : !vec
  }
  return %r : !vec
}

// CHECK-LABEL: @chain_as_step_raises_the_order
// CHECK-NEXT: carry0 = rec(arg0, +, arg1)
// CHECK-NEXT: carry1 = rec(arg2, +, arg0, +, arg1)
func.func @chain_as_step_raises_the_order(%x0: !vec, %a: !vec, %y0: !vec, %n: index) -> !vec {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0, %y = %y0) -> (!vec, !vec) {
    %x1 = "tc.add"(%x, %a) : (!vec, !vec) -> !vec
    %y1 = "tc.add"(%y, %x) : (!vec, !vec) -> !vec
    scf.yield %x1, %y1 : !vec, !vec
  }
  return %r#1 : !vec
}

// CHECK-LABEL: @own_square_is_no_step
// CHECK-NEXT: carry0 = unknown: tc.mul is not linear
func.func @own_square_is_no_step(%x0: !vec, %n: index) -> !vec {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0) -> (!vec) {
    %square = "tc.mul"(%x, %x) : (!vec, !vec) -> !vec
    %x1 = "tc.add"(%x, %square) : (!vec, !vec) -> !vec
    scf.yield %x1 : !vec
  }
  return %r : !vec
}

// CHECK-LABEL: @counter_with_start_and_step
// CHECK-NEXT: carry0 = rec(arg0, +, 5, +, 3)
func.func @counter_with_start_and_step(%s0: !long, %n: index) -> !long {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %c5 = arith.constant 5 : index
  %r = scf.for %i = %c5 to %n step %c3 iter_args(%s = %s0) -> (!long) {
    %k = "tc.from_index"(%i) {value = ["?"]} : (index) -> !long
    %s1 = "tc.add"(%s, %k) : (!long, !long) -> !long
    scf.yield %s1 : !long
  }
  return %r : !long
}

// CHECK-LABEL: @product_of_chains
// CHECK: carry1 = rec(arg2, +, arg0 * arg0, +, ((arg0 * arg1) + (arg1 * arg0)) + (arg1 * arg1), +, 2 * (arg1 * arg1))
func.func @product_of_chains(%x0: !vec, %a: !vec, %y0: !vec, %n: index) -> !vec {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0, %y = %y0) -> (!vec, !vec) {
    %x1 = "tc.add"(%x, %a) : (!vec, !vec) -> !vec
    %square = "tc.mul"(%x, %x) : (!vec, !vec) -> !vec
    %y1 = "tc.add"(%y, %square) : (!vec, !vec) -> !vec
    scf.yield %x1, %y1 : !vec, !vec
  }
  return %r#1 : !vec
}

// CHECK-LABEL: @maximum_of_a_chain_is_no_chain
// CHECK: carry1 = fold(arg2, +, max(rec(arg0, +, arg1), arg1))
func.func @maximum_of_a_chain_is_no_chain(%x0: !vec, %a: !vec, %y0: !vec, %n: index) -> !vec {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0, %y = %y0) -> (!vec, !vec) {
    %x1 = "tc.add"(%x, %a) : (!vec, !vec) -> !vec
    %top = "tc.max"(%x, %a) : (!vec, !vec) -> !vec
    %y1 = "tc.add"(%y, %top) : (!vec, !vec) -> !vec
    scf.yield %x1, %y1 : !vec, !vec
  }
  return %r#1 : !vec
}

// CHECK-LABEL: @invariant_factor_is_geometric
// CHECK-NEXT: carry0 = rec(arg0, *, arg1)
// CHECK-NEXT: carry1 = rec(arg2, *, arg0, *, arg1)
func.func @invariant_factor_is_geometric(%x0: !vec, %a: !vec, %y0: !vec, %n: index) -> !vec {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0, %y = %y0) -> (!vec, !vec) {
    %x1 = "tc.mul"(%x, %a) : (!vec, !vec) -> !vec
    %y1 = "tc.mul"(%y, %x) : (!vec, !vec) -> !vec
    scf.yield %x1, %y1 : !vec, !vec
  }
  return %r#1 : !vec
}

// CHECK-LABEL: @integer_division_is_not_geometric
// CHECK-NEXT: carry0 = unknown: tc.div is not linear
func.func @integer_division_is_not_geometric(%x0: !vec, %a: !vec, %n: index) -> !vec {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0) -> (!vec) {
    %x1 = "tc.div"(%x, %a) : (!vec, !vec) -> !vec
    scf.yield %x1 : !vec
  }
  return %r : !vec
}

// CHECK-LABEL: @exp_turns_sums_into_products
// CHECK: carry1 = rec(arg2, *, exp(arg0), *, exp(arg1))
func.func @exp_turns_sums_into_products(%x0: !floats, %a: !floats, %y0: !floats, %n: index) -> !floats {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0, %y = %y0) -> (!floats, !floats) {
    %x1 = "tc.add"(%x, %a) : (!floats, !floats) -> !floats
    %e = "tc.exp"(%x) : (!floats) -> !floats
    %y1 = "tc.mul"(%y, %e) : (!floats, !floats) -> !floats
    scf.yield %x1, %y1 : !floats, !floats
  }
  return %r#1 : !floats
}

// CHECK-LABEL: @log_turns_products_into_sums
// CHECK: carry1 = rec(arg2, +, log(arg0), +, log(arg1))
func.func @log_turns_products_into_sums(%x0: !floats, %a: !floats, %y0: !floats, %n: index) -> !floats {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0, %y = %y0) -> (!floats, !floats) {
    %x1 = "tc.mul"(%x, %a) : (!floats, !floats) -> !floats
    %l = "tc.log"(%x) : (!floats) -> !floats
    %y1 = "tc.add"(%y, %l) : (!floats, !floats) -> !floats
    scf.yield %x1, %y1 : !floats, !floats
  }
  return %r#1 : !floats
}

// CHECK-LABEL: @log_of_a_sum_is_no_chain
// CHECK: carry1 = fold(arg2, +, log(rec(arg0, +, arg1)))
func.func @log_of_a_sum_is_no_chain(%x0: !floats, %a: !floats, %y0: !floats, %n: index) -> !floats {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0, %y = %y0) -> (!floats, !floats) {
    %x1 = "tc.add"(%x, %a) : (!floats, !floats) -> !floats
    %l = "tc.log"(%x) : (!floats) -> !floats
    %y1 = "tc.add"(%y, %l) : (!floats, !floats) -> !floats
    scf.yield %x1, %y1 : !floats, !floats
  }
  return %r#1 : !floats
}

// CHECK-LABEL: @last_value_is_a_delay
// CHECK: carry1 = delay(arg2, tanh(rec(arg0, +, arg1)))
func.func @last_value_is_a_delay(%x0: !floats, %a: !floats, %y0: !floats, %n: index) -> !floats {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0, %y = %y0) -> (!floats, !floats) {
    %x1 = "tc.add"(%x, %a) : (!floats, !floats) -> !floats
    %y1 = "tc.tanh"(%x) : (!floats) -> !floats
    scf.yield %x1, %y1 : !floats, !floats
  }
  return %r#1 : !floats
}

// CHECK-LABEL: @floor_of_a_float_chain_stays
// CHECK: carry1 = unknown: tc.floor could turn a rounding difference into a step
func.func @floor_of_a_float_chain_stays(%x0: !floats, %a: !floats, %y0: !floats, %n: index) -> !floats {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0, %y = %y0) -> (!floats, !floats) {
    %x1 = "tc.add"(%x, %a) : (!floats, !floats) -> !floats
    %y1 = "tc.floor"(%x) : (!floats) -> !floats
    scf.yield %x1, %y1 : !floats, !floats
  }
  return %r#1 : !floats
}
