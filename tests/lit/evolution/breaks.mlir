// RUN: tc-opt %s --tensor-evolution --tc-simplify | FileCheck %s

// A `break` is a carried flag. If a counter sets it, the trips before it are a `for`.

!long = tensor<i64>
!bool = tensor<i1>

// CHECK-LABEL: @break_on_a_counter
// CHECK: scf.while
// CHECK: tc.plain
// CHECK-NOT: scf.for
// CHECK: "tc.mul"
func.func @break_on_a_counter(%i0: !long, %n: !long, %x0: !long) -> !long {
  %one = "tc.constant"() {value = dense<1> : !long} : () -> !long
  %true = "tc.constant"() {value = dense<true> : !bool} : () -> !bool
  %r:3 = scf.while (%on = %true, %i = %i0, %x = %x0) : (!bool, !long, !long) -> (!bool, !long, !long) {
    %goes_on = "tc.to_scalar"(%on) : (!bool) -> i1
    scf.condition(%goes_on) %on, %i, %x : !bool, !long, !long
  } do {
  ^bb0(%on: !bool, %i: !long, %x: !long):
    %stop = "tc.le"(%n, %i) : (!long, !long) -> !bool
    %on1 = "tc.not"(%stop) : (!bool) -> !bool
    %i1 = "tc.add"(%i, %one) : (!long, !long) -> !long
    %sum = "tc.add"(%x, %i) : (!long, !long) -> !long
    %x1 = "tc.select"(%stop, %x, %sum) : (!bool, !long, !long) -> !long
    scf.yield %on1, %i1, %x1 : !bool, !long, !long
  }
  return %r#2 : !long
}

// CHECK-LABEL: @break_on_a_sum_stays
// CHECK-NOT: scf.if
// CHECK: scf.while
func.func @break_on_a_sum_stays(%i0: !long, %n: !long, %x0: !long) -> !long {
  %one = "tc.constant"() {value = dense<1> : !long} : () -> !long
  %true = "tc.constant"() {value = dense<true> : !bool} : () -> !bool
  %r:3 = scf.while (%on = %true, %i = %i0, %x = %x0) : (!bool, !long, !long) -> (!bool, !long, !long) {
    %goes_on = "tc.to_scalar"(%on) : (!bool) -> i1
    scf.condition(%goes_on) %on, %i, %x : !bool, !long, !long
  } do {
  ^bb0(%on: !bool, %i: !long, %x: !long):
    %stop = "tc.le"(%n, %x) : (!long, !long) -> !bool
    %on1 = "tc.not"(%stop) : (!bool) -> !bool
    %i1 = "tc.add"(%i, %one) : (!long, !long) -> !long
    %sum = "tc.add"(%x, %i) : (!long, !long) -> !long
    %x1 = "tc.select"(%stop, %x, %sum) : (!bool, !long, !long) -> !long
    scf.yield %on1, %i1, %x1 : !bool, !long, !long
  }
  return %r#2 : !long
}
