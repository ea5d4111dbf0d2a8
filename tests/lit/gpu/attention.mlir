// RUN: tc-opt %s --until=linalg | FileCheck %s --check-prefix=MARK
// RUN: tc-opt %s --until=linalg | tc-opt --until=gpu --target cuda:sm_80 | FileCheck %s
// RUN: tc-opt %s --until=gpu --target rocm:gfx942 | FileCheck %s --check-prefix=AMD

// Two heads of keys and values serve eight heads of queries, and are read in place. The mark on the
// scores survives as text.
// MARK: tc.attention_scores = "causal"
// MARK: func.func @grouped
// MARK-NEXT: call @attention_0({{.*}}tensor<2x1x200x16xf16>
// MARK-NEXT: return

// One launch, which loops over tiles of keys. The values arrive while the scores are computed.
// CHECK: gpu.func
// CHECK: nvvm.cp.async.shared.global
// CHECK: scf.for
// CHECK: gpu.barrier
// CHECK: nvvm.cp.async.shared.global
// CHECK: nvvm.mma.sync
// CHECK: llvm.nvvm.ex2.approx.ftz.f32
// CHECK: nvvm.cp.async.wait.group 0
// CHECK: gpu.barrier
// CHECK: nvvm.mma.sync
// CHECK: scf.yield
// CHECK-NOT: gpu.func
// CHECK: func.func @tc_entry_0

// AMD: gpu.func
// AMD: rocdl.mfma.f32.16x16x16f16
// AMD: llvm.amdgcn.exp2.f32
// AMD: rocdl.mfma.f32.16x16x16f16
// AMD-NOT: gpu.func
func.func @grouped(%q: tensor<8x200x16xf16>, %kv: tensor<2x1x200x16xf16>) -> tensor<8x200x16xf16> {
  %copies = "tc.broadcast"(%kv) {shape = [2, 4, 200, 16]}
      : (tensor<2x1x200x16xf16>) -> tensor<2x4x200x16xf16>
  %k = "tc.reshape"(%copies) {shape = [8, 200, 16]}
      : (tensor<2x4x200x16xf16>) -> tensor<8x200x16xf16>
  %r = "tc.attention"(%q, %k, %k) {scale = 0.25 : f64, causal = true}
      : (tensor<8x200x16xf16>, tensor<8x200x16xf16>, tensor<8x200x16xf16>) -> tensor<8x200x16xf16>
  return %r : tensor<8x200x16xf16>
}
