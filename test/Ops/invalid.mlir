// What is refused before any definition is asked, or after it has answered.
// RUN: kb-opt %s --kb-expand-ops --split-input-file --verify-diagnostics

func.func @unknown_operator() {
  // expected-error @below {{unknown operator 'onnx.Nothing'}}
  kb.op "onnx.Nothing"()
      : () -> tensor<1xf32>
  return
}

// -----

func.func @unknown_parameter(%a: tensor<2x3xf32>, %b: tensor<3x4xf32>) {
  // expected-error @below {{'gamma' is not a parameter of onnx.MatMul, which has A, B}}
  kb.op "onnx.MatMul"(%a, %b) {gamma = 1}
      : (tensor<2x3xf32>, tensor<3x4xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @missing_input(%a: tensor<2x3xf32>) {
  // expected-error @below {{'B' is missing}}
  kb.op "onnx.MatMul"(%a)
      : (tensor<2x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @input_marked_absent(%a: tensor<2x3xf32>) {
  // expected-error @below {{'A' is missing}}
  kb.op "onnx.MatMul"(%a) {A}
      : (tensor<2x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @too_many_inputs(%a: tensor<2x3xf32>, %b: tensor<3x4xf32>, %c: tensor<2xf32>) {
  // expected-error @below {{onnx.MatMul takes 1 fewer inputs}}
  kb.op "onnx.MatMul"(%a, %b, %c)
      : (tensor<2x3xf32>, tensor<3x4xf32>, tensor<2xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @number_for_a_tensor(%a: tensor<2x3xf32>, %b: tensor<3x4xf32>) {
  // expected-error @below {{'C' must be a tensor}}
  kb.op "onnx.Gemm"(%a, %b) {C = 1}
      : (tensor<2x3xf32>, tensor<3x4xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @fraction_for_an_integer(%a: tensor<2x3xf32>, %b: tensor<3x4xf32>) {
  // expected-error @below {{'transA' must be an integer}}
  kb.op "onnx.Gemm"(%a, %b) {transA = 0.5}
      : (tensor<2x3xf32>, tensor<3x4xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @text_for_a_number(%a: tensor<2x3xf32>, %b: tensor<3x4xf32>) {
  // expected-error @below {{'alpha' must be a number}}
  kb.op "onnx.Gemm"(%a, %b) {alpha = "one"}
      : (tensor<2x3xf32>, tensor<3x4xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @fraction_in_a_list(%a: tensor<1x4x9xf32>) {
  // expected-error @below {{'image_shape' must be a list of integers}}
  kb.op "onnx.Col2Im"(%a) {image_shape = [4, 4.5]}
      : (tensor<1x4x9xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @dynamic_shape(%a: tensor<?x3xf32>, %b: tensor<3x4xf32>) {
  // expected-error @below {{'A' must have a static shape and one of kb's element types}}
  kb.op "onnx.MatMul"(%a, %b)
      : (tensor<?x3xf32>, tensor<3x4xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @negative_stride(%a: tensor<3xf32, #kb.layout<[-1], offset 2>>, %b: tensor<3x4xf32>) {
  // expected-error @below {{'A': 'strides' is [-1], must not be negative}}
  kb.op "onnx.MatMul"(%a, %b)
      : (tensor<3xf32, #kb.layout<[-1], offset 2>>, tensor<3x4xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @result_too_large(%a: tensor<16777216x1xf32>, %b: tensor<1x16777216xf32>) {
  // expected-error @below {{'Y': 'shape' is [16777216, 16777216], too large for memory}}
  kb.op "onnx.MatMul"(%a, %b)
      : (tensor<16777216x1xf32>, tensor<1x16777216xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @too_many_results(%a: tensor<2x3xf32>, %b: tensor<3x4xf32>) {
  // expected-error @below {{onnx.MatMul gives 1 outputs, not 2}}
  kb.op "onnx.MatMul"(%a, %b)
      : (tensor<2x3xf32>, tensor<3x4xf32>) -> (tensor<2x4xf32>, tensor<2x4xf32>)
  return
}

// -----

func.func @wrong_result_type(%a: tensor<2x3xf32>, %b: tensor<3x4xf32>) {
  // expected-error @below {{onnx.MatMul gives tensor<2x4xf32>, not tensor<4x2xf32>}}
  kb.op "onnx.MatMul"(%a, %b)
      : (tensor<2x3xf32>, tensor<3x4xf32>) -> tensor<4x2xf32>
  return
}
