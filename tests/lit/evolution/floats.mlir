// RUN: tc-opt %s --print-tensor-evolution | FileCheck %s

// Rules that only floats need.

!f32 = tensor<4xf32>
!f64 = tensor<4xf64>

// CHECK-LABEL: @rounding_of_an_in_place_product
// CHECK-NEXT: carry0 = cast(rec(cast(arg0), *, arg1))
func.func @rounding_of_an_in_place_product(%x0: !f32, %a: !f64, %n: index) -> !f32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0) -> (!f32) {
    %wide = "tc.cast"(%x) {dtype = f64} : (!f32) -> !f64
    %ax = "tc.mul"(%wide, %a) : (!f64, !f64) -> !f64
    %x1 = "tc.cast"(%ax) {dtype = f32, tc.implied} : (!f64) -> !f32
    scf.yield %x1 : !f32
  }
  return %r : !f32
}

// CHECK-LABEL: @written_cast_always_rounds
// CHECK-NEXT: carry0 = unknown: tc.cast rounds on every trip
func.func @written_cast_always_rounds(%x0: !f32, %a: !f64, %n: index) -> !f32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0) -> (!f32) {
    %wide = "tc.cast"(%x) {dtype = f64} : (!f32) -> !f64
    %ax = "tc.mul"(%wide, %a) : (!f64, !f64) -> !f64
    %x1 = "tc.cast"(%ax) {dtype = f32} : (!f64) -> !f32
    scf.yield %x1 : !f32
  }
  return %r : !f32
}

// CHECK-LABEL: @velocity_that_comes_to_rest_has_no_gain
// CHECK-NEXT: carry0 = linear(
// CHECK-NOT: [0, 2]
// CHECK: carry1 = linear({{.*}}[1, 2]
func.func @velocity_that_comes_to_rest_has_no_gain(%v0: !f64, %x0: !f64, %k: !f64, %d: !f64, %g: !f64, %n: index) -> !f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%v = %v0, %x = %x0) -> (!f64, !f64) {
    %kx = "tc.mul"(%k, %x) : (!f64, !f64) -> !f64
    %f = "tc.sub"(%g, %kx) : (!f64, !f64) -> !f64
    %dv = "tc.mul"(%d, %v) : (!f64, !f64) -> !f64
    %v1 = "tc.add"(%dv, %f) : (!f64, !f64) -> !f64
    %x1 = "tc.add"(%x, %v1) : (!f64, !f64) -> !f64
    scf.yield %v1, %x1 : !f64, !f64
  }
  return %r#0 : !f64
}

// CHECK-LABEL: @velocity_against_a_drift_keeps_it
// CHECK-NEXT: carry0 = linear({{.*}}[0, 2]
func.func @velocity_against_a_drift_keeps_it(%v0: !f64, %x0: !f64, %k: !f64, %d: !f64, %g: !f64, %n: index) -> !f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%v = %v0, %x = %x0) -> (!f64, !f64) {
    %kx = "tc.mul"(%k, %x) : (!f64, !f64) -> !f64
    %f = "tc.sub"(%g, %kx) : (!f64, !f64) -> !f64
    %dv = "tc.mul"(%d, %v) : (!f64, !f64) -> !f64
    %v1 = "tc.add"(%dv, %f) : (!f64, !f64) -> !f64
    %x1 = "tc.add"(%x, %v1) : (!f64, !f64) -> !f64
    %x2 = "tc.add"(%x1, %k) : (!f64, !f64) -> !f64
    scf.yield %v1, %x2 : !f64, !f64
  }
  return %r#0 : !f64
}
