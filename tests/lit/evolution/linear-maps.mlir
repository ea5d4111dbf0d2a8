// RUN: tc-opt %s --print-tensor-evolution | FileCheck %s

// A chain passes through any linear map by an invariant.

!matrix = tensor<4x4xi32>
!vec = tensor<4xi32>
!cell = tensor<1xi32>
!int = tensor<i32>
!pair = tensor<2xi32>
!longs = tensor<4xi64>
!image = tensor<1x4x1x1xi32>
!features = tensor<1x3x1x1xi32>
!filter = tensor<2x1x1x1xi32>

// CHECK-LABEL: @views_and_sums
// CHECK: carry1 = rec(arg2, +, reduce(transpose(arg0)), +, reduce(transpose(arg1)))
func.func @views_and_sums(%x0: !matrix, %a: !matrix, %y0: !vec, %n: index) -> !vec {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0, %y = %y0) -> (!matrix, !vec) {
    %x1 = "tc.add"(%x, %a) : (!matrix, !matrix) -> !matrix
    %t = "tc.transpose"(%x) {order = [1, 0]} : (!matrix) -> !matrix
    %s = "tc.reduce"(%t) {combiner = "add", axes = [0]} : (!matrix) -> !vec
    %y1 = "tc.add"(%y, %s) : (!vec, !vec) -> !vec
    scf.yield %x1, %y1 : !matrix, !vec
  }
  return %r#1 : !vec
}

// CHECK-LABEL: @maximum_is_not_linear
// CHECK: carry1 = fold(arg2, +, reduce(rec(arg0, +, arg1)))
func.func @maximum_is_not_linear(%x0: !matrix, %a: !matrix, %y0: !vec, %n: index) -> !vec {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0, %y = %y0) -> (!matrix, !vec) {
    %x1 = "tc.add"(%x, %a) : (!matrix, !matrix) -> !matrix
    %s = "tc.reduce"(%x) {combiner = "max", axes = [0]} : (!matrix) -> !vec
    %y1 = "tc.add"(%y, %s) : (!vec, !vec) -> !vec
    scf.yield %x1, %y1 : !matrix, !vec
  }
  return %r#1 : !vec
}

// CHECK-LABEL: @slice_reshape_broadcast
// CHECK: carry1 = rec(arg2, +, reshape(slice(arg0, 1)), +, reshape(slice(arg1, 1)))
func.func @slice_reshape_broadcast(%x0: !vec, %a: !vec, %y0: !vec, %n: index) -> !vec {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0, %y = %y0) -> (!vec, !vec) {
    %x1 = "tc.add"(%x, %a) : (!vec, !vec) -> !vec
    %cell = "tc.slice"(%x) {starts = [1], shape = [1], steps = [1]} : (!vec) -> !cell
    %s = "tc.reshape"(%cell) {shape = []} : (!cell) -> !int
    %all = "tc.broadcast"(%s) {shape = [4]} : (!int) -> !vec
    %y1 = "tc.add"(%y, %all) : (!vec, !vec) -> !vec
    scf.yield %x1, %y1 : !vec, !vec
  }
  return %r#1 : !vec
}

// CHECK-LABEL: @invariant_part_of_a_concat_does_not_move
// CHECK: carry1 = rec(arg2, +, concat(arg0, arg1), +, concat(arg1, 0))
func.func @invariant_part_of_a_concat_does_not_move(%x0: !pair, %a: !pair, %y0: !vec, %n: index) -> !vec {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0, %y = %y0) -> (!pair, !vec) {
    %x1 = "tc.add"(%x, %a) : (!pair, !pair) -> !pair
    %both = "tc.concat"(%x, %a) {axis = 0} : (!pair, !pair) -> !vec
    %y1 = "tc.add"(%y, %both) : (!vec, !vec) -> !vec
    scf.yield %x1, %y1 : !pair, !vec
  }
  return %r#1 : !vec
}

// CHECK-LABEL: @nor_does_padding
// CHECK: carry1 = rec(arg2, +, pad(arg0, arg3), +, pad(arg1, 0))
func.func @nor_does_padding(%x0: !pair, %a: !pair, %y0: !vec, %fill: !int, %n: index) -> !vec {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0, %y = %y0) -> (!pair, !vec) {
    %x1 = "tc.add"(%x, %a) : (!pair, !pair) -> !pair
    %wide = "tc.pad"(%x, %fill) {low = [1], high = [1]} : (!pair, !int) -> !vec
    %y1 = "tc.add"(%y, %wide) : (!vec, !vec) -> !vec
    scf.yield %x1, %y1 : !pair, !vec
  }
  return %r#1 : !vec
}

