// RUN: tc-opt %s --tc-import --tc-fuse --tc-lower-to-linalg --tc-lower-to-cpu --tc-lower-to-llvm --target cpu:x86-64-v3 | FileCheck %s

// A reduction written in plain linalg.
// CHECK: tc.manifest
// CHECK: llvm.func internal @k0.generic_0.task0
// CHECK: llvm.fadd {{.*}} : vector<32xf32>
// CHECK: llvm.func @tc_entry_0
// CHECK-NOT: linalg
func.func @row_sums(%x: tensor<9x64xf32>, %start: tensor<9xf32>) -> tensor<9xf32> {
  %sums = linalg.reduce { arith.addf } ins(%x : tensor<9x64xf32>) outs(%start : tensor<9xf32>) dimensions = [1]
  return %sums : tensor<9xf32>
}
