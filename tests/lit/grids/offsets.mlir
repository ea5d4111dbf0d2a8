// RUN: tc-opt %s --tc-evolve-offsets --split-input-file | FileCheck %s

!offsets = tensor<16xi64>
!block = tensor<16xf32>
!array = tensor<?xf32>

// total = 0; offsets = arange(16)
// for first in range(0, n, 16): total += load(x, offsets, offsets < n); offsets += 16
//
// The offsets and the mask are gone. The main loop loads whole windows and checks nothing, and the
// loop after it takes the trips at the edge, with a scalar check and a scalar end.

// CHECK:       a carried tensor of offsets became a scalar
// CHECK-SAME:  masks and bounds checks left the main loop
// CHECK-LABEL: func.func private @offsets_and_mask_leave_the_loop
// CHECK-NOT:   xi64>
// CHECK:       %[[MAIN:.*]] = scf.for %[[FIRST:.*]] = %{{.*}} to %[[WHOLE:.*]] step %{{.*}} -> (tensor<16xf32>) {
// CHECK-NOT:   {{tc.assert|xi64>|xi1>}}
// CHECK:       "tc.load_window"({{.*}}) {high = [16], low = [0], starts = ["?"], strides = [1]}
// CHECK-NOT:   {{tc.assert|xi64>|xi1>}}
// CHECK:       scf.yield
// CHECK:       scf.for %{{.*}} = %[[WHOLE]] to %{{.*}} iter_args(%{{.*}} = %[[MAIN]]) -> (tensor<16xf32>) {
// CHECK-NOT:   {{xi64>|xi1>}}
// CHECK:       "tc.assert"({{.*}}) {message = "offset {} is out of bounds for x, of {} elements"
// CHECK:       "tc.load_window"({{.*}}) {high = ["?"], low = [0], starts = ["?"], strides = [1]}
// CHECK-NOT:   {{xi64>|xi1>}}
// CHECK:       "tc.store_window"
func.func private @offsets_and_mask_leave_the_loop(
    %g0: index, %g1: index, %g2: index, %x: !array {tc.name = "x"}, %out: !array, %n: tensor<i64>
) -> !array attributes {tc.grid} {
  %c0 = arith.constant 0 : index
  %c16 = arith.constant 16 : index
  %end = "tc.to_scalar"(%n) : (tensor<i64>) -> index
  %lanes = "tc.iota"() {shape = [16]} : () -> !offsets
  %limit = "tc.broadcast"(%n) {shape = [16]} : (tensor<i64>) -> !offsets
  %sixteen = "tc.constant"() {value = dense<16> : tensor<i64>} : () -> tensor<i64>
  %step = "tc.broadcast"(%sixteen) {shape = [16]} : (tensor<i64>) -> !offsets
  %zero = "tc.constant"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
  %zeros = "tc.broadcast"(%zero) {shape = [16]} : (tensor<f32>) -> !block
  %r:2 = scf.for %first = %c0 to %end step %c16 iter_args(%total = %zeros, %offsets = %lanes) -> (!block, !offsets) {
    %mask = "tc.lt"(%offsets, %limit) : (!offsets, !offsets) -> tensor<16xi1>
    %part = "tc.load"(%x, %offsets, %mask, %zeros) : (!array, !offsets, tensor<16xi1>, !block) -> !block
    %sum = "tc.add"(%total, %part) : (!block, !block) -> !block
    %next = "tc.add"(%offsets, %step) : (!offsets, !offsets) -> !offsets
    scf.yield %sum, %next : !block, !offsets
  }
  %true = "tc.constant"() {value = dense<true> : tensor<i1>} : () -> tensor<i1>
  %all = "tc.broadcast"(%true) {shape = [16]} : (tensor<i1>) -> tensor<16xi1>
  "tc.store"(%out, %lanes, %all, %r#0) : (!array, !offsets, tensor<16xi1>, !block) -> ()
  return %out : !array
}

// -----

!offsets = tensor<16xi64>
!block = tensor<16xf32>
!array = tensor<?xf32>

// With `offsets *= offsets` nothing is known, so each trip checks all its offsets.

// CHECK:       store goes element by element: its offsets are not affine
// CHECK-LABEL: func.func private @squared_offsets_stay
// CHECK:       scf.for {{.*}} -> (tensor<16xi64>) {
// CHECK:       "tc.reduce"
// CHECK:       "tc.assert"
// CHECK-NEXT:  "tc.store"
// CHECK-NOT:   scf.for
func.func private @squared_offsets_stay(
    %g0: index, %g1: index, %g2: index, %out: !array, %values: !block
) -> !array attributes {tc.grid} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %lanes = "tc.iota"() {shape = [16]} : () -> !offsets
  %true = "tc.constant"() {value = dense<true> : tensor<i1>} : () -> tensor<i1>
  %all = "tc.broadcast"(%true) {shape = [16]} : (tensor<i1>) -> tensor<16xi1>
  %r = scf.for %i = %c0 to %g0 step %c1 iter_args(%offsets = %lanes) -> (!offsets) {
    "tc.store"(%out, %offsets, %all, %values) : (!array, !offsets, tensor<16xi1>, !block) -> ()
    %next = "tc.mul"(%offsets, %offsets) : (!offsets, !offsets) -> !offsets
    scf.yield %next : !offsets
  }
  return %out : !array
}
