// RUN: tc-opt %s --tc-fuse --print-buffer-plan | FileCheck %s

!t = tensor<1024xf32>
!m = tensor<32x32xf32>

// CHECK-LABEL: @dead_buffers_are_used_again: 8192 static bytes, 0 slots
// CHECK-NEXT: -> arena offset 0
// CHECK-NEXT: -> arena offset 4096
// CHECK-NEXT: -> arena offset 0
// CHECK-NEXT: -> result 0
func.func @dead_buffers_are_used_again(%x: !m) -> !m {
  %0 = "tc.contract"(%x, %x) {equation = "mk,kn->mn"} : (!m, !m) -> !m
  %1 = "tc.contract"(%0, %x) {equation = "mk,kn->mn"} : (!m, !m) -> !m
  %2 = "tc.contract"(%1, %x) {equation = "mk,kn->mn"} : (!m, !m) -> !m
  %3 = "tc.contract"(%2, %x) {equation = "mk,kn->mn"} : (!m, !m) -> !m
  return %3 : !m
}

// CHECK-LABEL: @a_large_carry_is_swapped:
// CHECK-NEXT: copy argument 0 -> slot 1
// CHECK-NEXT: -> slot 2
// CHECK-NEXT: swap slot 2 -> slot 1
// CHECK-NEXT: copy slot 1 -> result 0
func.func @a_large_carry_is_swapped(%x: !t, %n: index) -> !t {
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c1 to %n step %c1 iter_args(%y = %x) -> !t {
    %0 = "tc.tanh"(%y) : (!t) -> !t
    scf.yield %0 : !t
  }
  return %r : !t
}

// CHECK-LABEL: @updates_in_a_loop_are_in_place: 0 static bytes, 0 slots
// CHECK-NEXT: copy argument 0 -> result 0
// CHECK-NEXT: -> result 0
// CHECK-NOT: copy
func.func @updates_in_a_loop_are_in_place(%x: !t, %part: tensor<1xf32>, %n: index) -> !t {
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c1 to %n step %c1 iter_args(%y = %x) -> !t {
    %0 = "tc.update"(%y, %part, %i) {starts = ["?"], steps = [1]} : (!t, tensor<1xf32>, index) -> !t
    scf.yield %0 : !t
  }
  return %r : !t
}

// CHECK-LABEL: @a_value_that_is_still_needed_is_copied:
// CHECK-NEXT: -> result 0
// CHECK-NEXT: copy result 0 -> result 1
func.func @a_value_that_is_still_needed_is_copied(%x: !t, %part: tensor<1xf32>) -> (!t, !t) {
  %0 = "tc.exp"(%x) : (!t) -> !t
  %1 = "tc.update"(%0, %part) {starts = [3], steps = [1]} : (!t, tensor<1xf32>) -> !t
  return %0, %1 : !t, !t
}

// CHECK-LABEL: @branches_compute_their_results_in_place: 0 static bytes, 0 slots
// CHECK-NEXT: -> result 0
// CHECK-NEXT: -> result 0
// CHECK-NOT: copy
func.func @branches_compute_their_results_in_place(%x: !t, %which: i1) -> !t {
  %r = scf.if %which -> !t {
    %0 = "tc.exp"(%x) : (!t) -> !t
    scf.yield %0 : !t
  } else {
    %0 = "tc.log"(%x) : (!t) -> !t
    scf.yield %0 : !t
  }
  return %r : !t
}
