// RUN: tc-opt %s --tc-sink-transposes | FileCheck %s

!wide = tensor<3x8xf32>
!tall = tensor<8x3xf32>

// CHECK-LABEL: @transposes_cancel_across_elementwise_ops
// CHECK-NOT: tc.transpose
// CHECK: "tc.mul"(%arg0
// CHECK-NEXT: return
func.func @transposes_cancel_across_elementwise_ops(%x: !wide, %scale: tensor<3xf32>) -> !wide {
  %0 = "tc.transpose"(%x) {order = [1, 0]} : (!wide) -> !tall
  %1 = "tc.broadcast"(%scale) {shape = [8, 3]} : (tensor<3xf32>) -> !tall
  %2 = "tc.mul"(%0, %1) : (!tall, !tall) -> !tall
  %3 = "tc.transpose"(%2) {order = [1, 0]} : (!tall) -> !wide
  return %3 : !wide
}

// CHECK-LABEL: @a_reduction_absorbs_one
// CHECK-NEXT: "tc.reduce"(%arg0) {axes = [1]
// CHECK-NEXT: return
func.func @a_reduction_absorbs_one(%x: !wide) -> tensor<3xf32> {
  %0 = "tc.transpose"(%x) {order = [1, 0]} : (!wide) -> !tall
  %1 = "tc.reduce"(%0) {combiner = "add", axes = [0]} : (!tall) -> tensor<3xf32>
  return %1 : tensor<3xf32>
}

// CHECK-LABEL: @one_that_is_not_shared_stays
// CHECK-NEXT: "tc.transpose"(%arg0)
// CHECK-NEXT: "tc.add"
func.func @one_that_is_not_shared_stays(%x: !wide, %y: !tall) -> !tall {
  %0 = "tc.transpose"(%x) {order = [1, 0]} : (!wide) -> !tall
  %1 = "tc.add"(%0, %y) : (!tall, !tall) -> !tall
  return %1 : !tall
}

// CHECK-LABEL: @one_before_a_convolution_shares_the_paddings_copy
// CHECK-NEXT: "tc.transpose"(%arg0)
// CHECK-NEXT: "tc.pad"{{.*}}low = [0, 1, 0]
func.func @one_before_a_convolution_shares_the_paddings_copy(%x: tensor<2x3x8xf32>, %w: tensor<2x3x1x4xf32>, %fill: tensor<f32>) -> tensor<2x8x1x4xf32> {
  %0 = "tc.pad"(%x, %fill) {low = [0, 0, 1], high = [0, 0, 0]} : (tensor<2x3x8xf32>, tensor<f32>) -> tensor<2x3x9xf32>
  %1 = "tc.transpose"(%0) {order = [0, 2, 1]} : (tensor<2x3x9xf32>) -> tensor<2x9x3xf32>
  %2 = "tc.reshape"(%1) {shape = [2, 9, 1, 3]} : (tensor<2x9x3xf32>) -> tensor<2x9x1x3xf32>
  %3 = "tc.conv"(%2, %w) {strides = [1], dilations = [1]} : (tensor<2x9x1x3xf32>, tensor<2x3x1x4xf32>) -> tensor<2x8x1x4xf32>
  return %3 : tensor<2x8x1x4xf32>
}

// CHECK-LABEL: @the_greatest_of_all_is_found_in_stored_order
// CHECK-NEXT: "tc.reduce"(%arg0) {axes = [0, 1], combiner = "max"}
// CHECK-NEXT: return
func.func @the_greatest_of_all_is_found_in_stored_order(%x: tensor<2x3xf32>) -> tensor<f32> {
  %0 = "tc.transpose"(%x) {order = [1, 0]} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %1 = "tc.reshape"(%0) {shape = [6]} : (tensor<3x2xf32>) -> tensor<6xf32>
  %2 = "tc.reduce"(%1) {combiner = "max", axes = [0]} : (tensor<6xf32>) -> tensor<f32>
  return %2 : tensor<f32>
}

// CHECK-LABEL: @a_resized_image_keeps_its_layout
// CHECK-NEXT: "tc.gather"(%arg0, %arg1) {axis = 0
// CHECK-NEXT: return
func.func @a_resized_image_keeps_its_layout(%x: tensor<4x5x8xf32>, %rows: tensor<9xi64>) -> tensor<9x5x8xf32> {
  %0 = "tc.transpose"(%x) {order = [2, 0, 1]} : (tensor<4x5x8xf32>) -> tensor<8x4x5xf32>
  %1 = "tc.gather"(%0, %rows) {axis = 1} : (tensor<8x4x5xf32>, tensor<9xi64>) -> tensor<8x9x5xf32>
  %2 = "tc.transpose"(%1) {order = [1, 2, 0]} : (tensor<8x9x5xf32>) -> tensor<9x5x8xf32>
  return %2 : tensor<9x5x8xf32>
}
