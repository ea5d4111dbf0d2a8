// RUN: tc-opt %s --split-input-file --tc-find-attention --tc-dce | FileCheck %s

!rows = tensor<4x8xf32>
!scores = tensor<4x4xf32>
!column = tensor<4x1xf32>

// CHECK-LABEL: @two_products_around_a_softmax
// CHECK-NEXT: "tc.plain_attention"(%arg0, %arg1, %arg2, %arg3) {scale = 1.250000e-01
// CHECK-NEXT: return
func.func @two_products_around_a_softmax(%q: !rows, %k: !rows, %v: !rows, %mask: !scores) -> !rows {
  %eight = "tc.constant"() {value = dense<8.0> : tensor<f32>} : () -> tensor<f32>
  %0 = "tc.broadcast"(%eight) {shape = [4, 4]} : (tensor<f32>) -> !scores
  %1 = "tc.contract"(%q, %k) {equation = "qe,ke->qk"} : (!rows, !rows) -> !scores
  %2 = "tc.div"(%1, %0) : (!scores, !scores) -> !scores
  %scores = "tc.add"(%2, %mask) : (!scores, !scores) -> !scores
  %3 = "tc.reduce"(%scores) {combiner = "max", axes = [1]} : (!scores) -> tensor<4xf32>
  %4 = "tc.reshape"(%3) {shape = [4, 1]} : (tensor<4xf32>) -> !column
  %5 = "tc.broadcast"(%4) {shape = [4, 4]} : (!column) -> !scores
  %6 = "tc.sub"(%scores, %5) : (!scores, !scores) -> !scores
  %7 = "tc.exp"(%6) : (!scores) -> !scores
  %8 = "tc.reduce"(%7) {combiner = "add", axes = [1]} : (!scores) -> tensor<4xf32>
  %9 = "tc.reshape"(%8) {shape = [4, 1]} : (tensor<4xf32>) -> !column
  %10 = "tc.broadcast"(%9) {shape = [4, 4]} : (!column) -> !scores
  %weights = "tc.div"(%7, %10) : (!scores, !scores) -> !scores
  %result = "tc.contract"(%weights, %v) {equation = "qk,kv->qv"} : (!scores, !rows) -> !rows
  return %result : !rows
}

// -----

!rows = tensor<4x8xf32>
!scores = tensor<4x4xf32>

// The sums of the rows are spread along the columns here, which is no softmax.
// CHECK-LABEL: @sums_without_their_axis
// CHECK-NOT: tc.plain_attention
func.func @sums_without_their_axis(%q: !rows, %k: !rows, %v: !rows) -> !rows {
  %scores = "tc.contract"(%q, %k) {equation = "qe,ke->qk"} : (!rows, !rows) -> !scores
  %0 = "tc.reduce"(%scores) {combiner = "max", axes = [1]} : (!scores) -> tensor<4xf32>
  %1 = "tc.broadcast"(%0) {shape = [4, 4]} : (tensor<4xf32>) -> !scores
  %2 = "tc.sub"(%scores, %1) : (!scores, !scores) -> !scores
  %3 = "tc.exp"(%2) : (!scores) -> !scores
  %4 = "tc.reduce"(%3) {combiner = "add", axes = [1]} : (!scores) -> tensor<4xf32>
  %5 = "tc.broadcast"(%4) {shape = [4, 4]} : (tensor<4xf32>) -> !scores
  %weights = "tc.div"(%3, %5) : (!scores, !scores) -> !scores
  %result = "tc.contract"(%weights, %v) {equation = "qk,kv->qv"} : (!scores, !rows) -> !rows
  return %result : !rows
}
