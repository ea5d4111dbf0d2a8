// A part that fails does not stop the others, and its error names the line in the whole file.
// RUN: not tc-opt %s --split-input-file 2> %t | FileCheck %s
// RUN: FileCheck %s --check-prefix=ERROR < %t

// CHECK: @same_name(%{{.*}}: i32)
func.func @same_name(%x: i32) { return }

// -----

// ERROR: split.mlir:11:{{.*}} error: use of undeclared SSA value
func.func @broken() -> i32 { return %nothing : i32 }

// -----

// CHECK: @same_name(%{{.*}}: f32)
func.func @same_name(%x: f32) { return }
