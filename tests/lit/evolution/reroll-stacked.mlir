// RUN: tc-opt %s --tc-reroll-loops | FileCheck %s

// Steps that are all concatenated are written into one tensor by the loop.

!cell = tensor<1xf32>

// CHECK-LABEL: @concatenated_steps
// CHECK: scf.for {{.*}} to %c16
// CHECK-NEXT: "tc.tanh"
// CHECK: "tc.update"
// CHECK: "tc.concat"
// CHECK-NEXT: return
func.func @concatenated_steps(%0: !cell) -> tensor<17xf32> {
  %1 = "tc.tanh"(%0) : (!cell) -> !cell
  %2 = "tc.tanh"(%1) : (!cell) -> !cell
  %3 = "tc.tanh"(%2) : (!cell) -> !cell
  %4 = "tc.tanh"(%3) : (!cell) -> !cell
  %5 = "tc.tanh"(%4) : (!cell) -> !cell
  %6 = "tc.tanh"(%5) : (!cell) -> !cell
  %7 = "tc.tanh"(%6) : (!cell) -> !cell
  %8 = "tc.tanh"(%7) : (!cell) -> !cell
  %9 = "tc.tanh"(%8) : (!cell) -> !cell
  %10 = "tc.tanh"(%9) : (!cell) -> !cell
  %11 = "tc.tanh"(%10) : (!cell) -> !cell
  %12 = "tc.tanh"(%11) : (!cell) -> !cell
  %13 = "tc.tanh"(%12) : (!cell) -> !cell
  %14 = "tc.tanh"(%13) : (!cell) -> !cell
  %15 = "tc.tanh"(%14) : (!cell) -> !cell
  %16 = "tc.tanh"(%15) : (!cell) -> !cell
  %17 = "tc.tanh"(%16) : (!cell) -> !cell
  %s2 = "tc.concat"(%1, %2) {axis = 0} : (tensor<1xf32>, !cell) -> tensor<2xf32>
  %s3 = "tc.concat"(%s2, %3) {axis = 0} : (tensor<2xf32>, !cell) -> tensor<3xf32>
  %s4 = "tc.concat"(%s3, %4) {axis = 0} : (tensor<3xf32>, !cell) -> tensor<4xf32>
  %s5 = "tc.concat"(%s4, %5) {axis = 0} : (tensor<4xf32>, !cell) -> tensor<5xf32>
  %s6 = "tc.concat"(%s5, %6) {axis = 0} : (tensor<5xf32>, !cell) -> tensor<6xf32>
  %s7 = "tc.concat"(%s6, %7) {axis = 0} : (tensor<6xf32>, !cell) -> tensor<7xf32>
  %s8 = "tc.concat"(%s7, %8) {axis = 0} : (tensor<7xf32>, !cell) -> tensor<8xf32>
  %s9 = "tc.concat"(%s8, %9) {axis = 0} : (tensor<8xf32>, !cell) -> tensor<9xf32>
  %s10 = "tc.concat"(%s9, %10) {axis = 0} : (tensor<9xf32>, !cell) -> tensor<10xf32>
  %s11 = "tc.concat"(%s10, %11) {axis = 0} : (tensor<10xf32>, !cell) -> tensor<11xf32>
  %s12 = "tc.concat"(%s11, %12) {axis = 0} : (tensor<11xf32>, !cell) -> tensor<12xf32>
  %s13 = "tc.concat"(%s12, %13) {axis = 0} : (tensor<12xf32>, !cell) -> tensor<13xf32>
  %s14 = "tc.concat"(%s13, %14) {axis = 0} : (tensor<13xf32>, !cell) -> tensor<14xf32>
  %s15 = "tc.concat"(%s14, %15) {axis = 0} : (tensor<14xf32>, !cell) -> tensor<15xf32>
  %s16 = "tc.concat"(%s15, %16) {axis = 0} : (tensor<15xf32>, !cell) -> tensor<16xf32>
  %s17 = "tc.concat"(%s16, %17) {axis = 0} : (tensor<16xf32>, !cell) -> tensor<17xf32>
  return %s17 : tensor<17xf32>
}

// CHECK-LABEL: @steps_that_are_summed_afterwards
// CHECK-NOT: scf.for
func.func @steps_that_are_summed_afterwards(%0: !cell) -> !cell {
  %1 = "tc.tanh"(%0) : (!cell) -> !cell
  %2 = "tc.tanh"(%1) : (!cell) -> !cell
  %3 = "tc.tanh"(%2) : (!cell) -> !cell
  %4 = "tc.tanh"(%3) : (!cell) -> !cell
  %5 = "tc.tanh"(%4) : (!cell) -> !cell
  %6 = "tc.tanh"(%5) : (!cell) -> !cell
  %7 = "tc.tanh"(%6) : (!cell) -> !cell
  %8 = "tc.tanh"(%7) : (!cell) -> !cell
  %9 = "tc.tanh"(%8) : (!cell) -> !cell
  %10 = "tc.tanh"(%9) : (!cell) -> !cell
  %11 = "tc.tanh"(%10) : (!cell) -> !cell
  %12 = "tc.tanh"(%11) : (!cell) -> !cell
  %13 = "tc.tanh"(%12) : (!cell) -> !cell
  %14 = "tc.tanh"(%13) : (!cell) -> !cell
  %15 = "tc.tanh"(%14) : (!cell) -> !cell
  %16 = "tc.tanh"(%15) : (!cell) -> !cell
  %17 = "tc.tanh"(%16) : (!cell) -> !cell
  %s2 = "tc.add"(%1, %2) : (!cell, !cell) -> !cell
  %s3 = "tc.add"(%s2, %3) : (!cell, !cell) -> !cell
  %s4 = "tc.add"(%s3, %4) : (!cell, !cell) -> !cell
  %s5 = "tc.add"(%s4, %5) : (!cell, !cell) -> !cell
  %s6 = "tc.add"(%s5, %6) : (!cell, !cell) -> !cell
  %s7 = "tc.add"(%s6, %7) : (!cell, !cell) -> !cell
  %s8 = "tc.add"(%s7, %8) : (!cell, !cell) -> !cell
  %s9 = "tc.add"(%s8, %9) : (!cell, !cell) -> !cell
  %s10 = "tc.add"(%s9, %10) : (!cell, !cell) -> !cell
  %s11 = "tc.add"(%s10, %11) : (!cell, !cell) -> !cell
  %s12 = "tc.add"(%s11, %12) : (!cell, !cell) -> !cell
  %s13 = "tc.add"(%s12, %13) : (!cell, !cell) -> !cell
  %s14 = "tc.add"(%s13, %14) : (!cell, !cell) -> !cell
  %s15 = "tc.add"(%s14, %15) : (!cell, !cell) -> !cell
  %s16 = "tc.add"(%s15, %16) : (!cell, !cell) -> !cell
  %s17 = "tc.add"(%s16, %17) : (!cell, !cell) -> !cell
  return %s17 : !cell
}
