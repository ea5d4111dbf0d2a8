// RUN: tc-opt %s --tensor-evolution --tc-simplify | FileCheck %s

// Loops that read or write by index become one op over all trips.

!cell = tensor<1xi32>
!array = tensor<64xi32>
!matrix = tensor<4x4xi32>
!table = tensor<64x4xi32>
!row = tensor<1x4xi32>
!column = tensor<4x1xi32>

// CHECK-LABEL: @sum_is_a_reduction
// CHECK-NOT: scf.for
// CHECK: "tc.reduce"
// CHECK-NOT: scf.for
func.func @sum_is_a_reduction(%y0: !cell, %data: !array, %n: index) -> !cell {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %r = scf.for %i = %c0 to %c64 step %c1 iter_args(%y = %y0) -> (!cell) {
    %x = "tc.slice"(%data, %i) {starts = ["?"], shape = [1], steps = [1]} : (!array, index) -> !cell
    %y1 = "tc.add"(%y, %x) : (!cell, !cell) -> !cell
    scf.yield %y1 : !cell
  }
  return %r : !cell
}

// CHECK-LABEL: @alternating_sum_is_not
// CHECK-NOT: tc.reduce
// CHECK: scf.for
func.func @alternating_sum_is_not(%y0: !cell, %data: !array, %n: index) -> !cell {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %r = scf.for %i = %c0 to %c64 step %c1 iter_args(%y = %y0) -> (!cell) {
    %x = "tc.slice"(%data, %i) {starts = ["?"], shape = [1], steps = [1]} : (!array, index) -> !cell
    %y1 = "tc.sub"(%x, %y) : (!cell, !cell) -> !cell
    scf.yield %y1 : !cell
  }
  return %r : !cell
}

// CHECK-LABEL: @outer_products_are_a_contraction
// CHECK-NOT: scf.for
// CHECK: "tc.contract"(%arg1, %arg2) {equation = "Za,Zb->ab"}
// CHECK-NOT: scf.for
func.func @outer_products_are_a_contraction(%c: !matrix, %u: !table, %v: !table, %n: index) -> !matrix {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %r = scf.for %i = %c0 to %c64 step %c1 iter_args(%total = %c) -> (!matrix) {
    %ui = "tc.slice"(%u, %i) {starts = ["?", 0], shape = [1, 4], steps = [1, 1]} : (!table, index) -> !row
    %vi = "tc.slice"(%v, %i) {starts = ["?", 0], shape = [1, 4], steps = [1, 1]} : (!table, index) -> !row
    %column = "tc.reshape"(%ui) {shape = [4, 1]} : (!row) -> !column
    %left = "tc.broadcast"(%column) {shape = [4, 4]} : (!column) -> !matrix
    %right = "tc.broadcast"(%vi) {shape = [4, 4]} : (!row) -> !matrix
    %outer = "tc.mul"(%left, %right) : (!matrix, !matrix) -> !matrix
    %next = "tc.add"(%total, %outer) : (!matrix, !matrix) -> !matrix
    scf.yield %next : !matrix
  }
  return %r : !matrix
}

// CHECK-LABEL: @fill_is_a_map
// CHECK-NOT: scf.for
// CHECK: "tc.mul"{{.*}} -> tensor<64x1xi32>
// CHECK-NOT: scf.for
func.func @fill_is_a_map(%blank: !array, %data: !array, %n: index) -> !array {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %r = scf.for %i = %c0 to %c64 step %c1 iter_args(%out = %blank) -> (!array) {
    %x = "tc.slice"(%data, %i) {starts = ["?"], shape = [1], steps = [1]} : (!array, index) -> !cell
    %square = "tc.mul"(%x, %x) : (!cell, !cell) -> !cell
    %next = "tc.update"(%out, %square, %i) {starts = ["?"], steps = [1]} : (!array, !cell, index) -> !array
    scf.yield %next : !array
  }
  return %r : !array
}

// CHECK-LABEL: @fill_that_reads_elsewhere_is_not
// CHECK: scf.for
func.func @fill_that_reads_elsewhere_is_not(%blank: !array, %n: index) -> !array {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %r = scf.for %i = %c0 to %c64 step %c1 iter_args(%out = %blank) -> (!array) {
    %x = "tc.slice"(%out) {starts = [7], shape = [1], steps = [1]} : (!array) -> !cell
    %square = "tc.mul"(%x, %x) : (!cell, !cell) -> !cell
    %next = "tc.update"(%out, %square, %i) {starts = ["?"], steps = [1]} : (!array, !cell, index) -> !array
    scf.yield %next : !array
  }
  return %r : !array
}

// CHECK-LABEL: @running_sum_is_a_scan
// CHECK-NOT: scf.for
// CHECK: "tc.scan"
// CHECK-NOT: scf.for
func.func @running_sum_is_a_scan(%s0: !cell, %blank: !array, %data: !array, %n: index) -> !array {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %r:2 = scf.for %i = %c0 to %c64 step %c1 iter_args(%s = %s0, %out = %blank) -> (!cell, !array) {
    %x = "tc.slice"(%data, %i) {starts = ["?"], shape = [1], steps = [1]} : (!array, index) -> !cell
    %s1 = "tc.add"(%s, %x) : (!cell, !cell) -> !cell
    %next = "tc.update"(%out, %s1, %i) {starts = ["?"], steps = [1]} : (!array, !cell, index) -> !array
    scf.yield %s1, %next : !cell, !array
  }
  return %r#1 : !array
}

// CHECK-LABEL: @stacked_chain_needs_no_scan
// CHECK-NOT: tc.scan
// CHECK: "tc.mul"{{.*}} -> tensor<64x1xi32>
// CHECK-NOT: scf.for
func.func @stacked_chain_needs_no_scan(%s0: !cell, %blank: !array, %a: !cell, %n: index) -> !array {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %r:2 = scf.for %i = %c0 to %c64 step %c1 iter_args(%s = %s0, %out = %blank) -> (!cell, !array) {
    %s1 = "tc.add"(%s, %a) : (!cell, !cell) -> !cell
    %next = "tc.update"(%out, %s, %i) {starts = ["?"], steps = [1]} : (!array, !cell, index) -> !array
    scf.yield %s1, %next : !cell, !array
  }
  return %r#1 : !array
}

// CHECK-LABEL: @stacked_nonlinear_state_stays
// CHECK: scf.for
func.func @stacked_nonlinear_state_stays(%s0: !cell, %blank: !array, %a: !cell, %n: index) -> !array {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %r:2 = scf.for %i = %c0 to %c64 step %c1 iter_args(%s = %s0, %out = %blank) -> (!cell, !array) {
    %square = "tc.mul"(%s, %s) : (!cell, !cell) -> !cell
    %s1 = "tc.add"(%square, %a) : (!cell, !cell) -> !cell
    %next = "tc.update"(%out, %s, %i) {starts = ["?"], steps = [1]} : (!array, !cell, index) -> !array
    scf.yield %s1, %next : !cell, !array
  }
  return %r#1 : !array
}
