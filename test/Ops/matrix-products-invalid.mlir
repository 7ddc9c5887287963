// Each refusal of the matrix products.
// RUN: kb-opt %s --kb-expand-ops --split-input-file --verify-diagnostics

func.func @bool_factors(%a: tensor<2x3xi1>, %b: tensor<3x4xi1>) {
  // expected-error @below {{'A' is bool, must be a number}}
  kb.op "onnx.MatMul"(%a, %b)
      : (tensor<2x3xi1>, tensor<3x4xi1>) -> tensor<1xf32>
  return
}

// -----

func.func @factors_of_two_types(%a: tensor<2x3xf32>, %b: tensor<3x4xf16>) {
  // expected-error @below {{'B' is float16, must be float32 as 'A' is}}
  kb.op "onnx.MatMul"(%a, %b)
      : (tensor<2x3xf32>, tensor<3x4xf16>) -> tensor<1xf32>
  return
}

// -----

func.func @scalar_factor(%a: tensor<2x3xf32>, %b: tensor<f32>) {
  // expected-error @below {{'B' is a scalar, must have rank 1 or more}}
  kb.op "onnx.MatMul"(%a, %b)
      : (tensor<2x3xf32>, tensor<f32>) -> tensor<1xf32>
  return
}

// -----

func.func @inner_sizes_differ(%a: tensor<2x3xf32>, %b: tensor<3x4xf32>) {
  // expected-error @below {{'B' has the shape [3, 4], which does not fit the shape [2, 3] of 'A'}}
  kb.op "onnx.Gemm"(%a, %b) {transB = 1}
      : (tensor<2x3xf32>, tensor<3x4xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @batches_do_not_broadcast(%a: tensor<5x2x3xf32>, %b: tensor<6x3x4xf32>) {
  // expected-error @below {{'B' has the shape [6, 3, 4], which does not fit the shape [5, 2, 3] of 'A'}}
  kb.op "onnx.MatMul"(%a, %b)
      : (tensor<5x2x3xf32>, tensor<6x3x4xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @gemm_by_a_batch(%a: tensor<2x3xf32>, %b: tensor<5x3x4xf32>) {
  // expected-error @below {{'B' has the shape [5, 3, 4], must have rank 2}}
  kb.op "onnx.Gemm"(%a, %b)
      : (tensor<2x3xf32>, tensor<5x3x4xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @addend_of_another_type(%a: tensor<2x3xf32>, %b: tensor<3x4xf32>, %c: tensor<4xf64>) {
  // expected-error @below {{'C' is float64, must be float32 as 'A' is}}
  kb.op "onnx.Gemm"(%a, %b, %c)
      : (tensor<2x3xf32>, tensor<3x4xf32>, tensor<4xf64>) -> tensor<1xf32>
  return
}

// -----

func.func @addend_does_not_broadcast(%a: tensor<2xf32>, %b: tensor<2x3xf32>, %c: tensor<3x4xf32>) {
  // expected-error @below {{'self' has the shape [2], must broadcast to [2, 4]}}
  kb.op "aten.addmm"(%a, %b, %c)
      : (tensor<2xf32>, tensor<2x3xf32>, tensor<3x4xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @mm_of_a_vector(%a: tensor<2x3xf32>, %b: tensor<3xf32>) {
  // expected-error @below {{'mat2' has the shape [3], must have rank 2}}
  kb.op "aten.mm"(%a, %b)
      : (tensor<2x3xf32>, tensor<3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @bmm_does_not_broadcast(%a: tensor<5x2x3xf32>, %b: tensor<1x3x4xf32>) {
  // expected-error @below {{'mat2' has 1 batches, must have the 5 of 'self'}}
  kb.op "aten.bmm"(%a, %b)
      : (tensor<5x2x3xf32>, tensor<1x3x4xf32>) -> tensor<1xf32>
  return
}
