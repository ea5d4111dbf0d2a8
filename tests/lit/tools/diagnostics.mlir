// RUN: tc-opt %s --split-input-file --verify-diagnostics

func.func @same_line() -> i32 {
  return %nothing : i32 // expected-error {{undeclared SSA value}}
}

// -----

func.func @our_verifier(%x: tensor<4xf32>, %y: tensor<4xi32>) {
  // expected-error @+1 {{needs one dtype}}
  %sum = "tc.add"(%x, %y) : (tensor<4xf32>, tensor<4xi32>) -> tensor<4xf32>
  return
}

// -----

func.func @upstream_verifier(%x: f32) -> i32 {
  return %x : f32
  // expected-error @-1 {{doesn't match function result type}}
}

// -----

func.func @below_skips_other_expectations(%x: f32) -> i32 {
  // expected-error @below {{type of return operand}}
  // expected-error-re @below {{operand {{[0-9]+}} ('f32')}}
  return %x : f32
  // expected-error @above {{result type}}
}

// -----

func.func @nothing_is_wrong() { return }
