// RUN: tc-opt %s --tc-winograd --tc-winograd | FileCheck %s
// RUN: tc-opt %s --tc-winograd --strict | FileCheck %s --check-prefix=DIRECT
// RUN: tc-opt %s --tc-winograd --target cuda:sm_80 | FileCheck %s --check-prefix=DIRECT

// DIRECT-NOT: scf.if

!image = tensor<1x18x18x1x64xf32>
!filters = tensor<3x3x64x1x64xf32>

// CHECK-LABEL: @six_products_give_four_rows
// CHECK: scf.if
// CHECK: "tc.conv"{{.*}}(tensor<1x4x18x6x64xf32>, tensor<1x3x64x6x64xf32>)
// CHECK: else
// CHECK-NEXT: "tc.conv"(%arg0
// CHECK-NOT: scf.if
func.func @six_products_give_four_rows(%x: !image) -> tensor<1x16x16x1x64xf32> {
  %w = "tc.weight"() {name = "w", shape = [3, 3, 64, 1, 64], dtype = f32} : () -> !filters
  %y = "tc.conv"(%x, %w) {strides = [1, 1], dilations = [1, 1]} : (!image, !filters) -> tensor<1x16x16x1x64xf32>
  return %y : tensor<1x16x16x1x64xf32>
}

// CHECK-LABEL: @a_stride_stays
// CHECK-NOT: scf.if
func.func @a_stride_stays(%x: !image) -> tensor<1x8x16x1x64xf32> {
  %w = "tc.weight"() {name = "w", shape = [3, 3, 64, 1, 64], dtype = f32} : () -> !filters
  %y = "tc.conv"(%x, %w) {strides = [2, 1], dilations = [1, 1]} : (!image, !filters) -> tensor<1x8x16x1x64xf32>
  return %y : tensor<1x8x16x1x64xf32>
}

// CHECK-LABEL: @filters_that_are_inputs_stay
// CHECK-NOT: scf.if
func.func @filters_that_are_inputs_stay(%x: !image, %w: !filters) -> tensor<1x16x16x1x64xf32> {
  %y = "tc.conv"(%x, %w) {strides = [1, 1], dilations = [1, 1]} : (!image, !filters) -> tensor<1x16x16x1x64xf32>
  return %y : tensor<1x16x16x1x64xf32>
}
