// RUN: tc-opt %s --target cuda:sm_80 --tc-narrow-products | FileCheck %s
// RUN: tc-opt %s --target cpu:x86-64-v3 --tc-narrow-products | FileCheck %s --check-prefix=CPU

// CPU-NOT: tc.widening

// CHECK-LABEL: @widened_halves_are_read_as_halves
// CHECK-NEXT: %[[W:.*]] = "tc.transpose"(%arg1)
// CHECK-NEXT: "tc.widening_contract"(%arg0, %[[W]]){{.*}} -> tensor<8x8xf32>
// CHECK-NEXT: return
!half = tensor<8x8xbf16>
!wide = tensor<8x8xf32>
func.func @widened_halves_are_read_as_halves(%x: !half, %w: !half) -> !wide {
  %0 = "tc.cast"(%x) {dtype = f32} : (!half) -> !wide
  %1 = "tc.cast"(%w) {dtype = f32} : (!half) -> !wide
  %2 = "tc.transpose"(%1) {order = [1, 0]} : (!wide) -> !wide
  %3 = "tc.contract"(%0, %2) {equation = "mk,kn->mn"} : (!wide, !wide) -> !wide
  return %3 : !wide
}

// CHECK-LABEL: @two_kinds_of_half_stay_wide
// CHECK: "tc.contract"
func.func @two_kinds_of_half_stay_wide(%x: !half, %w: tensor<8x8xf16>) -> !wide {
  %0 = "tc.cast"(%x) {dtype = f32} : (!half) -> !wide
  %1 = "tc.cast"(%w) {dtype = f32} : (tensor<8x8xf16>) -> !wide
  %2 = "tc.contract"(%0, %1) {equation = "mk,kn->mn"} : (!wide, !wide) -> !wide
  return %2 : !wide
}

// CHECK-LABEL: @a_fill_that_is_no_half_stays_wide
// CHECK: "tc.contract"
func.func @a_fill_that_is_no_half_stays_wide(%x: tensor<8x7xbf16>, %w: !half) -> !wide {
  %fill = "tc.constant"() {value = dense<0.1> : tensor<f32>} : () -> tensor<f32>
  %0 = "tc.cast"(%x) {dtype = f32} : (tensor<8x7xbf16>) -> tensor<8x7xf32>
  %1 = "tc.pad"(%0, %fill) {low = [0, 0], high = [0, 1]} : (tensor<8x7xf32>, tensor<f32>) -> !wide
  %2 = "tc.cast"(%w) {dtype = f32} : (!half) -> !wide
  %3 = "tc.contract"(%1, %2) {equation = "mk,kn->mn"} : (!wide, !wide) -> !wide
  return %3 : !wide
}
