// RUN: tc-opt %s --tc-insert-checks | FileCheck %s

// CHECK-LABEL: @unrelated_sizes_are_compared
// CHECK: arith.cmpi eq
// CHECK: "tc.assert"{{.*}}add needs equal shapes
// CHECK-NEXT: "tc.add"
func.func @unrelated_sizes_are_compared(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %z = "tc.add"(%x, %y) : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  return %z : tensor<?xf32>
}

// CHECK-LABEL: @one_name_is_one_size
// CHECK-NEXT: "tc.add"
func.func @one_name_is_one_size(%x: tensor<?xf32> {tc.dims = ["n"]}, %y: tensor<?xf32> {tc.dims = ["n"]}) -> tensor<?xf32> {
  %z = "tc.add"(%x, %y) : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  return %z : tensor<?xf32>
}

// CHECK-LABEL: @loop_bounds_prove_an_index
// CHECK-NOT: tc.assert
// CHECK: "tc.slice"(%arg0
// CHECK: "tc.assert"{{.*}}out of range
// CHECK-NEXT: "tc.slice"(%arg1
func.func @loop_bounds_prove_an_index(%x: tensor<?xf32>, %other: tensor<?xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  scf.for %i = %c0 to %n step %c1 {
    %a = "tc.slice"(%x, %i) {starts = ["?"], shape = [1], steps = [1]} : (tensor<?xf32>, index) -> tensor<1xf32>
    %b = "tc.slice"(%other, %i) {starts = ["?"], shape = [1], steps = [1]} : (tensor<?xf32>, index) -> tensor<1xf32>
  }
  return
}
