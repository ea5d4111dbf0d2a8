// RUN: tc-opt %s --print-tensor-evolution | FileCheck %s

!t = tensor<4xf32>
!i = tensor<4xui32>
!w = tensor<4xui64>

// CHECK-LABEL: @power_of_the_counter
// CHECK-NEXT: carry0 = linear({{.*}}M[1, 1] = arg0
func.func @power_of_the_counter(%a: !t, %n: index) -> !t {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %k = %c0 to %n step %c1 iter_args(%x = %a) -> !t {
    %0 = "tc.from_index"(%k) {value = ["?"]} : (index) -> tensor<i64>
    %1 = "tc.cast"(%0) {dtype = f32} : (tensor<i64>) -> tensor<f32>
    %2 = "tc.broadcast"(%1) {shape = [4]} : (tensor<f32>) -> !t
    %3 = "tc.pow"(%a, %2) : (!t, !t) -> !t
    %next = "tc.add"(%x, %3) : (!t, !t) -> !t
    scf.yield %next : !t
  }
  return %r : !t
}

// CHECK-LABEL: @power_of_the_carry_is_not
// CHECK-NEXT: carry0 = unknown: tc.pow is not linear
func.func @power_of_the_carry_is_not(%a: !t, %n: index) -> !t {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %k = %c0 to %n step %c1 iter_args(%x = %a) -> !t {
    %next = "tc.pow"(%a, %x) : (!t, !t) -> !t
    scf.yield %next : !t
  }
  return %r : !t
}

// CHECK-LABEL: @product_in_a_wider_integer
// CHECK-NEXT: carry0 = delay(arg0, cast(rec(cast(arg0), *, arg1) * arg1))
func.func @product_in_a_wider_integer(%seed: !i, %a: !w, %n: index) -> !i {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %k = %c0 to %n step %c1 iter_args(%x = %seed) -> !i {
    %0 = "tc.cast"(%x) {dtype = ui64} : (!i) -> !w
    %1 = "tc.mul"(%0, %a) : (!w, !w) -> !w
    %next = "tc.cast"(%1) {dtype = ui32} : (!w) -> !i
    scf.yield %next : !i
  }
  return %r : !i
}

// CHECK-LABEL: @shift_in_a_wider_integer_is_not
// CHECK-NEXT: carry0 = unknown: tc.shr is not linear
func.func @shift_in_a_wider_integer_is_not(%seed: !i, %a: !w, %n: index) -> !i {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %k = %c0 to %n step %c1 iter_args(%x = %seed) -> !i {
    %0 = "tc.cast"(%x) {dtype = ui64} : (!i) -> !w
    %1 = "tc.shr"(%0, %a) : (!w, !w) -> !w
    %next = "tc.cast"(%1) {dtype = ui32} : (!w) -> !i
    scf.yield %next : !i
  }
  return %r : !i
}
