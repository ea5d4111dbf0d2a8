// RUN: tc-opt %s --tensor-evolution --tc-simplify | FileCheck %s

// What is needed at every trip is computed for all of them at once, where that is quicker.

!cell = tensor<1xf32>
!array = tensor<100000xf32>

// CHECK-LABEL: @stacked_scalar_recurrence
// CHECK-NOT: to %c100000
// CHECK: "tc.mul"{{.*}} -> tensor<97x1024x1x1xi32>
// CHECK-NOT: to %c100000
func.func @stacked_scalar_recurrence(%x0: tensor<1x1xi32>, %blank: tensor<100000x1xi32>, %a: tensor<1x1xi32>, %b: tensor<1x1xi32>) -> tensor<100000x1xi32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.constant 100000 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0, %out = %blank) -> (tensor<1x1xi32>, tensor<100000x1xi32>) {
    %ax = "tc.mul"(%a, %x) : (tensor<1x1xi32>, tensor<1x1xi32>) -> tensor<1x1xi32>
    %x1 = "tc.add"(%ax, %b) : (tensor<1x1xi32>, tensor<1x1xi32>) -> tensor<1x1xi32>
    %next = "tc.update"(%out, %x1, %i) {starts = ["?", 0], steps = [1, 1]} : (tensor<100000x1xi32>, tensor<1x1xi32>, index) -> tensor<100000x1xi32>
    scf.yield %x1, %next : tensor<1x1xi32>, tensor<100000x1xi32>
  }
  return %r#1 : tensor<100000x1xi32>
}

// CHECK-LABEL: @stacked_wide_rows_stay
// CHECK-NOT: x1024x
// CHECK: scf.for {{.*}} to %c100000
func.func @stacked_wide_rows_stay(%x0: tensor<1x64xi32>, %blank: tensor<100000x64xi32>, %a: tensor<1x64xi32>, %b: tensor<1x64xi32>) -> tensor<100000x64xi32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.constant 100000 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0, %out = %blank) -> (tensor<1x64xi32>, tensor<100000x64xi32>) {
    %ax = "tc.mul"(%a, %x) : (tensor<1x64xi32>, tensor<1x64xi32>) -> tensor<1x64xi32>
    %x1 = "tc.add"(%ax, %b) : (tensor<1x64xi32>, tensor<1x64xi32>) -> tensor<1x64xi32>
    %next = "tc.update"(%out, %x1, %i) {starts = ["?", 0], steps = [1, 1]} : (tensor<100000x64xi32>, tensor<1x64xi32>, index) -> tensor<100000x64xi32>
    scf.yield %x1, %next : tensor<1x64xi32>, tensor<100000x64xi32>
  }
  return %r#1 : tensor<100000x64xi32>
}

// CHECK-LABEL: @costly_work_on_data_is_a_table
// CHECK: "tc.exp"{{.*}} -> tensor<100000x1xf32>
// CHECK: scf.for
// CHECK-NOT: tc.exp
// CHECK: return
func.func @costly_work_on_data_is_a_table(%h0: !cell, %data: !array) -> !cell {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.constant 100000 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%h = %h0) -> (!cell) {
    %a = "tc.slice"(%data, %i) {starts = ["?"], shape = [1], steps = [1]} : (!array, index) -> !cell
    %e = "tc.exp"(%a) : (!cell) -> !cell
    %m = "tc.max"(%h, %a) : (!cell, !cell) -> !cell
    %h1 = "tc.mul"(%m, %e) : (!cell, !cell) -> !cell
    scf.yield %h1 : !cell
  }
  return %r : !cell
}

// CHECK-LABEL: @costly_work_on_the_state_is_not
// CHECK-NOT: tc.exp
// CHECK: scf.for
// CHECK: "tc.exp"{{.*}} -> tensor<1xf32>
func.func @costly_work_on_the_state_is_not(%h0: !cell, %data: !array) -> !cell {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.constant 100000 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%h = %h0) -> (!cell) {
    %a = "tc.slice"(%data, %i) {starts = ["?"], shape = [1], steps = [1]} : (!array, index) -> !cell
    %e = "tc.exp"(%h) : (!cell) -> !cell
    %m = "tc.max"(%h, %a) : (!cell, !cell) -> !cell
    %h1 = "tc.mul"(%m, %e) : (!cell, !cell) -> !cell
    scf.yield %h1 : !cell
  }
  return %r : !cell
}