// CHECK-LABEL: @gather_at_invariant_indices
// CHECK: carry1 = rec(arg2, +, gather(arg0, arg3), +, gather(arg1, arg3))
func.func @gather_at_invariant_indices(%x0: !vec, %a: !vec, %y0: !vec, %picks: !longs, %n: index) -> !vec {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0, %y = %y0) -> (!vec, !vec) {
    %x1 = "tc.add"(%x, %a) : (!vec, !vec) -> !vec
    %g = "tc.gather"(%x, %picks) {axis = 0} : (!vec, !longs) -> !vec
    %y1 = "tc.add"(%y, %g) : (!vec, !vec) -> !vec
    scf.yield %x1, %y1 : !vec, !vec
  }
  return %r#1 : !vec
}

// CHECK-LABEL: @gather_at_moving_indices_is_no_chain
// CHECK: carry1 = fold(arg2, +, gather(arg3, rec(arg0, +, arg1)))
func.func @gather_at_moving_indices_is_no_chain(%p0: !longs, %step: !longs, %y0: !vec, %table: !vec, %n: index) -> !vec {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%p = %p0, %y = %y0) -> (!longs, !vec) {
    %p1 = "tc.add"(%p, %step) : (!longs, !longs) -> !longs
    %g = "tc.gather"(%table, %p) {axis = 0} : (!vec, !longs) -> !vec
    %y1 = "tc.add"(%y, %g) : (!vec, !vec) -> !vec
    scf.yield %p1, %y1 : !longs, !vec
  }
  return %r#1 : !vec
}

// CHECK-LABEL: @matmul
// CHECK: carry1 = rec(arg2, +, contract(arg3, arg0), +, contract(arg3, arg1))
func.func @matmul(%x0: !vec, %a: !vec, %y0: !vec, %w: !matrix, %n: index) -> !vec {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0, %y = %y0) -> (!vec, !vec) {
    %x1 = "tc.add"(%x, %a) : (!vec, !vec) -> !vec
    %p = "tc.contract"(%w, %x) {equation = "ik,k->i"} : (!matrix, !vec) -> !vec
    %y1 = "tc.add"(%y, %p) : (!vec, !vec) -> !vec
    scf.yield %x1, %y1 : !vec, !vec
  }
  return %r#1 : !vec
}

// CHECK-LABEL: @convolution
// CHECK: carry1 = rec(arg2, +, conv(arg0, arg3), +, conv(arg1, arg3))
func.func @convolution(%x0: !image, %a: !image, %y0: !features, %w: !filter, %n: index) -> !features {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0, %y = %y0) -> (!image, !features) {
    %x1 = "tc.add"(%x, %a) : (!image, !image) -> !image
    %p = "tc.conv"(%x, %w) {strides = [1], dilations = [1]} : (!image, !filter) -> !features
    %y1 = "tc.add"(%y, %p) : (!features, !features) -> !features
    scf.yield %x1, %y1 : !image, !features
  }
  return %r#1 : !features
}

// CHECK-LABEL: @narrowing_commutes_with_wrapping
// CHECK: carry1 = rec(arg2, +, cast(arg0), +, cast(arg1))
func.func @narrowing_commutes_with_wrapping(%x0: !longs, %a: !longs, %y0: !vec, %n: index) -> !vec {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0, %y = %y0) -> (!longs, !vec) {
    %x1 = "tc.add"(%x, %a) : (!longs, !longs) -> !longs
    %c = "tc.cast"(%x) {dtype = i32} : (!longs) -> !vec
    %y1 = "tc.add"(%y, %c) : (!vec, !vec) -> !vec
    scf.yield %x1, %y1 : !longs, !vec
  }
  return %r#1 : !vec
}

// CHECK-LABEL: @widening_does_not
// CHECK: carry1 = fold(arg2, +, cast(rec(arg0, +, arg1)))
func.func @widening_does_not(%x0: !vec, %a: !vec, %y0: !longs, %n: index) -> !longs {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%x = %x0, %y = %y0) -> (!vec, !longs) {
    %x1 = "tc.add"(%x, %a) : (!vec, !vec) -> !vec
    %c = "tc.cast"(%x) {dtype = i64} : (!vec) -> !longs
    %y1 = "tc.add"(%y, %c) : (!longs, !longs) -> !longs
    scf.yield %x1, %y1 : !vec, !longs
  }
  return %r#1 : !longs
}
