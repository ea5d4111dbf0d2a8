// RUN: tc-opt %s --split-input-file --tc-fuse --tc-lower-to-linalg | FileCheck %s
// RUN: tc-opt %s --split-input-file --tc-fuse --tc-lower-to-linalg | tc-opt - --split-input-file --print-buffer-plan | FileCheck %s --check-prefix=PLAN
// RUN: tc-opt %s --split-input-file --target=cuda:sm_80 --tc-fuse --tc-lower-to-linalg --tc-lower-to-gpu | FileCheck %s --check-prefix=GPU

// A scan is the sum of the terms up to each position. Its producer and epilogue join it.
// CHECK: func.func private @scan_0
// CHECK: math.exp
// CHECK: iterator_types = ["parallel", "parallel", "parallel", "reduction"]
// CHECK: arith.cmpi sle
// CHECK-NEXT: arith.addf
// CHECK-NEXT: arith.select
// CHECK: math.log
// CHECK-LABEL: @scan_is_one_kernel
// CHECK-NEXT: call @scan_0
// CHECK-NEXT: return

// GPU: gpu.func @k0_scan_0_0
// GPU-COUNT-3: gpu.shuffle
// GPU-NOT: gpu.func
// GPU: func.func
!t = tensor<8x32xf32>
func.func @scan_is_one_kernel(%x: !t) -> !t {
  %0 = "tc.exp"(%x) : (!t) -> !t
  %1 = "tc.scan"(%0) {combiner = "add", axis = 1} : (!t) -> !t
  %2 = "tc.log"(%1) : (!t) -> !t
  return %2 : !t
}

// -----

// CHECK: func.func private @scatter_0
// CHECK: iterator_types = ["parallel", "parallel", "parallel", "reduction"]
// CHECK: arith.cmpi eq
// CHECK-NEXT: arith.select

// PLAN-LABEL: @scatters_in_a_loop_are_in_place: 0 static bytes, 0 slots
// PLAN-NEXT: copy argument 0 -> result 0
// PLAN-NEXT: @scatter_0 -> result 0
// PLAN-NOT: copy

// GPU: llvm.atomicrmw max {{.*}} : !llvm.ptr<1>, i32
!t = tensor<1024xf32>
func.func @scatters_in_a_loop_are_in_place(%x: !t, %parts: tensor<99xf32>, %at: tensor<99xi64>, %n: index) -> !t {
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c1 to %n step %c1 iter_args(%y = %x) -> !t {
    %0 = "tc.scatter"(%y, %parts, %at) {combiner = "assign", axis = 0} : (!t, tensor<99xf32>, tensor<99xi64>) -> !t
    scf.yield %0 : !t
  }
  return %r : !t
}

// -----

// PLAN-LABEL: @a_scatter_that_reads_its_target_is_not_in_place:
// PLAN-NEXT: @map_0 -> arena offset 0
// PLAN-NEXT: @scatter_1 -> result 0

// GPU-NOT: llvm.atomicrmw
!t = tensor<1024xf32>
func.func @a_scatter_that_reads_its_target_is_not_in_place(%x: !t, %at: tensor<1024xi64>) -> !t {
  %0 = "tc.exp"(%x) : (!t) -> !t
  %1 = "tc.scatter"(%0, %0, %at) {combiner = "add", axis = 0} : (!t, !t, tensor<1024xi64>) -> !t
  return %1 : !t
}

// -----

// A sort counts the keys that go before each one, and then finds the key of each rank.
// CHECK: func.func private @sort_0
// CHECK: arith.extui
// CHECK-NEXT: arith.addi
// CHECK: arith.cmpi eq
// CHECK: arith.select
func.func @sort(%x: tensor<?xf16>) -> tensor<?xi64> {
  %0 = "tc.sort"(%x) {axis = 0, descending = false} : (tensor<?xf16>) -> tensor<?xi64>
  return %0 : tensor<?xi64>
}
