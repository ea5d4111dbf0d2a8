// RUN: tc-opt %s --tensor-evolution --tc-simplify | FileCheck %s

// What is left of a loop: nothing, a guard, or the part that does not fold.

!vec = tensor<4xi32>
!floats = tensor<4xf32>
!long = tensor<i64>
!array = tensor<64xi32>
!weights = tensor<64x64xi32>
!int = tensor<i32>
!bool = tensor<i1>

// CHECK-LABEL: @integer_chain_needs_no_guard
// CHECK-NOT: scf.
// CHECK: return
func.func @integer_chain_needs_no_guard(%x0: !vec, %a: !vec, %n: index) -> !vec {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0) -> (!vec) {
    %x1 = "tc.add"(%x, %a) : (!vec, !vec) -> !vec
    scf.yield %x1 : !vec
  }
  return %r : !vec
}

// CHECK-LABEL: @float_chain_keeps_a_plain_loop
// CHECK: scf.if
// CHECK: tensor<4xf64>
// CHECK: scf.for
// CHECK: tc.plain
func.func @float_chain_keeps_a_plain_loop(%x0: !floats, %a: !floats, %n: index) -> !floats {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0) -> (!floats) {
    %x1 = "tc.add"(%x, %a) : (!floats, !floats) -> !floats
    scf.yield %x1 : !floats
  }
  return %r : !floats
}

// CHECK-LABEL: @triangular_nest
// CHECK-NOT: scf.
// CHECK: return
func.func @triangular_nest(%x0: !vec, %a: !vec, %n: index) -> !vec {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0) -> (!vec) {
    %x1 = scf.for %j = %c0 to %i step %c1 iter_args(%inner = %x) -> !vec {
      %next = "tc.add"(%inner, %a) : (!vec, !vec) -> !vec
      scf.yield %next : !vec
    }
    scf.yield %x1 : !vec
  }
  return %r : !vec
}

// CHECK-LABEL: @nest_with_a_nonlinear_inner_loop
// CHECK: scf.for
// CHECK-NEXT: scf.for
func.func @nest_with_a_nonlinear_inner_loop(%x0: !vec, %a: !vec, %n: index) -> !vec {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0) -> (!vec) {
    %x1 = scf.for %j = %c0 to %i step %c1 iter_args(%inner = %x) -> !vec {
      %next = "tc.xor"(%inner, %a) : (!vec, !vec) -> !vec
      scf.yield %next : !vec
    }
    scf.yield %x1 : !vec
  }
  return %r : !vec
}

// CHECK-LABEL: @position_leaves_a_loop_that_stays
// CHECK: scf.for {{.*}} -> (tensor<i64>) {
func.func @position_leaves_a_loop_that_stays(%p0: !long, %step: !long, %h0: !long, %n: index) -> !long {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%p = %p0, %h = %h0) -> (!long, !long) {
    %p1 = "tc.add"(%p, %step) : (!long, !long) -> !long
    %h1 = "tc.xor"(%h, %p) : (!long, !long) -> !long
    scf.yield %p1, %h1 : !long, !long
  }
  return %r#1 : !long
}

// CHECK-LABEL: @moving_step_is_no_position
// CHECK: scf.for {{.*}} -> (tensor<i64>, tensor<i64>) {
func.func @moving_step_is_no_position(%p0: !long, %h0: !long, %n: index) -> !long {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%p = %p0, %h = %h0) -> (!long, !long) {
    %p1 = "tc.add"(%p, %h) : (!long, !long) -> !long
    %h1 = "tc.xor"(%h, %p) : (!long, !long) -> !long
    scf.yield %p1, %h1 : !long, !long
  }
  return %r#1 : !long
}

// CHECK-LABEL: @product_with_a_chain_is_made_once
// CHECK: tc.plain
// CHECK-COUNT-2: "tc.contract"
// CHECK: scf.for
// CHECK-NOT: tc.contract
// CHECK: return
func.func @product_with_a_chain_is_made_once(%x0: !array, %a: !array, %h0: !array, %w: !weights, %n: index) -> !array {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0, %h = %h0) -> (!array, !array) {
    %x1 = "tc.add"(%x, %a) : (!array, !array) -> !array
    %p = "tc.contract"(%w, %x) {equation = "ik,k->i"} : (!weights, !array) -> !array
    %h1 = "tc.xor"(%h, %p) : (!array, !array) -> !array
    scf.yield %x1, %h1 : !array, !array
  }
  return %r#1 : !array
}

// CHECK-LABEL: @product_with_the_state_is_not
// CHECK-NOT: scf.if
// CHECK: scf.for
// CHECK-NEXT: "tc.contract"
func.func @product_with_the_state_is_not(%h0: !array, %w: !weights, %n: index) -> !array {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%h = %h0) -> (!array) {
    %p = "tc.contract"(%w, %h) {equation = "ik,k->i"} : (!weights, !array) -> !array
    %h1 = "tc.xor"(%h, %p) : (!array, !array) -> !array
    scf.yield %h1 : !array
  }
  return %r : !array
}

// CHECK-LABEL: @check_on_the_counter_moves_to_its_ends
// CHECK: scf.if
// CHECK: "tc.assert"
// CHECK: tc.plain
// CHECK-NOT: tc.assert
// CHECK: return
func.func @check_on_the_counter_moves_to_its_ends(%x0: !vec, %a: !vec, %n: index) -> !vec {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0) -> (!vec) {
    %room = arith.subi %c64, %i : index
    %fits = arith.cmpi sge, %room, %c0 : index
    "tc.assert"(%fits) {message = "too far", shown = []} : (i1) -> ()
    %x1 = "tc.add"(%x, %a) : (!vec, !vec) -> !vec
    scf.yield %x1 : !vec
  }
  return %r : !vec
}

// CHECK-LABEL: @check_on_an_unknown_keeps_the_loop
// CHECK-NOT: scf.if
// CHECK: scf.for {{.*}} -> (tensor<i32>) {
// CHECK: "tc.assert"
func.func @check_on_an_unknown_keeps_the_loop(%x0: !int, %a: !int, %h0: !int, %n: index) -> !int {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%h = %h0, %x = %x0) -> (!int, !int) {
    %h1 = "tc.xor"(%h, %a) : (!int, !int) -> !int
    %fits = "tc.ne"(%h1, %x0) : (!int, !int) -> !bool
    "tc.assert"(%fits) {message = "equal", shown = []} : (!bool) -> ()
    %x1 = "tc.add"(%x, %a) : (!int, !int) -> !int
    scf.yield %h1, %x1 : !int, !int
  }
  return %r#1 : !int
}
