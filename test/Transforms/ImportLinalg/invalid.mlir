// RUN: kb-opt %s --kb-pipeline -split-input-file -verify-diagnostics
// RUN: not kb-run %s | FileCheck %s

// CHECK: line [[#@LINE+3]]: math.exp has tensor<?xf32>
func.func @dynamic_shape(%x: tensor<?xf32>) -> tensor<?xf32> {
  // expected-error @below {{math.exp has tensor<?xf32>, must have tensors with a static shape}}
  %y = math.exp %x : tensor<?xf32>
  return %y : tensor<?xf32>
}

// -----

func.func @recurrence(%x: tensor<8xf32>, %start: tensor<f32>) -> tensor<f32> {
  // expected-error @below {{kb cannot lower linalg.reduce: its result 0 must be a sum, product}}
  %y = linalg.reduce ins(%x : tensor<8xf32>) outs(%start : tensor<f32>) dimensions = [0]
    (%v: f32, %acc: f32) {
      %scaled = arith.mulf %acc, %v : f32
      %next = arith.addf %scaled, %acc : f32
      linalg.yield %next : f32
    }
  return %y : tensor<f32>
}

// -----

func.func @diagonal(%x: tensor<8xf32>, %into: tensor<8x8xf32>) -> tensor<8x8xf32> {
  // expected-error @below {{each axis of its result must be one whole loop}}
  %y = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i, i)>],
                       iterator_types = ["parallel"]}
      ins(%x : tensor<8xf32>) outs(%into : tensor<8x8xf32>) {
  ^bb0(%v: f32, %old: f32):
    linalg.yield %v : f32
  } -> tensor<8x8xf32>
  return %y : tensor<8x8xf32>
}

// -----

func.func @branch_in_a_body(%holds: tensor<i1>) -> tensor<8xi1> {
  %y = tensor.generate {
  ^bb0(%i: index):
    %c = tensor.extract %holds[] : tensor<i1>
    // expected-error @below {{kb cannot lower scf.if among scalar operations}}
    scf.if %c {
    }
    tensor.yield %c : i1
  } : tensor<8xi1>
  return %y : tensor<8xi1>
}

// -----

func.func @function_with_no_lowering(%x: tensor<8xi32>) -> tensor<8xi32> {
  // expected-error @below {{kb cannot lower math.ipowi}}
  %y = math.ipowi %x, %x : tensor<8xi32>
  return %y : tensor<8xi32>
}

// -----

func.func @scalar_argument(%v: f32) -> tensor<8xf32> {
  // expected-error @below {{tensor.splat takes a scalar from outside}}
  %y = tensor.splat %v : tensor<8xf32>
  return %y : tensor<8xf32>
}

// -----

func.func @scalar_result(%x: tensor<f32>) -> f32 {
  // expected-error @below {{kb cannot lower tensor.extract}}
  %v = tensor.extract %x[] : tensor<f32>
  return %v : f32
}

// -----

func.func @packing(%x: tensor<8xf32>, %into: tensor<2x4xf32>) -> tensor<2x4xf32> {
  // expected-error @below {{kb cannot lower linalg.pack}}
  %y = linalg.pack %x inner_dims_pos = [0] inner_tiles = [4] into %into
      : tensor<8xf32> -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}

// -----

func.func @buffers(%x: memref<8xf32>, %y: memref<8xf32>) {
  // expected-error @below {{linalg.copy has memref<8xf32>}}
  linalg.copy ins(%x : memref<8xf32>) outs(%y : memref<8xf32>)
  return
}
