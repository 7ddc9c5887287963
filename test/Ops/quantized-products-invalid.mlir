// Refusals of the quantised and the grouped products.
// RUN: kb-opt %s --kb-expand-ops --split-input-file --verify-diagnostics

func.func @floats(%a: tensor<2x3xf32>, %b: tensor<2x3xf32>) {
  // expected-error @below {{'A' must be int8 or uint8}}
  kb.op "onnx.MatMulInteger"(%a, %b)
      : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @inner_sizes(%a: tensor<2x3xi8>, %b: tensor<1x3xi8>) {
  // expected-error @below {{'B' has the shape [1, 3], which does not fit the shape [2, 3] of 'A'}}
  kb.op "onnx.MatMulInteger"(%a, %b)
      : (tensor<2x3xi8>, tensor<1x3xi8>) -> tensor<1xf32>
  return
}

// -----

func.func @zero_point_for_each_column(%a: tensor<2x3xi8>, %b: tensor<3x2xi8>, %c: tensor<3xi8>) {
  // expected-error @below {{'a_zero_point' has the shape [3], must have one element, or one for each row}}
  kb.op "onnx.MatMulInteger"(%a, %b, %c)
      : (tensor<2x3xi8>, tensor<3x2xi8>, tensor<3xi8>) -> tensor<1xf32>
  return
}

// -----

func.func @wide_operand(%a: tensor<2x3xf16>, %b: tensor<3x2xf8E4M3FN>, %c: tensor<f32>, %d: tensor<f32>) {
  // expected-error @below {{'self' is float16, must be a float of 8 bits}}
  kb.op "aten._scaled_mm"(%a, %b, %c, %d)
      : (tensor<2x3xf16>, tensor<3x2xf8E4M3FN>, tensor<f32>, tensor<f32>) -> tensor<1xf32>
  return
}

// -----

func.func @scale_for_each_term(%a: tensor<2x3xf8E4M3FN>, %b: tensor<3x2xf8E4M3FN>, %c: tensor<2x3xf32>, %d: tensor<f32>) {
  // expected-error @below {{'scale_a' has the shape [2, 3], must have one scale for the matrix}}
  kb.op "aten._scaled_mm"(%a, %b, %c, %d)
      : (tensor<2x3xf8E4M3FN>, tensor<3x2xf8E4M3FN>, tensor<2x3xf32>, tensor<f32>) -> tensor<1xf32>
  return
}

// -----

func.func @weights_of_another_depth(%a: tensor<2x3xf16>, %b: tensor<4x5xi8>, %c: tensor<4xf16>) {
  // expected-error @below {{'mat2' has the shape [4, 5], which does not fit the shape [2, 3]}}
  kb.op "aten._weight_int8pack_mm"(%a, %b, %c)
      : (tensor<2x3xf16>, tensor<4x5xi8>, tensor<4xf16>) -> tensor<1xf32>
  return
}

// -----

func.func @group_of_48(%a: tensor<2x96xbf16>, %b: tensor<1x3x32x1xi32>, %c: tensor<2x8x2xbf16>) {
  // expected-error @below {{'qGroupSize' is 48, must be 32, 64, 128 or 256}}
  kb.op "aten._weight_int4pack_mm"(%a, %b, %c) {qGroupSize = 48}
      : (tensor<2x96xbf16>, tensor<1x3x32x1xi32>, tensor<2x8x2xbf16>) -> tensor<1xf32>
  return
}

// -----

func.func @too_few_codes(%a: tensor<2x32xf16>, %b: tensor<4x8xui8>, %c: tensor<4xf16>) {
  // expected-error @below {{'B' has 32 elements, must have 64}}
  kb.op "onnx.com.microsoft.MatMulNBits"(%a, %b, %c) {K = 32, N = 4, block_size = 32}
      : (tensor<2x32xf16>, tensor<4x8xui8>, tensor<4xf16>) -> tensor<1xf32>
  return
}

// -----

func.func @offset_for_each_row(%a: tensor<5x3xbf16>, %b: tensor<2x3x4xbf16>, %c: tensor<5xi32>) {
  // expected-error @below {{'offs' has the shape [5], must}}
  kb.op "aten._grouped_mm"(%a, %b, %c)
      : (tensor<5x3xbf16>, tensor<2x3x4xbf16>, tensor<5xi32>) -> tensor<1xf32>
  return
}
