// RUN: tc-opt %s --print-tensor-evolution | FileCheck %s

// A map of a state of a linear system is a state too, if its elements evolve alike.

!vec = tensor<4xi32>
!int = tensor<i32>
!matrix = tensor<4x4xi32>
!array = tensor<64xi32>

// CHECK-LABEL: @flip_moves_the_coefficients
// CHECK: carry1 = linear({{.*}}flip(arg0){{.*}} = flip(arg2)
func.func @flip_moves_the_coefficients(%x0: !vec, %y0: !vec, %a: !vec, %b: !vec, %w: !matrix, %n: index) -> !vec {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0, %y = %y0) -> (!vec, !vec) {
    %ax = "tc.mul"(%a, %x) : (!vec, !vec) -> !vec
    %x1 = "tc.add"(%ax, %b) : (!vec, !vec) -> !vec
    %m = "tc.flip"(%x) {axes = [0]} : (!vec) -> !vec
    %y1 = "tc.add"(%y, %m) : (!vec, !vec) -> !vec
    scf.yield %x1, %y1 : !vec, !vec
  }
  return %r#1 : !vec
}

// CHECK-LABEL: @matmul_commutes_with_one_coefficient
// CHECK: carry1 = linear({{.*}}power(M, k){{.*}}contract(arg4, arg0)
func.func @matmul_commutes_with_one_coefficient(%x0: !vec, %y0: !vec, %s: !int, %b: !vec, %w: !matrix, %n: index) -> !vec {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %a = "tc.broadcast"(%s) {shape = [4]} : (!int) -> !vec
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0, %y = %y0) -> (!vec, !vec) {
    %ax = "tc.mul"(%a, %x) : (!vec, !vec) -> !vec
    %x1 = "tc.add"(%ax, %b) : (!vec, !vec) -> !vec
    %m = "tc.contract"(%w, %x) {equation = "ik,k->i"} : (!matrix, !vec) -> !vec
    %y1 = "tc.add"(%y, %m) : (!vec, !vec) -> !vec
    scf.yield %x1, %y1 : !vec, !vec
  }
  return %r#1 : !vec
}

// CHECK-LABEL: @matmul_mixes_several_coefficients
// CHECK: carry1 = fold(arg1, +, contract(arg4, linear(
func.func @matmul_mixes_several_coefficients(%x0: !vec, %y0: !vec, %a: !vec, %b: !vec, %w: !matrix, %n: index) -> !vec {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0, %y = %y0) -> (!vec, !vec) {
    %ax = "tc.mul"(%a, %x) : (!vec, !vec) -> !vec
    %x1 = "tc.add"(%ax, %b) : (!vec, !vec) -> !vec
    %m = "tc.contract"(%w, %x) {equation = "ik,k->i"} : (!matrix, !vec) -> !vec
    %y1 = "tc.add"(%y, %m) : (!vec, !vec) -> !vec
    scf.yield %x1, %y1 : !vec, !vec
  }
  return %r#1 : !vec
}

// CHECK-LABEL: @square_is_a_state
// CHECK: carry1 = linear({{.*}}(arg0 * arg0)
func.func @square_is_a_state(%x0: !vec, %y0: !vec, %a: !vec, %b: !vec, %w: !matrix, %n: index) -> !vec {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0, %y = %y0) -> (!vec, !vec) {
    %ax = "tc.mul"(%a, %x) : (!vec, !vec) -> !vec
    %x1 = "tc.add"(%ax, %b) : (!vec, !vec) -> !vec
    %m = "tc.mul"(%x, %x) : (!vec, !vec) -> !vec
    %y1 = "tc.add"(%y, %m) : (!vec, !vec) -> !vec
    scf.yield %x1, %y1 : !vec, !vec
  }
  return %r#1 : !vec
}

// CHECK-LABEL: @maximum_is_not
// CHECK: carry1 = fold(arg1, +, max(linear(
func.func @maximum_is_not(%x0: !vec, %y0: !vec, %a: !vec, %b: !vec, %w: !matrix, %n: index) -> !vec {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0, %y = %y0) -> (!vec, !vec) {
    %ax = "tc.mul"(%a, %x) : (!vec, !vec) -> !vec
    %x1 = "tc.add"(%ax, %b) : (!vec, !vec) -> !vec
    %m = "tc.max"(%x, %a) : (!vec, !vec) -> !vec
    %y1 = "tc.add"(%y, %m) : (!vec, !vec) -> !vec
    scf.yield %x1, %y1 : !vec, !vec
  }
  return %r#1 : !vec
}

// CHECK-LABEL: @stencil_is_a_matrix
// CHECK-NEXT: carry0 = linear({{.*}}iterate(k
func.func @stencil_is_a_matrix(%x0: !vec, %n: index) -> !vec {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0) -> (!vec) {
    %m = "tc.flip"(%x) {axes = [0]} : (!vec) -> !vec
    %x1 = "tc.add"(%x, %m) : (!vec, !vec) -> !vec
    scf.yield %x1 : !vec
  }
  return %r : !vec
}

// CHECK-LABEL: @wide_stencil_is_not
// CHECK-NEXT: carry0 = unknown: a linear map mixes 300 elements
func.func @wide_stencil_is_not(%x0: tensor<300xi32>, %n: index) -> tensor<300xi32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0) -> (tensor<300xi32>) {
    %m = "tc.flip"(%x) {axes = [0]} : (tensor<300xi32>) -> tensor<300xi32>
    %x1 = "tc.add"(%x, %m) : (tensor<300xi32>, tensor<300xi32>) -> tensor<300xi32>
    scf.yield %x1 : tensor<300xi32>
  }
  return %r : tensor<300xi32>
}
