// RUN: tc-compile %s --target cuda:sm_80 --emit gpu | FileCheck %s --check-prefix=MMA
// RUN: tc-compile %s --target rocm:gfx942 --emit gpu | FileCheck %s --check-prefix=MFMA
// RUN: tc-compile %s --target rocm:gfx1100 --emit gpu | FileCheck %s --check-prefix=WMMA

// Three steps are on their way before the loop starts, and each trip passes one barrier. The right
// operand has its depth first, so ldmatrix turns it.
// MMA: gpu.func
// MMA-COUNT-3: nvvm.cp.async.commit.group
// MMA: nvvm.cp.async.wait.group 2
// MMA: scf.for
// MMA: nvvm.ldmatrix {{.*}}mma_layout<row>
// MMA: nvvm.ldmatrix {{.*}}mma_layout<col>
// MMA: nvvm.cp.async.shared.global {{.*}} 16, cache = {{ *}}cg
// MMA-NOT: gpu.barrier
// MMA: nvvm.mma.sync
// MMA: nvvm.cp.async.wait.group 2
// MMA-NEXT: gpu.barrier
// MMA-NOT: gpu.barrier
// MMA: scf.yield
// The totals are added to the start, and leave as whole vectors.
// MMA: llvm.store {{.*}} {alignment = 16 : i64} : vector<4xf32>, !llvm.ptr<1>

// The next step waits in registers while this one is multiplied.
// MFMA: scf.for
// MFMA: llvm.load {{.*}} !llvm.ptr<1> -> vector<8xi16>
// MFMA: rocdl.mfma.f32.16x16x16f16
// MFMA: llvm.store {{.*}} !llvm.ptr<3>
// MFMA: gpu.barrier

// WMMA: rocdl.wmma.f32.16x16x16.f16
func.func @main(%x: tensor<512x1024xf16>, %y: tensor<1024x1024xf16>, %start: tensor<512x1024xf32>)
    -> tensor<512x1024xf32> {
  %sum = linalg.matmul ins(%x, %y : tensor<512x1024xf16>, tensor<1024x1024xf16>)
                       outs(%start : tensor<512x1024xf32>) -> tensor<512x1024xf32>
  return %sum : tensor<512x1024xf32>
}
