// RUN: tc-opt %s --tc-expand-math | FileCheck %s

// CHECK-LABEL: @every_function_becomes_arithmetic
// CHECK-NOT: math.
// CHECK-NOT: call
// CHECK-NOT: fptosi
// CHECK: return
func.func @every_function_becomes_arithmetic(%x: vector<3xf32>, %y: f64) -> (vector<3xf32>, f64) {
  %a = math.exp %x : vector<3xf32>
  %b = math.expm1 %a : vector<3xf32>
  %c = math.log %b : vector<3xf32>
  %d = math.log1p %c : vector<3xf32>
  %e = math.tanh %d : vector<3xf32>
  %f = math.erf %e : vector<3xf32>
  %g = math.sin %f : vector<3xf32>
  %h = math.cos %g : vector<3xf32>
  %i = math.powf %h, %x : vector<3xf32>
  %j = math.exp %y : f64
  %k = math.expm1 %j : f64
  %l = math.log %k : f64
  %m = math.log1p %l : f64
  %n = math.tanh %m : f64
  %o = math.erf %n : f64
  %p = math.sin %o : f64
  %q = math.cos %p : f64
  %r = math.powf %q, %y : f64
  return %i, %r : vector<3xf32>, f64
}

// CHECK-LABEL: @epilogue_functions_have_no_branch_and_stay_narrow
// CHECK-NOT: scf.if
// CHECK-NOT: f64
// CHECK: return
func.func @epilogue_functions_have_no_branch_and_stay_narrow(%x: vector<8xf32>) -> vector<8xf32> {
  %a = math.exp %x : vector<8xf32>
  %b = math.tanh %a : vector<8xf32>
  %c = math.erf %b : vector<8xf32>
  return %c : vector<8xf32>
}

// CHECK-LABEL: @huge_angles_are_reduced_behind_a_branch
// CHECK-NOT: arith.muli
// CHECK: scf.if
// CHECK: arith.muli
// CHECK: } else {
// CHECK-NEXT: scf.yield
func.func @huge_angles_are_reduced_behind_a_branch(%x: vector<4xf64>) -> vector<4xf64> {
  %y = math.sin %x : vector<4xf64>
  return %y : vector<4xf64>
}

// CHECK-LABEL: @other_ops_and_types_stay
// CHECK-NEXT: math.sqrt {{.*}} : f32
// CHECK-NEXT: math.exp {{.*}} : f16
// CHECK-NEXT: math.exp {{.*}} : vector<2x4xf32>
func.func @other_ops_and_types_stay(%x: f32, %h: f16, %m: vector<2x4xf32>)
    -> (f32, f16, vector<2x4xf32>) {
  %a = math.sqrt %x : f32
  %b = math.exp %h : f16
  %c = math.exp %m : vector<2x4xf32>
  return %a, %b, %c : f32, f16, vector<2x4xf32>
}
