// RUN: tc-opt %s --tc-import | FileCheck %s

// CHECK-NOT: @helper
func.func private @helper(%x: tensor<2x6xf32>) -> tensor<12xf32> {
  %y = tensor.collapse_shape %x [[0, 1]] : tensor<2x6xf32> into tensor<12xf32>
  return %y : tensor<12xf32>
}

// CHECK-LABEL: @calls_are_inlined
// CHECK-NEXT: "tc.reshape"(%arg0) {shape = [12]}
// CHECK-NEXT: "tc.slice"({{.*}}) {shape = [3], starts = [1], steps = [2]}
func.func @calls_are_inlined(%x: tensor<2x6xf32>) -> tensor<3xf32> {
  %y = call @helper(%x) : (tensor<2x6xf32>) -> tensor<12xf32>
  %z = tensor.extract_slice %y[1] [3] [2] : tensor<12xf32> to tensor<3xf32>
  return %z : tensor<3xf32>
}

// CHECK-LABEL: @named_linalg_becomes_generic
// CHECK: %[[ZEROS:.*]] = "tc.broadcast"
// CHECK: linalg.generic
// CHECK-SAME: outs(%[[ZEROS]] :
func.func @named_linalg_becomes_generic(%a: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<4x4xf32>
  %start = linalg.fill ins(%zero : f32) outs(%empty : tensor<4x4xf32>) -> tensor<4x4xf32>
  %c = linalg.matmul ins(%a, %a : tensor<4x4xf32>, tensor<4x4xf32>) outs(%start : tensor<4x4xf32>) -> tensor<4x4xf32>
  return %c : tensor<4x4xf32>
}
