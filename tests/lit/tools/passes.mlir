// RUN: tc-opt %s | FileCheck %s --check-prefix=PLAIN
// RUN: tc-opt < %s | tc-opt - | FileCheck %s --check-prefix=PLAIN
// RUN: tc-opt %s --tc-cse --canonicalize | FileCheck %s
// RUN: tc-opt -tc-cse -canonicalize='max-iterations=5 top-down=true' %s | FileCheck %s
// RUN: tc-opt %s --pass-pipeline='builtin.module(tc-cse, func.func(cse,canonicalize{top-down=true}))' | FileCheck %s
// RUN: tc-opt %s --pass-pipeline 'tc-cse,canonicalize' -o %t && FileCheck %s < %t

// A pass for functions is nested without being asked.
// RUN: tc-opt %s --tc-cse --affine-scalrep --affine-loop-unroll --canonicalize | FileCheck %s

// PLAIN-LABEL: func.func @main
// PLAIN: arith.addi
// PLAIN: "tc.neg"
// PLAIN: "tc.neg"

// CHECK-LABEL: func.func @main
// CHECK-NEXT: %[[THREE:.*]] = arith.constant 3 : index
// CHECK-NEXT: %[[NEGATED:.*]] = "tc.neg"
// CHECK-NEXT: return %[[NEGATED]], %[[NEGATED]], %[[THREE]]
func.func @main(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>, index) {
  %one = arith.constant 1 : index
  %two = arith.constant 2 : index
  %three = arith.addi %one, %two : index
  %a = "tc.neg"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  %b = "tc.neg"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %a, %b, %three : tensor<4xf32>, tensor<4xf32>, index
}
