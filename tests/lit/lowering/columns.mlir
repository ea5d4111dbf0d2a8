// RUN: tc-opt %s --split-input-file --until=vector --target cpu:x86-64-v3 | FileCheck %s

// Tasks fold pieces of the rows, and a second launch joins them.
// CHECK: @k0.reduce_0.task1
// CHECK-LABEL: @tc_entry_0
func.func @column_sums(%x: tensor<?x?xf32>) -> tensor<?xf32> {
  %0 = "tc.reduce"(%x) {combiner = "add", axes = [0]} : (tensor<?x?xf32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}

// -----

// The pieces of a broadcast would take more memory than the operands do.
// CHECK-NOT: task1
// CHECK-LABEL: @tc_entry_0
!cube = tensor<4096x4096x4096xf32>
func.func @shortest_paths(%a: tensor<4096x4096x1xf32>, %b: tensor<4096x4096xf32>) -> tensor<4096x4096xf32> {
  %0 = "tc.broadcast"(%a) {shape = [4096, 4096, 4096]} : (tensor<4096x4096x1xf32>) -> !cube
  %1 = "tc.broadcast"(%b) {shape = [4096, 4096, 4096]} : (tensor<4096x4096xf32>) -> !cube
  %2 = "tc.add"(%0, %1) : (!cube, !cube) -> !cube
  %3 = "tc.reduce"(%2) {combiner = "min", axes = [1]} : (!cube) -> tensor<4096x4096xf32>
  return %3 : tensor<4096x4096xf32>
}
