// Each refusal of onnx.Col2Im.
// RUN: kb-opt %s --kb-expand-ops --split-input-file --verify-diagnostics

func.func @input_of_rank_2(%a: tensor<4x9xf32>) {
  // expected-error @below {{'input' has the shape [4, 9], must have rank 3}}
  kb.op "onnx.Col2Im"(%a) {image_shape = [4, 4], block_shape = [2, 2]}
      : (tensor<4x9xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @no_spatial_axes(%a: tensor<1x4x9xf32>) {
  // expected-error @below {{'image_shape' has 0 entries, must have from 1 to 14}}
  kb.op "onnx.Col2Im"(%a) {image_shape = [], block_shape = []}
      : (tensor<1x4x9xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @negative_image(%a: tensor<1x4x9xf32>) {
  // expected-error @below {{'image_shape' is [-1, 4], must have entries in [0, 2^31)}}
  kb.op "onnx.Col2Im"(%a) {image_shape = [-1, 4], block_shape = [2, 2]}
      : (tensor<1x4x9xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @block_of_another_rank(%a: tensor<1x4x9xf32>) {
  // expected-error @below {{'block_shape' is [4], must have 2 entries}}
  kb.op "onnx.Col2Im"(%a) {image_shape = [4, 4], block_shape = [4]}
      : (tensor<1x4x9xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @zero_stride(%a: tensor<1x4x9xf32>) {
  // expected-error @below {{'strides' is [0, 1], must have entries in [1, 2^31)}}
  kb.op "onnx.Col2Im"(%a) {image_shape = [4, 4], block_shape = [2, 2], strides = [0, 1]}
      : (tensor<1x4x9xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @huge_dilation(%a: tensor<1x4x9xf32>) {
  // expected-error @below {{'dilations' is [1, 2147483648], must have entries in [1, 2^31)}}
  kb.op "onnx.Col2Im"(%a) {image_shape = [4, 4], block_shape = [2, 2], dilations = [1, 2147483648]}
      : (tensor<1x4x9xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @pads_for_one_side(%a: tensor<1x4x9xf32>) {
  // expected-error @below {{'pads' is [1, 1], must have 4 entries}}
  kb.op "onnx.Col2Im"(%a) {image_shape = [4, 4], block_shape = [2, 2], pads = [1, 1]}
      : (tensor<1x4x9xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @rows_are_not_whole_blocks(%a: tensor<1x6x9xf32>) {
  // expected-error @below {{'block_shape' is [2, 2], whose product must divide the 6 rows of 'input'}}
  kb.op "onnx.Col2Im"(%a) {image_shape = [4, 4], block_shape = [2, 2]}
      : (tensor<1x6x9xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @wrong_number_of_blocks(%a: tensor<1x4x8xf32>) {
  // expected-error @below {{'input' has the shape [1, 4, 8], must end in 9: the image holds [3, 3] blocks}}
  kb.op "onnx.Col2Im"(%a) {image_shape = [4, 4], block_shape = [2, 2]}
      : (tensor<1x4x8xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @image_too_large(%a: tensor<1x1x1xf32>) {
  // expected-error @below {{'image_shape': 'shape' is [1, 1, 16777216, 16777216], too large for memory}}
  kb.op "onnx.Col2Im"(%a) {image_shape = [16777216, 16777216], block_shape = [1, 1], strides = [16777216, 16777216]}
      : (tensor<1x1x1xf32>) -> tensor<1xf32>
  return
}
