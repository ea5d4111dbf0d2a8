// RUN: tc-opt %s --split-input-file --verify-diagnostics

func.func @a_question_mark_may_hide_a_known_size(%x: tensor<4xf32>) -> tensor<?xf32> {
  %y = "tc.exp"(%x) : (tensor<4xf32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}

// -----

func.func @unequal_shapes(%x: tensor<4xf32>, %y: tensor<5xf32>) {
  // expected-error @+1 {{add needs equal shapes, got [4] and [5]}}
  %z = "tc.add"(%x, %y) : (tensor<4xf32>, tensor<5xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @no_promotion(%x: tensor<4xf32>, %y: tensor<4xf64>) {
  // expected-error @+1 {{mul needs one dtype}}
  %z = "tc.mul"(%x, %y) : (tensor<4xf32>, tensor<4xf64>) -> tensor<4xf64>
  return
}

// -----

func.func @inner_sizes(%x: tensor<8x64xf32>, %y: tensor<32x64xf32>) {
  // expected-error @+1 {{a product needs equal inner sizes, got 64 and 32}}
  %z = "tc.contract"(%x, %y) {equation = "mk,kn->mn"} : (tensor<8x64xf32>, tensor<32x64xf32>) -> tensor<8x64xf32>
  return
}

// -----

func.func @slice_past_the_end(%x: tensor<4xf32>) {
  // expected-error @+1 {{index 4 is out of range for an axis of size 4}}
  %y = "tc.slice"(%x) {starts = [2], shape = [2], steps = [2]} : (tensor<4xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @irdl_requires_attributes(%x: tensor<4xf32>) {
  // expected-error @+1 {{"axes" is expected but not provided}}
  %y = "tc.flip"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return
}
