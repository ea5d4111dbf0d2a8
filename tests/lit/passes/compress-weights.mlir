// RUN: tc-opt %s --target cpu:x86-64-v3 --tc-compress-weights | FileCheck %s
// RUN: tc-opt %s --target cpu:x86-64-v3 --strict --tc-compress-weights | FileCheck %s --check-prefix=EXACT
// RUN: tc-opt %s --target cuda:sm_80 --tc-compress-weights | FileCheck %s --check-prefix=EXACT

// 64 codes of 4 bits are 2 groups of 4 lines, in 2 panels of 16 columns.
// CHECK-LABEL: @a_product_reads_packed_blocks
// CHECK-NOT: tc.dequantize
// CHECK: "tc.weight"() {dtype = ui8, name = "[[CODES:w\.[0-9a-f]+]]", shape = [2, 2, 4, 16, 4]}
// CHECK: "tc.blocked_contract"{{.*}} {centered = false, format = "q4_0"}
// EXACT-LABEL: @a_product_reads_packed_blocks
// EXACT: "tc.packed_contract"(%arg0,
func.func @a_product_reads_packed_blocks(%x: tensor<3x64xf32>) -> tensor<3x32xf32> {
  %0 = "tc.weight"() {name = "w", shape = [32, 36], dtype = ui8} : () -> tensor<32x36xui8>
  %1 = "tc.dequantize"(%0) {format = "q4_0"} : (tensor<32x36xui8>) -> tensor<32x64xf32>
  %2 = "tc.contract"(%x, %1) {equation = "mk,nk->mn"} : (tensor<3x64xf32>, tensor<32x64xf32>) -> tensor<3x32xf32>
  return %2 : tensor<3x32xf32>
}

// CHECK-LABEL: @another_entry_point_gathers_from_the_same_copy
// CHECK: name = "[[CODES]]"
// CHECK-NOT: tc.dequantize
func.func @another_entry_point_gathers_from_the_same_copy(%ids: tensor<5xi64>) -> tensor<5x64xf32> {
  %0 = "tc.weight"() {name = "w", shape = [32, 36], dtype = ui8} : () -> tensor<32x36xui8>
  %1 = "tc.dequantize"(%0) {format = "q4_0"} : (tensor<32x36xui8>) -> tensor<32x64xf32>
  %2 = "tc.gather"(%1, %ids) {axis = 0} : (tensor<32x64xf32>, tensor<5xi64>) -> tensor<5x64xf32>
  return %2 : tensor<5x64xf32>
}

// CHECK-LABEL: @only_the_gathered_rows_of_another_table_are_decoded
// CHECK: %[[ROWS:.*]] = "tc.gather"
// CHECK-NEXT: "tc.dequantize"(%[[ROWS]]){{.*}} -> tensor<5x64xf32>
func.func @only_the_gathered_rows_of_another_table_are_decoded(%ids: tensor<5xi64>) -> tensor<5x64xf32> {
  %0 = "tc.weight"() {name = "table", shape = [32, 36], dtype = ui8} : () -> tensor<32x36xui8>
  %1 = "tc.dequantize"(%0) {format = "q4_0"} : (tensor<32x36xui8>) -> tensor<32x64xf32>
  %2 = "tc.gather"(%1, %ids) {axis = 0} : (tensor<32x64xf32>, tensor<5xi64>) -> tensor<5x64xf32>
  return %2 : tensor<5x64xf32>
}

// CHECK-LABEL: @a_depth_across_the_blocks_is_not_packed
// CHECK: "tc.dequantize"
// CHECK-NEXT: "tc.contract"
func.func @a_depth_across_the_blocks_is_not_packed(%x: tensor<3x32xf32>) -> tensor<3x64xf32> {
  %0 = "tc.weight"() {name = "v", shape = [32, 36], dtype = ui8} : () -> tensor<32x36xui8>
  %1 = "tc.dequantize"(%0) {format = "q4_0"} : (tensor<32x36xui8>) -> tensor<32x64xf32>
  %2 = "tc.contract"(%x, %1) {equation = "mk,kn->mn"} : (tensor<3x32xf32>, tensor<32x64xf32>) -> tensor<3x64xf32>
  return %2 : tensor<3x64xf32>
}
