// RUN: tc-opt %s --tc-expand | FileCheck %s

// CHECK-LABEL: @a_tree_of_concats_fills_one_tensor
// CHECK-NEXT: "tc.empty"() {dtype = f32, shape = [6]}
// CHECK-NEXT: "tc.update"{{.*}}starts = [0]
// CHECK-NEXT: "tc.update"{{.*}}starts = [2]
// CHECK-NEXT: "tc.update"{{.*}}starts = [4]
// CHECK-NEXT: return
func.func @a_tree_of_concats_fills_one_tensor(%x: tensor<2xf32>) -> tensor<6xf32> {
  %0 = "tc.concat"(%x, %x) {axis = 0} : (tensor<2xf32>, tensor<2xf32>) -> tensor<4xf32>
  %1 = "tc.concat"(%x, %0) {axis = 0} : (tensor<2xf32>, tensor<4xf32>) -> tensor<6xf32>
  return %1 : tensor<6xf32>
}

// CHECK-LABEL: @pad_fills_and_updates
// CHECK-NEXT: "tc.broadcast"(%arg1) {shape = [6]}
// CHECK-NEXT: "tc.update"{{.*}}starts = [1]
func.func @pad_fills_and_updates(%x: tensor<2xf32>, %fill: tensor<f32>) -> tensor<6xf32> {
  %0 = "tc.pad"(%x, %fill) {low = [1], high = [3]} : (tensor<2xf32>, tensor<f32>) -> tensor<6xf32>
  return %0 : tensor<6xf32>
}
