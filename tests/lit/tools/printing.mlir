// RUN: tc-opt %s --tc-dce --canonicalize --mlir-print-ir-after-all -o %t 2>&1 | FileCheck %s --check-prefix=DUMP
// RUN: tc-opt %s --mlir-print-op-generic | FileCheck %s --check-prefix=GENERIC
// RUN: tc-opt %s --mlir-print-debuginfo | FileCheck %s --check-prefix=LOCATED
// RUN: tc-opt --help | FileCheck %s --check-prefix=HELP
// RUN: tc-opt --list-passes | FileCheck %s --check-prefix=UPSTREAM

// LOCATED: printing.mlir":8:1)
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %unused = "tc.neg"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %x : tensor<4xf32>
}

// DUMP: IR Dump After tc-dce
// DUMP-NOT: tc.neg
// DUMP: IR Dump After canonicalize
// DUMP: func.func @main

// GENERIC: "func.func"()

// HELP: --tensor-evolution
// HELP: --tc-cse

// UPSTREAM: --canonicalize
// UPSTREAM: --max-iterations
