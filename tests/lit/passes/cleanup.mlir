// RUN: tc-opt %s --tc-cse --tc-dce | FileCheck %s

!t = tensor<4xf32>

// CHECK-LABEL: @equal_ops_merge
// CHECK-NEXT: %[[E:.*]] = "tc.exp"
// CHECK-NEXT: "tc.add"(%[[E]], %[[E]])
// CHECK-NEXT: return
func.func @equal_ops_merge(%x: !t) -> !t {
  %0 = "tc.exp"(%x) : (!t) -> !t
  %1 = "tc.exp"(%x) : (!t) -> !t
  %unused = "tc.log"(%x) : (!t) -> !t
  %2 = "tc.add"(%0, %1) : (!t, !t) -> !t
  return %2 : !t
}

// CHECK-LABEL: @a_carry_that_only_feeds_itself_goes
// CHECK: scf.for {{.*}} -> (tensor<4xf32>) {
// CHECK-NEXT: "tc.sin"
// CHECK-NEXT: scf.yield
func.func @a_carry_that_only_feeds_itself_goes(%x: !t, %n: index) -> !t {
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c1 to %n step %c1 iter_args(%a = %x, %b = %x) -> (!t, !t) {
    %0 = "tc.cos"(%a) : (!t) -> !t
    %1 = "tc.sin"(%b) : (!t) -> !t
    scf.yield %0, %1 : !t, !t
  }
  return %r#1 : !t
}

// CHECK-LABEL: @a_loop_with_a_check_stays
// CHECK: scf.for
// CHECK-NEXT: "tc.assert"
func.func @a_loop_with_a_check_stays(%ok: i1, %n: index) {
  %c1 = arith.constant 1 : index
  scf.for %i = %c1 to %n step %c1 {
    "tc.assert"(%ok) {message = "bad", shown = []} : (i1) -> ()
  }
  return
}
