// RUN: tc-opt %s --print-tensor-evolution | FileCheck %s

// Linear recurrences, solved by a power of their matrix.

!vec = tensor<4xi32>
!cell = tensor<1xi32>
!array = tensor<64xi32>
!int = tensor<i32>
!matrix = tensor<4x4xi32>

// CHECK-LABEL: @affine
// CHECK-NEXT: carry0 = linear((power(M, k)[0, 0] * arg0) + (power(M, k)[0, 1] * arg2)) where M[0, 0] = arg1, M[0, 1] = 1, M[1, 1] = 1
func.func @affine(%x0: !vec, %a: !vec, %b: !vec, %n: index) -> !vec {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0) -> (!vec) {
    %ax = "tc.mul"(%a, %x) : (!vec, !vec) -> !vec
    %x1 = "tc.add"(%ax, %b) : (!vec, !vec) -> !vec
    scf.yield %x1 : !vec
  }
  return %r : !vec
}

// CHECK-LABEL: @coefficient_from_data_is_not_invariant
// CHECK-NEXT: carry0 = unknown: tc.mul is not linear with invariant coefficients
func.func @coefficient_from_data_is_not_invariant(%x0: !cell, %data: !array, %b: !cell, %n: index) -> !cell {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0) -> (!cell) {
    %a = "tc.slice"(%data, %i) {starts = ["?"], shape = [1], steps = [1]} : (!array, index) -> !cell
    %ax = "tc.mul"(%a, %x) : (!cell, !cell) -> !cell
    %x1 = "tc.add"(%ax, %b) : (!cell, !cell) -> !cell
    scf.yield %x1 : !cell
  }
  return %r : !cell
}

// CHECK-LABEL: @fibonacci
// CHECK-NEXT: carry0 = linear((power(M, k)[0, 0] * arg0) + (power(M, k)[0, 1] * arg1)) where M[0, 1] = 1, M[1, 0] = 1, M[1, 1] = 1
func.func @fibonacci(%a0: !vec, %b0: !vec, %n: index) -> !vec {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%a = %a0, %b = %b0) -> (!vec, !vec) {
    %sum = "tc.add"(%a, %b) : (!vec, !vec) -> !vec
    scf.yield %b, %sum : !vec, !vec
  }
  return %r#1 : !vec
}

// CHECK-LABEL: @product_of_coupled_carries_is_not_linear
// CHECK-NEXT: carry0 = unknown: tc.mul is not linear
func.func @product_of_coupled_carries_is_not_linear(%a0: !vec, %b0: !vec, %n: index) -> !vec {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%a = %a0, %b = %b0) -> (!vec, !vec) {
    %product = "tc.mul"(%a, %b) : (!vec, !vec) -> !vec
    scf.yield %b, %product : !vec, !vec
  }
  return %r#1 : !vec
}

// CHECK-LABEL: @low_bits_are_masked_last
// CHECK-NEXT: carry0 = delay(arg0, and(arg1 * rec(arg0, *, arg1), 255))
func.func @low_bits_are_masked_last(%x0: !int, %a: !int, %n: index) -> !int {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %m = "tc.constant"() {value = dense<255> : tensor<i32>} : () -> !int
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0) -> (!int) {
    %ax = "tc.mul"(%a, %x) : (!int, !int) -> !int
    %x1 = "tc.and"(%ax, %m) : (!int, !int) -> !int
    scf.yield %x1 : !int
  }
  return %r : !int
}

// CHECK-LABEL: @other_masks_are_not
// CHECK-NEXT: carry0 = unknown: tc.and is not linear
func.func @other_masks_are_not(%x0: !int, %a: !int, %n: index) -> !int {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %m = "tc.constant"() {value = dense<254> : tensor<i32>} : () -> !int
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0) -> (!int) {
    %ax = "tc.mul"(%a, %x) : (!int, !int) -> !int
    %x1 = "tc.and"(%ax, %m) : (!int, !int) -> !int
    scf.yield %x1 : !int
  }
  return %r : !int
}

// CHECK-LABEL: @matrix
// CHECK-NEXT: carry0 = linear(reshape(iterate(k, transpose(arg1), reshape(arg2), reshape(arg0))))
func.func @matrix(%x0: !vec, %w: !matrix, %b: !vec, %n: index) -> !vec {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0) -> (!vec) {
    %p = "tc.contract"(%w, %x) {equation = "ik,k->i"} : (!matrix, !vec) -> !vec
    %x1 = "tc.add"(%p, %b) : (!vec, !vec) -> !vec
    scf.yield %x1 : !vec
  }
  return %r : !vec
}

// CHECK-LABEL: @rectified_matrix_is_not_linear
// CHECK-NEXT: carry0 = unknown: tc.max is not linear
func.func @rectified_matrix_is_not_linear(%x0: !vec, %w: !matrix, %b: !vec, %n: index) -> !vec {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0) -> (!vec) {
    %p = "tc.contract"(%w, %x) {equation = "ik,k->i"} : (!matrix, !vec) -> !vec
    %x1 = "tc.max"(%p, %b) : (!vec, !vec) -> !vec
    scf.yield %x1 : !vec
  }
  return %r : !vec
}
