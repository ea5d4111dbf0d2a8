// RUN: tc-opt %s --split-input-file --tc-fuse | FileCheck %s

// Both layers, each with its epilogue, are one kernel.
// CHECK: func.func private @[[LAYER:contract_0]]
// CHECK-NEXT: "tc.contract"
// CHECK-NEXT: "tc.tanh"
// CHECK-LABEL: @equal_layers_share_a_kernel
// CHECK-NEXT: call @[[LAYER]]
// CHECK-NEXT: call @[[LAYER]]
// CHECK-NEXT: return
!t = tensor<8x8xf32>
func.func @equal_layers_share_a_kernel(%x: !t, %v: !t, %w: !t) -> !t {
  %0 = "tc.contract"(%x, %v) {equation = "mk,kn->mn"} : (!t, !t) -> !t
  %1 = "tc.tanh"(%0) : (!t) -> !t
  %2 = "tc.contract"(%1, %w) {equation = "mk,kn->mn"} : (!t, !t) -> !t
  %3 = "tc.tanh"(%2) : (!t) -> !t
  return %3 : !t
}

// -----

// CHECK-LABEL: @rows_are_normalized_in_one_kernel
// CHECK-NEXT: call @rows_0
// CHECK-NEXT: return
!t = tensor<8x50xf32>
func.func @rows_are_normalized_in_one_kernel(%x: !t) -> !t {
  %0 = "tc.exp"(%x) : (!t) -> !t
  %1 = "tc.reduce"(%0) {combiner = "add", axes = [1]} : (!t) -> tensor<8xf32>
  %2 = "tc.reshape"(%1) {shape = [8, 1]} : (tensor<8xf32>) -> tensor<8x1xf32>
  %3 = "tc.broadcast"(%2) {shape = [8, 50]} : (tensor<8x1xf32>) -> !t
  %4 = "tc.div"(%0, %3) : (!t, !t) -> !t
  return %4 : !t
}

// -----

// Fused, each column's sum would be computed again for every row.
// CHECK-LABEL: @column_sums_are_stored
// CHECK-NEXT: call @reduce_0
// CHECK-NEXT: call @map_1
!t = tensor<8x50xf32>
func.func @column_sums_are_stored(%x: !t) -> !t {
  %0 = "tc.reduce"(%x) {combiner = "add", axes = [0]} : (!t) -> tensor<50xf32>
  %1 = "tc.broadcast"(%0) {shape = [8, 50]} : (tensor<50xf32>) -> !t
  %2 = "tc.div"(%x, %1) : (!t, !t) -> !t
  return %2 : !t
}

// -----

// CHECK: func.func private @map_0(%arg0: tensor<?xf32>, %arg1: index {tc.size})
// CHECK-NEXT: "tc.reshape"(%arg0, %arg1)
// CHECK-LABEL: @sizes_are_arguments
// CHECK: %[[N:.*]] = tensor.dim
// CHECK-NEXT: call @map_0(%arg0, %[[N]])
func.func @sizes_are_arguments(%x: tensor<?xf32>) -> tensor<?xf32> {
  %0 = "tc.exp"(%x) : (tensor<?xf32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}

// -----

// The zero of a ReLU is also the padding's, which must not keep the ReLU out of the update.
// CHECK: "tc.max"
// CHECK-NEXT: "tc.update"
// CHECK-LABEL: @a_part_is_written_straight_into_its_padding
func.func @a_part_is_written_straight_into_its_padding(%x: tensor<4xf32>) -> tensor<6xf32> {
  %zero = "tc.constant"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
  %zeros = "tc.broadcast"(%zero) {shape = [4]} : (tensor<f32>) -> tensor<4xf32>
  %part = "tc.max"(%x, %zeros) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %fill = "tc.broadcast"(%zero) {shape = [6]} : (tensor<f32>) -> tensor<6xf32>
  %0 = "tc.update"(%fill, %part) {starts = [1], steps = [1]} : (tensor<6xf32>, tensor<4xf32>) -> tensor<6xf32>
  return %0 : tensor<6xf32>
}

// -----

// CHECK: "tc.cast"
// CHECK-NEXT: "tc.broadcast"
// CHECK-LABEL: @a_broadcast_half_is_widened_where_it_is_read
// CHECK-NEXT: call
// CHECK-NEXT: return
func.func @a_broadcast_half_is_widened_where_it_is_read(%x: tensor<8x4xf32>, %bias: tensor<4xf16>) -> tensor<8x4xf32> {
  %wide = "tc.cast"(%bias) {dtype = f32} : (tensor<4xf16>) -> tensor<4xf32>
  %rows = "tc.broadcast"(%wide) {shape = [8, 4]} : (tensor<4xf32>) -> tensor<8x4xf32>
  %0 = "tc.add"(%x, %rows) : (tensor<8x4xf32>, tensor<8x4xf32>) -> tensor<8x4xf32>
  return %0 : tensor<8x4xf32>
}
