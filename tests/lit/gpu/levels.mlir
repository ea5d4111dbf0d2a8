// RUN: tc-compile %s --target cuda:sm_80 --emit gpu | FileCheck %s --check-prefix=GPU
// RUN: tc-compile %s --target cuda:sm_80 --emit llvm | FileCheck %s --check-prefix=NVVM
// RUN: tc-compile %s --target cuda:sm_90 --emit ptx | FileCheck %s --check-prefix=PTX
// RUN: tc-compile %s --target rocm:gfx942 --emit llvm | FileCheck %s --check-prefix=ROCDL
// RUN: tc-compile %s --target rocm:gfx1100 --emit asm | FileCheck %s --check-prefix=AMD
// RUN: not tc-compile %s --target rocm:gfx942 --emit ptx 2>&1 | FileCheck %s --check-prefix=NO-PTX
// RUN: not tc-compile %s --emit gpu 2>&1 | FileCheck %s --check-prefix=NO-GPU

// A block for each row: 16-byte loads, shuffles within warps, and shared memory between them.
// GPU: gpu.module @device
// GPU: gpu.func @k0_rows_0_0({{.*}}) kernel attributes {known_block_size = array<i32: 256, 1, 1>}
// GPU: llvm.load {{.*}} {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
// GPU: gpu.shuffle
// GPU: llvm.store {{.*}} : f32, !llvm.ptr<3>
// GPU: gpu.barrier
// GPU: func.func @tc_entry_0

// NVVM: llvm.func @k0_rows_0_0({{.*}} nvvm.kernel
// NVVM: nvvm.shfl.sync bfly
// NVVM: nvvm.barrier0
// NVVM: llvm.func @tc_entry_0

// The product is rounded before the sum, as it was written.
// PTX: .target sm_90
// PTX: .entry k0_rows_0_0
// PTX: ld.global.nc.v4
// PTX: mul.rn.f32
// PTX: shfl.sync.bfly
// PTX: bar.sync

// ROCDL: llvm.func @k0_rows_0_0({{.*}} rocdl.kernel
// ROCDL: rocdl.ds_bpermute
// ROCDL: rocdl.barrier

// AMD: amdgcn-amd-amdhsa--gfx1100
// AMD: global_load_b128
// AMD: ds_bpermute_b32
// AMD: s_barrier

// NO-PTX: --emit ptx needs an NVIDIA target
// NO-GPU: the target cpu has no stage 'gpu'
func.func @main(%x: tensor<9x1024xf32>) -> tensor<9xf32> {
  %squares = "tc.mul"(%x, %x) : (tensor<9x1024xf32>, tensor<9x1024xf32>) -> tensor<9x1024xf32>
  %sums = "tc.reduce"(%squares) {combiner = "add", axes = [1]} : (tensor<9x1024xf32>) -> tensor<9xf32>
  return %sums : tensor<9xf32>
}
