// RUN: tc-opt %s --tc-reroll-loops | FileCheck %s

// A repeated sequence of ops becomes a loop. The first step stays outside, as its input is no result.

!vec = tensor<4xi32>

// CHECK-LABEL: @same_operand_on_every_step
// CHECK-NEXT: "tc.add"(%arg0, %arg1)
// CHECK: scf.for {{.*}} to %c16
// CHECK-NEXT: "tc.add"
// CHECK-NEXT: scf.yield
func.func @same_operand_on_every_step(%0: !vec, %a: !vec, %b: !vec) -> !vec {
  %1 = "tc.add"(%0, %a) : (!vec, !vec) -> !vec
  %2 = "tc.add"(%1, %a) : (!vec, !vec) -> !vec
  %3 = "tc.add"(%2, %a) : (!vec, !vec) -> !vec
  %4 = "tc.add"(%3, %a) : (!vec, !vec) -> !vec
  %5 = "tc.add"(%4, %a) : (!vec, !vec) -> !vec
  %6 = "tc.add"(%5, %a) : (!vec, !vec) -> !vec
  %7 = "tc.add"(%6, %a) : (!vec, !vec) -> !vec
  %8 = "tc.add"(%7, %a) : (!vec, !vec) -> !vec
  %9 = "tc.add"(%8, %a) : (!vec, !vec) -> !vec
  %10 = "tc.add"(%9, %a) : (!vec, !vec) -> !vec
  %11 = "tc.add"(%10, %a) : (!vec, !vec) -> !vec
  %12 = "tc.add"(%11, %a) : (!vec, !vec) -> !vec
  %13 = "tc.add"(%12, %a) : (!vec, !vec) -> !vec
  %14 = "tc.add"(%13, %a) : (!vec, !vec) -> !vec
  %15 = "tc.add"(%14, %a) : (!vec, !vec) -> !vec
  %16 = "tc.add"(%15, %a) : (!vec, !vec) -> !vec
  %17 = "tc.add"(%16, %a) : (!vec, !vec) -> !vec
  return %17 : !vec
}

// CHECK-LABEL: @one_step_differs
// CHECK-NOT: scf.for
func.func @one_step_differs(%0: !vec, %a: !vec, %b: !vec) -> !vec {
  %1 = "tc.add"(%0, %a) : (!vec, !vec) -> !vec
  %2 = "tc.add"(%1, %a) : (!vec, !vec) -> !vec
  %3 = "tc.add"(%2, %a) : (!vec, !vec) -> !vec
  %4 = "tc.add"(%3, %a) : (!vec, !vec) -> !vec
  %5 = "tc.add"(%4, %a) : (!vec, !vec) -> !vec
  %6 = "tc.add"(%5, %a) : (!vec, !vec) -> !vec
  %7 = "tc.add"(%6, %a) : (!vec, !vec) -> !vec
  %8 = "tc.add"(%7, %a) : (!vec, !vec) -> !vec
  %9 = "tc.add"(%8, %a) : (!vec, !vec) -> !vec
  %10 = "tc.add"(%9, %b) : (!vec, !vec) -> !vec
  %11 = "tc.add"(%10, %a) : (!vec, !vec) -> !vec
  %12 = "tc.add"(%11, %a) : (!vec, !vec) -> !vec
  %13 = "tc.add"(%12, %a) : (!vec, !vec) -> !vec
  %14 = "tc.add"(%13, %a) : (!vec, !vec) -> !vec
  %15 = "tc.add"(%14, %a) : (!vec, !vec) -> !vec
  %16 = "tc.add"(%15, %a) : (!vec, !vec) -> !vec
  %17 = "tc.add"(%16, %a) : (!vec, !vec) -> !vec
  return %17 : !vec
}
