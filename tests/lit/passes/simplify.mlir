// RUN: tc-opt %s --tc-simplify | FileCheck %s

// CHECK-LABEL: @views_cancel
// CHECK-NEXT: return %arg0
func.func @views_cancel(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %0 = "tc.transpose"(%x) {order = [1, 0]} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %1 = "tc.reshape"(%0) {shape = [6]} : (tensor<3x2xf32>) -> tensor<6xf32>
  %2 = "tc.reshape"(%1) {shape = [3, 2]} : (tensor<6xf32>) -> tensor<3x2xf32>
  %3 = "tc.transpose"(%2) {order = [1, 0]} : (tensor<3x2xf32>) -> tensor<2x3xf32>
  return %3 : tensor<2x3xf32>
}

// CHECK-LABEL: @work_precedes_a_broadcast
// CHECK-NEXT: "tc.exp"(%arg0)
// CHECK-NEXT: "tc.broadcast"
func.func @work_precedes_a_broadcast(%x: tensor<3xf32>) -> tensor<100x3xf32> {
  %0 = "tc.broadcast"(%x) {shape = [100, 3]} : (tensor<3xf32>) -> tensor<100x3xf32>
  %1 = "tc.exp"(%0) : (tensor<100x3xf32>) -> tensor<100x3xf32>
  return %1 : tensor<100x3xf32>
}

// CHECK-LABEL: @small_constants_fold
// CHECK-NEXT: dense<[0, 1, 4, 9]>
// CHECK-NEXT: return
func.func @small_constants_fold() -> tensor<4xi64> {
  %0 = "tc.iota"() {shape = [4]} : () -> tensor<4xi64>
  %1 = "tc.mul"(%0, %0) : (tensor<4xi64>, tensor<4xi64>) -> tensor<4xi64>
  return %1 : tensor<4xi64>
}

// CHECK-LABEL: @large_constants_stay_out_of_the_ir
// CHECK-NEXT: "tc.iota"
func.func @large_constants_stay_out_of_the_ir() -> tensor<4000xi64> {
  %0 = "tc.iota"() {shape = [4000]} : () -> tensor<4000xi64>
  return %0 : tensor<4000xi64>
}

// Adding 0.0 changes -0.0, and a product with 0.0 may be NaN.
// CHECK-LABEL: @float_zero_is_not_neutral
// CHECK: "tc.add"
// CHECK-NEXT: "tc.mul"
// CHECK-NEXT: return
func.func @float_zero_is_not_neutral(%x: tensor<f32>) -> tensor<f32> {
  %zero = "tc.constant"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
  %one = "tc.constant"() {value = dense<1.0> : tensor<f32>} : () -> tensor<f32>
  %0 = "tc.add"(%x, %zero) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  %1 = "tc.mul"(%0, %zero) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  %2 = "tc.mul"(%1, %one) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  return %2 : tensor<f32>
}

// CHECK-LABEL: @only_the_check_that_holds_goes
// CHECK-NOT: "holds"
// CHECK: "fails"
func.func @only_the_check_that_holds_goes() {
  %yes = "tc.constant"() {value = dense<true> : tensor<i1>} : () -> tensor<i1>
  %no = "tc.not"(%yes) : (tensor<i1>) -> tensor<i1>
  "tc.assert"(%yes) {message = "holds", shown = []} : (tensor<i1>) -> ()
  "tc.assert"(%no) {message = "fails", shown = []} : (tensor<i1>) -> ()
  return
}
