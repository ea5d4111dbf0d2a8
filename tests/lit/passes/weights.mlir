// RUN: tc-opt %s --tc-fold-weights --tc-pack-weights --target cpu:x86-64-v3 | FileCheck %s

// CHECK: module @recipes
// CHECK: func.func private @[[ROOT:variance[.0-9a-f]+]]()
// CHECK: "tc.sqrt"
// CHECK: func.func private @[[PACKED:w[.0-9a-f]+]]() -> tensor<3x64x16xf32>
// CHECK: "tc.pad"

// CHECK-LABEL: @work_on_weights_becomes_a_recipe
// CHECK-NEXT: "tc.weight"() {dtype = f32, name = "[[ROOT]]"
// CHECK-NEXT: "tc.div"
func.func @work_on_weights_becomes_a_recipe(%x: tensor<64xf32>) -> tensor<64xf32> {
  %0 = "tc.weight"() {name = "variance", shape = [64], dtype = f32} : () -> tensor<64xf32>
  %1 = "tc.sqrt"(%0) : (tensor<64xf32>) -> tensor<64xf32>
  %2 = "tc.div"(%x, %1) : (tensor<64xf32>, tensor<64xf32>) -> tensor<64xf32>
  return %2 : tensor<64xf32>
}

// CHECK-LABEL: @a_result_above_the_cap_is_not_stored
// CHECK: "tc.contract"
func.func @a_result_above_the_cap_is_not_stored() -> tensor<2000x2000xi64> {
  %0 = "tc.iota"() {shape = [2000]} : () -> tensor<2000xi64>
  %1 = "tc.contract"(%0, %0) {equation = "i,j->ij"} : (tensor<2000xi64>, tensor<2000xi64>) -> tensor<2000x2000xi64>
  return %1 : tensor<2000x2000xi64>
}

// CHECK-LABEL: @weights_are_packed_in_panels
// CHECK-NEXT: "tc.weight"() {dtype = f32, name = "[[PACKED]]", shape = [3, 64, 16]
// CHECK: "tc.contract"
func.func @weights_are_packed_in_panels(%x: tensor<8x64xf32>) -> tensor<8x40xf32> {
  %0 = "tc.weight"() {name = "w", shape = [40, 64], dtype = f32} : () -> tensor<40x64xf32>
  %1 = "tc.contract"(%x, %0) {equation = "mk,nk->mn"} : (tensor<8x64xf32>, tensor<40x64xf32>) -> tensor<8x40xf32>
  return %1 : tensor<8x40xf32>
}
