// RUN: tc-opt %s --tensor-evolution --tc-simplify | FileCheck %s

// CHECK-LABEL: @a_small_matrix_is_stored_by_columns
// CHECK: "tc.transpose"(%arg1)
// CHECK: scf.for
func.func @a_small_matrix_is_stored_by_columns(%start: tensor<32xf32>, %w: tensor<32x32xf32>, %n: index) -> tensor<32xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %k = %c0 to %n step %c1 iter_args(%x = %start) -> tensor<32xf32> {
    %0 = "tc.contract"(%w, %x) {equation = "mk,k->m"} : (tensor<32x32xf32>, tensor<32xf32>) -> tensor<32xf32>
    %next = "tc.tanh"(%0) : (tensor<32xf32>) -> tensor<32xf32>
    scf.yield %next : tensor<32xf32>
  }
  return %r : tensor<32xf32>
}

// CHECK-LABEL: @a_large_one_is_not
// CHECK-NOT: tc.transpose
// CHECK: "tc.contract"(%arg1
func.func @a_large_one_is_not(%start: tensor<512xf32>, %w: tensor<512x512xf32>, %n: index) -> tensor<512xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %k = %c0 to %n step %c1 iter_args(%x = %start) -> tensor<512xf32> {
    %0 = "tc.contract"(%w, %x) {equation = "mk,k->m"} : (tensor<512x512xf32>, tensor<512xf32>) -> tensor<512xf32>
    %next = "tc.tanh"(%0) : (tensor<512xf32>) -> tensor<512xf32>
    scf.yield %next : tensor<512xf32>
  }
  return %r : tensor<512xf32>
}
