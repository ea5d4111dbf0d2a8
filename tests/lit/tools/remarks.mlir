// RUN: tc-opt %s --transform-interpreter --verify-diagnostics
// RUN: tc-opt %s --transform-interpreter -o %t 2>&1 | FileCheck %s

// CHECK: remarks.mlir:6:1: remark: hello
// expected-remark @below {{hello}}
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    transform.debug.emit_remark_at %root, "hello" : !transform.any_op
    transform.yield
  }
}
