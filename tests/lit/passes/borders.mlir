// RUN: tc-opt %s --tc-fill-borders | FileCheck %s
// RUN: tc-opt %s --tc-fill-borders --target cuda:sm_80 | FileCheck %s --check-prefix=GPU

// GPU-COUNT-2: "tc.pad"

// CHECK-LABEL: @a_large_pad_fills_only_its_borders
// CHECK-NEXT: "tc.empty"() {dtype = f32, shape = [300004]}
// CHECK-NEXT: "tc.broadcast"(%arg1) {shape = [1]}
// CHECK-NEXT: "tc.update"{{.*}}starts = [0]
// CHECK-NEXT: "tc.broadcast"(%arg1) {shape = [3]}
// CHECK-NEXT: "tc.update"{{.*}}starts = [300001]
// CHECK-NEXT: "tc.update"{{.*}}starts = [1]
func.func @a_large_pad_fills_only_its_borders(%x: tensor<300000xf32>, %fill: tensor<f32>) -> tensor<300004xf32> {
  %0 = "tc.pad"(%x, %fill) {low = [1], high = [3]} : (tensor<300000xf32>, tensor<f32>) -> tensor<300004xf32>
  return %0 : tensor<300004xf32>
}

// CHECK-LABEL: @a_small_pad_stays
// CHECK-NEXT: "tc.pad"
func.func @a_small_pad_stays(%x: tensor<300xf32>, %fill: tensor<f32>) -> tensor<304xf32> {
  %0 = "tc.pad"(%x, %fill) {low = [1], high = [3]} : (tensor<300xf32>, tensor<f32>) -> tensor<304xf32>
  return %0 : tensor<304xf32>
}
