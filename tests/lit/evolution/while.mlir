// RUN: tc-opt %s --tensor-evolution --tc-simplify | FileCheck %s

// A `while` that counts is a `for`.

!long = tensor<i64>
!vec = tensor<4xi32>
!bool = tensor<i1>

// CHECK-LABEL: @counts_by_one
// CHECK-NOT: scf.
// CHECK: return
func.func @counts_by_one(%i0: !long, %n: !long, %x0: !vec, %a: !vec) -> !vec {
  %one = "tc.constant"() {value = dense<1> : !long} : () -> !long
  %r:2 = scf.while (%i = %i0, %x = %x0) : (!long, !vec) -> (!long, !vec) {
    %below = "tc.lt"(%i, %n) : (!long, !long) -> !bool
    %goes_on = "tc.to_scalar"(%below) : (!bool) -> i1
    scf.condition(%goes_on) %i, %x : !long, !vec
  } do {
  ^bb0(%i: !long, %x: !vec):
    %i1 = "tc.add"(%i, %one) : (!long, !long) -> !long
    %x1 = "tc.add"(%x, %a) : (!vec, !vec) -> !vec
    scf.yield %i1, %x1 : !long, !vec
  }
  return %r#1 : !vec
}

// CHECK-LABEL: @step_of_unknown_sign_is_guarded
// CHECK: scf.if
// CHECK: scf.while
// CHECK: tc.plain
// CHECK: "tc.mul"
func.func @step_of_unknown_sign_is_guarded(%i0: !long, %n: !long, %x0: !vec, %a: !vec) -> !vec {
  %one = "tc.constant"() {value = dense<1> : !long} : () -> !long
  %r:2 = scf.while (%i = %i0, %x = %x0) : (!long, !vec) -> (!long, !vec) {
    %below = "tc.lt"(%i, %n) : (!long, !long) -> !bool
    %goes_on = "tc.to_scalar"(%below) : (!bool) -> i1
    scf.condition(%goes_on) %i, %x : !long, !vec
  } do {
  ^bb0(%i: !long, %x: !vec):
    %i1 = "tc.add"(%i, %i0) : (!long, !long) -> !long
    %x1 = "tc.add"(%x, %a) : (!vec, !vec) -> !vec
    scf.yield %i1, %x1 : !long, !vec
  }
  return %r#1 : !vec
}

// CHECK-LABEL: @doubling_is_not_counting
// CHECK-NOT: scf.if
// CHECK: scf.while
func.func @doubling_is_not_counting(%i0: !long, %n: !long, %x0: !vec, %a: !vec) -> !vec {
  %one = "tc.constant"() {value = dense<1> : !long} : () -> !long
  %r:2 = scf.while (%i = %i0, %x = %x0) : (!long, !vec) -> (!long, !vec) {
    %below = "tc.lt"(%i, %n) : (!long, !long) -> !bool
    %goes_on = "tc.to_scalar"(%below) : (!bool) -> i1
    scf.condition(%goes_on) %i, %x : !long, !vec
  } do {
  ^bb0(%i: !long, %x: !vec):
    %i1 = "tc.add"(%i, %i) : (!long, !long) -> !long
    %x1 = "tc.add"(%x, %a) : (!vec, !vec) -> !vec
    scf.yield %i1, %x1 : !long, !vec
  }
  return %r#1 : !vec
}
