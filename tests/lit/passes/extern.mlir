// RUN: tc-opt %s --tc-insert-checks --tc-simplify --tc-hoist --tensor-evolution --tc-fold-weights --tc-fuse | FileCheck %s

#one_in = array<i32: 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>
#two_in = array<i32: 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>
#one_out = array<i32: 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>
#two_out = array<i32: 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>
!t = tensor<4xf32>

// The calls are equal, unused, invariant and on a weight, and each stays where it is.
// CHECK: it calls the foreign function draw
// CHECK-LABEL: func.func @calls_stay
// CHECK: %[[W:.*]] = "tc.weight"() {dtype = f32, name = "w",
// CHECK: scf.for
// CHECK-NEXT: "tc.extern"(%[[W]])
// CHECK-NEXT: "tc.extern"(%[[W]])
// CHECK-NEXT: }
func.func @calls_stay(%n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %w = "tc.weight"() {name = "w", shape = [4], dtype = f32} : () -> !t
  scf.for %i = %c0 to %n step %c1 {
    %0 = "tc.extern"(%w) {library = "liba.so", declaration = "void draw(const float x[n], float y[n])", launch = "", sizes = [], operandSegmentSizes = #one_in, resultSegmentSizes = #one_out} : (!t) -> !t
    %1 = "tc.extern"(%w) {library = "liba.so", declaration = "void draw(const float x[n], float y[n])", launch = "", sizes = [], operandSegmentSizes = #one_in, resultSegmentSizes = #one_out} : (!t) -> !t
  }
  return
}

// CHECK-LABEL: func.func @the_declaration_gives_checks
// CHECK: "tc.assert"{{.*}}axis 0 of k of pick must have the size n
// CHECK-NEXT: :2 = "tc.extern"
func.func @the_declaration_gives_checks(%x: tensor<?xf32>, %k: tensor<?xi8>) -> tensor<?x2xf32> {
  %r:2 = "tc.extern"(%x, %k) {library = "liba.so", declaration = "status int pick(const float x[n], const char k[n], float y[n][2])", launch = "", sizes = [], operandSegmentSizes = #two_in, resultSegmentSizes = #two_out} : (tensor<?xf32>, tensor<?xi8>) -> (tensor<i32>, tensor<?x2xf32>)
  return %r#1 : tensor<?x2xf32>
}
