// RUN: tc-opt %s --tc-split-depth | FileCheck %s

// CHECK-LABEL: @a_long_depth_is_split
// CHECK: "tc.contract"{{.*}} -> tensor<8x32x32xf32>
// CHECK-NEXT: "tc.reduce"
// CHECK-NEXT: "tc.contract"{{.*}}(tensor<3x32xf32>, tensor<3x32xf32>)
// CHECK-NEXT: "tc.add"
!long = tensor<80003x32xf32>
func.func @a_long_depth_is_split(%x: !long, %y: !long) -> tensor<32x32xf32> {
  %0 = "tc.contract"(%x, %y) {equation = "km,kn->mn"} : (!long, !long) -> tensor<32x32xf32>
  return %0 : tensor<32x32xf32>
}

// CHECK-LABEL: @a_short_one_is_not
// CHECK-NEXT: "tc.contract"(%arg0, %arg1)
!short = tensor<800x32xf32>
func.func @a_short_one_is_not(%x: !short, %y: !short) -> tensor<32x32xf32> {
  %0 = "tc.contract"(%x, %y) {equation = "km,kn->mn"} : (!short, !short) -> tensor<32x32xf32>
  return %0 : tensor<32x32xf32>
}
