// Each refusal of onnx.Einsum.
// RUN: kb-opt %s --kb-expand-ops --split-input-file --verify-diagnostics

func.func @digit(%a: tensor<2x3xf32>) {
  // expected-error @below {{'equation' must have only letters and one '...' in a term}}
  kb.op "onnx.Einsum"(%a) {equation = "i1"}
      : (tensor<2x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @too_few_terms(%a: tensor<2x3xf32>, %b: tensor<2x3xf32>) {
  // expected-error @below {{'equation' has 1 terms, must have one for each of the 2 inputs}}
  kb.op "onnx.Einsum"(%a, %b) {equation = "ij->i"}
      : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @too_many_labels(%a: tensor<2x3xf32>) {
  // expected-error @below {{'equation' has 3 labels for input 0, which has the shape [2, 3]}}
  kb.op "onnx.Einsum"(%a) {equation = "ijk"}
      : (tensor<2x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @diagonal_of_oblong(%a: tensor<2x3xf32>) {
  // expected-error @below {{'equation' gives one label to axes of the sizes 2 and 3}}
  kb.op "onnx.Einsum"(%a) {equation = "ii"}
      : (tensor<2x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @new_label(%a: tensor<2x3xf32>) {
  // expected-error @below {{'equation' has 'k' in its output}}
  kb.op "onnx.Einsum"(%a) {equation = "ij->k"}
      : (tensor<2x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @mixed_types(%a: tensor<2xf32>, %b: tensor<2xf16>) {
  // expected-error @below {{'Inputs' holds float16, must hold numbers of one type}}
  kb.op "onnx.Einsum"(%a, %b) {equation = "i,i"}
      : (tensor<2xf32>, tensor<2xf16>) -> tensor<1xf32>
  return
}
