// This pass asserts on a factor of 0, which aborts the process that runs it.
// RUN: not tc-opt %s --affine-loop-unroll-jam='unroll-jam-factor=0' 2>&1 | FileCheck %s

// CHECK: tc-opt: error: crashed while running affine-loop-unroll-jam on {{.*}}abort.mlir
func.func @fill(%buffer: memref<8xf32>, %x: f32) {
  affine.for %i = 0 to 8 {
    affine.store %x, %buffer[%i] : memref<8xf32>
  }
  return
}
