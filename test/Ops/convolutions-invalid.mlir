// RUN: kb-opt %s --kb-expand-ops -split-input-file -verify-diagnostics

func.func @no_image_axis(%x: tensor<2x4xf32>, %w: tensor<4x4xf32>) {
  // expected-error @below {{must have a rank from 3 to 8}}
  %y = kb.op "onnx.Conv"(%x, %w) {} : (tensor<2x4xf32>, tensor<4x4xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @groups_do_not_divide_the_filters(%x: tensor<1x4x5xf32>, %w: tensor<3x2x1xf32>) {
  // expected-error @below {{'group' is 2, must divide the 3 filters of 'W'}}
  %y = kb.op "onnx.Conv"(%x, %w) {group = 2} : (tensor<1x4x5xf32>, tensor<3x2x1xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @other_channels(%x: tensor<1x3x5xf32>, %w: tensor<4x4x1xf32>) {
  // expected-error @below {{'X' has 3 channels, must have the 4}}
  %y = kb.op "onnx.Conv"(%x, %w) {} : (tensor<1x3x5xf32>, tensor<4x4x1xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @no_tap(%x: tensor<1x4x5xf32>, %w: tensor<4x4x0xf32>) {
  // expected-error @below {{must have a tap on each axis}}
  %y = kb.op "onnx.Conv"(%x, %w) {} : (tensor<1x4x5xf32>, tensor<4x4x0xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @window_past_the_image(%x: tensor<1x4x5xf32>, %w: tensor<4x4x3xf32>) {
  // expected-error @below {{gives a window of 7 pixels, must fit in the 5}}
  %y = kb.op "onnx.Conv"(%x, %w) {dilations = [3]} : (tensor<1x4x5xf32>, tensor<4x4x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @kernel_shape_differs(%x: tensor<1x4x5xf32>, %w: tensor<4x4x3xf32>) {
  // expected-error @below {{'kernel_shape' is [2], must be the [3] of 'W'}}
  %y = kb.op "onnx.Conv"(%x, %w) {kernel_shape = [2]} : (tensor<1x4x5xf32>, tensor<4x4x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @pads_with_auto_pad(%x: tensor<1x4x5xf32>, %w: tensor<4x4x3xf32>) {
  // expected-error @below {{must not be given with 'auto_pad'}}
  %y = kb.op "onnx.Conv"(%x, %w) {pads = [1, 1], auto_pad = "VALID"} : (tensor<1x4x5xf32>, tensor<4x4x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @pads_leave_no_image(%x: tensor<1x4x2xf32>, %w: tensor<4x4x1xf32>) {
  // expected-error @below {{'pads' gives an image of [0]}}
  %y = kb.op "onnx.ConvTranspose"(%x, %w) {pads = [1, 1]} : (tensor<1x4x2xf32>, tensor<4x4x1xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @output_padding_past_the_stride(%x: tensor<1x4x2xf32>, %w: tensor<4x4x1xf32>) {
  // expected-error @below {{must be less than 'stride' or 'dilation'}}
  %y = kb.op "aten.convolution"(%x, %w) {bias, transposed = 1, output_padding = [1]} : (tensor<1x4x2xf32>, tensor<4x4x1xf32>) -> tensor<1xf32>
  return
}
