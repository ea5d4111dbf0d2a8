// RUN: tc-opt %s --split-input-file --target cpu:x86-64-v3 --until=vector | FileCheck %s

// A tile of 6 rows by 2 vectors, with its accumulators as loop-carried values.
// CHECK-LABEL: private @k0.contract_0.task0(
// CHECK: %{{[0-9]+}}:12 = scf.for
// CHECK: llvm.intr.prefetch
// CHECK-COUNT-12: llvm.intr.fmuladd{{.*}} -> vector<8xf32>
// CHECK-NEXT: scf.yield
func.func @matmul(%x: tensor<120x256xf32>) -> tensor<120x256xf32> {
  %w = "tc.weight"() {name = "w", shape = [256, 256], dtype = f32} : () -> tensor<256x256xf32>
  %0 = "tc.contract"(%x, %w) {equation = "mk,kn->mn"} : (tensor<120x256xf32>, tensor<256x256xf32>) -> tensor<120x256xf32>
  return %0 : tensor<120x256xf32>
}

// -----

// Contiguous axes are one loop, and a static tail is a narrower vector.
// CHECK-LABEL: private @k0.map_0.task0(
// CHECK: scf.for
// CHECK-NOT: scf.for
// CHECK: math.exp {{.*}} : vector<16xf32>
// CHECK: math.exp {{.*}} : vector<3xf32>
// CHECK-NOT: masked
func.func @static_tail(%x: tensor<5x7xf32>) -> tensor<5x7xf32> {
  %0 = "tc.exp"(%x) : (tensor<5x7xf32>) -> tensor<5x7xf32>
  return %0 : tensor<5x7xf32>
}

// -----

// CHECK-LABEL: private @k0.map_0.task0(
// CHECK: scf.if
// CHECK: llvm.intr.masked.load
// CHECK: llvm.intr.masked.store
// CHECK-LABEL: func.func @tc_entry_0(%arg0: !llvm.ptr, %arg1: !llvm.ptr) -> i64
// CHECK: call @k0.map_0.recorded(
func.func @dynamic_tail(%x: tensor<?xf32>) -> tensor<?xf32> {
  %0 = "tc.exp"(%x) : (tensor<?xf32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}

// -----

// The first sweep keeps each exponential for the second.
// CHECK-LABEL: private @k0.rows_0.task0(
// CHECK: math.exp
// CHECK: vector.shuffle
// CHECK-NOT: math.exp
// CHECK: arith.divf
!t = tensor<8x64xf32>
func.func @rows(%x: !t) -> !t {
  %0 = "tc.exp"(%x) : (!t) -> !t
  %1 = "tc.reduce"(%0) {combiner = "add", axes = [1]} : (!t) -> tensor<8xf32>
  %2 = "tc.reshape"(%1) {shape = [8, 1]} : (tensor<8xf32>) -> tensor<8x1xf32>
  %3 = "tc.broadcast"(%2) {shape = [8, 64]} : (tensor<8x1xf32>) -> !t
  %4 = "tc.div"(%0, %3) : (!t, !t) -> !t
  return %4 : !t
}
