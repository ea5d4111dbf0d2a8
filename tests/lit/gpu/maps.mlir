// RUN: tc-opt %s --split-input-file --until=gpu --target cuda:sm_80 | FileCheck %s

// Rows of a dynamic length are aligned only for some lengths, so the host chooses between two.
// CHECK-LABEL: gpu.module
// CHECK: gpu.func
// CHECK: llvm.store {{.*}} {alignment = 16 : i64} : vector<4xf32>
// CHECK: gpu.func
// CHECK: llvm.store {{.*}} {alignment = 4 : i64} : vector<4xf32>
// CHECK: func.func @tc_entry_0
func.func @rows(%x: tensor<8x?xf32>, %row: tensor<?xf32>) -> tensor<8x?xf32> {
  %r = linalg.generic {
      indexing_maps = [affine_map<(i, j) -> (j)>, affine_map<(i, j) -> (i, j)>],
      iterator_types = ["parallel", "parallel"]} ins(%row : tensor<?xf32>) outs(%x : tensor<8x?xf32>) {
  ^bb0(%a: f32, %b: f32):
    %sum = arith.addf %a, %b : f32
    linalg.yield %sum : f32
  } -> tensor<8x?xf32>
  return %r : tensor<8x?xf32>
}

// -----

// One flat run is aligned for any length.
// CHECK-LABEL: gpu.module
// CHECK: gpu.func
// CHECK: llvm.store {{.*}} {alignment = 16 : i64} : vector<8xi16>
// CHECK-NOT: gpu.func
// CHECK: func.func @tc_entry_0
func.func @flat(%x: tensor<?x?xf16>) -> tensor<?x?xf16> {
  %r = "tc.neg"(%x) : (tensor<?x?xf16>) -> tensor<?x?xf16>
  return %r : tensor<?x?xf16>
}

// -----

// Arithmetic on single numbers stays on the host.
// CHECK-LABEL: gpu.module
// CHECK-NOT: gpu.func
// CHECK: arith.negf
func.func @scalar(%x: tensor<f32>) -> tensor<f32> {
  %r = "tc.neg"(%x) : (tensor<f32>) -> tensor<f32>
  return %r : tensor<f32>
}
