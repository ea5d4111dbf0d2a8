// RUN: tc-opt %s --split-input-file --tc-fuse --tc-lower-to-linalg | FileCheck %s

// CHECK-LABEL: func.func private @contract_0
// CHECK: iterator_types = ["parallel", "parallel", "reduction"]
// CHECK: arith.extf
// CHECK: arith.mulf {{.*}} : f32
// CHECK: arith.addf {{.*}} : f32
// CHECK: arith.truncf {{.*}} : f32 to f16
// CHECK-NOT: "tc.
!t = tensor<8x8xf16>
func.func @halves_accumulate_in_float32(%x: !t, %y: !t) -> !t {
  %0 = "tc.contract"(%x, %y) {equation = "mk,kn->mn"} : (!t, !t) -> !t
  return %0 : !t
}

// -----

// CHECK: affine_map<(d0, d1) -> (d0 * 2 + d1)>
// CHECK-LABEL: func.func private @reduce_window_0
// CHECK: arith.maxui
func.func @unsigned_pooling(%x: tensor<9xui8>) -> tensor<4xui8> {
  %0 = "tc.reduce_window"(%x) {combiner = "max", window = [3], strides = [2], dilations = [1]} : (tensor<9xui8>) -> tensor<4xui8>
  return %0 : tensor<4xui8>
}
