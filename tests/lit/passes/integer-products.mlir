// RUN: tc-opt %s --target cpu:x86-64-v3 --tc-integer-products | FileCheck %s
// RUN: tc-opt %s --target cpu:aarch64 --strict --tc-integer-products | FileCheck %s --check-prefix=PLAIN
// RUN: tc-opt %s --target cpu:x86-64-v3 --tc-integer-products --tc-fold-weights --tc-pack-weights | FileCheck %s --check-prefix=PACKED

!left = tensor<4x33xi32>
!right = tensor<33x16xi32>
!sums = tensor<4x16xi32>

// CHECK-LABEL: @a_zero_point_becomes_column_sums
// CHECK: %[[PRODUCT:.*]] = "tc.widening_contract"(%arg0, %{{.*}}) {{.*}} -> tensor<4x16xi32>
// CHECK: "tc.reduce"{{.*}}axes = [0], combiner = "add"
// CHECK: "tc.sub"(%[[PRODUCT]],
// PACKED-LABEL: @a_zero_point_becomes_column_sums
// PACKED: "tc.weight"() {dtype = i8, {{.*}}shape = [1, 17, 32], tc.packed}
// PACKED-NOT: "tc.reduce"
// PACKED: return
func.func @a_zero_point_becomes_column_sums(%x: tensor<4x33xui8>, %zero: tensor<ui8>) -> !sums {
  %w = "tc.weight"() {name = "w", shape = [33, 16], dtype = i8} : () -> tensor<33x16xi8>
  %0 = "tc.cast"(%x) {dtype = i32} : (tensor<4x33xui8>) -> !left
  %1 = "tc.cast"(%zero) {dtype = i32} : (tensor<ui8>) -> tensor<i32>
  %2 = "tc.broadcast"(%1) {shape = [4, 33]} : (tensor<i32>) -> !left
  %3 = "tc.sub"(%0, %2) : (!left, !left) -> !left
  %4 = "tc.cast"(%w) {dtype = i32} : (tensor<33x16xi8>) -> !right
  %5 = "tc.contract"(%3, %4) {equation = "mk,kn->mn"} : (!left, !right) -> !sums
  return %5 : !sums
}

// CHECK-LABEL: @a_zero_point_along_the_depth_stays_wide
// CHECK: "tc.contract"
func.func @a_zero_point_along_the_depth_stays_wide(%x: tensor<4x33xui8>, %zero: tensor<33xui8>, %w: tensor<33x16xi8>) -> !sums {
  %0 = "tc.cast"(%x) {dtype = i32} : (tensor<4x33xui8>) -> !left
  %1 = "tc.cast"(%zero) {dtype = i32} : (tensor<33xui8>) -> tensor<33xi32>
  %2 = "tc.broadcast"(%1) {shape = [4, 33]} : (tensor<33xi32>) -> !left
  %3 = "tc.sub"(%0, %2) : (!left, !left) -> !left
  %4 = "tc.cast"(%w) {dtype = i32} : (tensor<33x16xi8>) -> !right
  %5 = "tc.contract"(%3, %4) {equation = "mk,kn->mn"} : (!left, !right) -> !sums
  return %5 : !sums
}

// CHECK-LABEL: @clipped_weights_come_in_groups_of_four
// CHECK: "tc.clipped_contract"
// PLAIN-LABEL: @clipped_weights_come_in_groups_of_four
// PLAIN: "tc.widening_contract"
// PACKED-LABEL: @clipped_weights_come_in_groups_of_four
// PACKED: "tc.weight"() {dtype = i8, {{.*}}shape = [1, 9, 64], tc.packed}
!bytes = tensor<33x16xi8>
func.func @clipped_weights_come_in_groups_of_four(%x: tensor<4x33xui8>) -> !sums {
  %w = "tc.weight"() {name = "w", shape = [33, 16], dtype = i8} : () -> !bytes
  %low = "tc.constant"() {value = dense<-64> : tensor<i8>} : () -> tensor<i8>
  %high = "tc.constant"() {value = dense<63> : tensor<i8>} : () -> tensor<i8>
  %lows = "tc.broadcast"(%low) {shape = [33, 16]} : (tensor<i8>) -> !bytes
  %highs = "tc.broadcast"(%high) {shape = [33, 16]} : (tensor<i8>) -> !bytes
  %0 = "tc.max"(%w, %lows) : (!bytes, !bytes) -> !bytes
  %1 = "tc.min"(%0, %highs) : (!bytes, !bytes) -> !bytes
  %2 = "tc.cast"(%x) {dtype = i32} : (tensor<4x33xui8>) -> !left
  %3 = "tc.cast"(%1) {dtype = i32} : (!bytes) -> !right
  %4 = "tc.contract"(%2, %3) {equation = "mk,kn->mn"} : (!left, !right) -> !sums
  return %4 : !sums
}

// CHECK-LABEL: @a_scale_moves_past_the_sum
// CHECK: %[[SUMS:.*]] = "tc.widening_contract"(%arg0, %arg0)
// CHECK-NEXT: %[[FLOATS:.*]] = "tc.cast"(%[[SUMS]]) {dtype = f32}
// CHECK: "tc.mul"(%[[FLOATS]],
// PLAIN-LABEL: @a_scale_moves_past_the_sum
// PLAIN: "tc.contract"
!floats = tensor<8x8xf32>
func.func @a_scale_moves_past_the_sum(%x: tensor<8x8xi8>, %scale: tensor<8xf32>) -> !floats {
  %0 = "tc.cast"(%x) {dtype = f32} : (tensor<8x8xi8>) -> !floats
  %1 = "tc.broadcast"(%scale) {shape = [8, 8]} : (tensor<8xf32>) -> !floats
  %2 = "tc.mul"(%0, %1) : (!floats, !floats) -> !floats
  %3 = "tc.contract"(%0, %2) {equation = "mk,kn->mn"} : (!floats, !floats) -> !floats
  return %3 : !floats
}
