// The refusals of elementwise operators, casts and creation.
// RUN: kb-opt %s --kb-expand-ops --split-input-file --verify-diagnostics

func.func @shapes_do_not_broadcast(%a: tensor<2x3xf32>, %b: tensor<4xf32>) {
  // expected-error @below {{'B' has the shape [4], which does not broadcast with [2, 3]}}
  kb.op "onnx.Add"(%a, %b)
      : (tensor<2x3xf32>, tensor<4xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @broadcast_too_large(%a: tensor<1073741824x1xf32>, %b: tensor<1073741824xf32>) {
  // expected-error @below {{'B':}}
  kb.op "onnx.Add"(%a, %b)
      : (tensor<1073741824x1xf32>, tensor<1073741824xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @onnx_does_not_promote(%a: tensor<2xf32>, %b: tensor<2xi32>) {
  // expected-error @below {{'B' is int32, must be float32 as 'A' is}}
  kb.op "onnx.Mul"(%a, %b)
      : (tensor<2xf32>, tensor<2xi32>) -> tensor<1xf32>
  return
}

// -----

func.func @sum_of_bools(%a: tensor<2xi1>, %b: tensor<2xi1>) {
  // expected-error @below {{'A' is bool, must be a number}}
  kb.op "onnx.Add"(%a, %b)
      : (tensor<2xi1>, tensor<2xi1>) -> tensor<1xf32>
  return
}

// -----

func.func @root_of_integers(%a: tensor<2xi32>) {
  // expected-error @below {{'X' is int32, must be a float}}
  kb.op "onnx.Sqrt"(%a)
      : (tensor<2xi32>) -> tensor<1xf32>
  return
}

// -----

func.func @bits_of_a_float(%a: tensor<2xi32>) {
  // expected-error @below {{'other' is float64, must be an integer or bool}}
  kb.op "aten.bitwise_and"(%a) {other = 0.5}
      : (tensor<2xi32>) -> tensor<1xf32>
  return
}

// -----

func.func @logic_on_integers(%a: tensor<2xi32>, %b: tensor<2xi32>) {
  // expected-error @below {{'A' is int32, must be bool}}
  kb.op "onnx.And"(%a, %b)
      : (tensor<2xi32>, tensor<2xi32>) -> tensor<1xf32>
  return
}

// -----

func.func @condition_of_floats(%a: tensor<2xf32>, %b: tensor<2xf32>, %c: tensor<2xf32>) {
  // expected-error @below {{'condition' is float32, must be bool}}
  kb.op "onnx.Where"(%a, %b, %c)
      : (tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @operand_is_a_string(%a: tensor<2xf32>) {
  // expected-error @below {{'other' must be a tensor or a number}}
  kb.op "aten.mul"(%a) {other = "two"}
      : (tensor<2xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @empty_list() {
  // expected-error @below {{'data' is missing}}
  kb.op "onnx.Max"()
      : () -> tensor<1xf32>
  return
}

// -----

func.func @fraction_scales_integers(%a: tensor<2xi32>, %b: tensor<2xi32>) {
  // expected-error @below {{'alpha' must be an integer, as the operands are}}
  kb.op "aten.add"(%a, %b) {alpha = 0.5}
      : (tensor<2xi32>, tensor<2xi32>) -> tensor<1xf32>
  return
}

// -----

func.func @in_place_would_grow(%a: tensor<1xf32>, %b: tensor<2xf32>) {
  // expected-error @below {{'self' has the shape [1], must have the result's [2]}}
  kb.op "aten.add_"(%a, %b)
      : (tensor<1xf32>, tensor<2xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @in_place_would_truncate(%a: tensor<2xi32>, %b: tensor<2xi32>) {
  // expected-error @below {{'self' is int32, which cannot hold a result of float32}}
  kb.op "aten.div_"(%a, %b)
      : (tensor<2xi32>, tensor<2xi32>) -> tensor<1xf32>
  return
}

// -----

func.func @unknown_mod(%a: tensor<2xi32>, %b: tensor<2xi32>) {
  // expected-error @below {{'fmod' is 2, must be 0 or 1}}
  kb.op "onnx.Mod"(%a, %b) {fmod = 2}
      : (tensor<2xi32>, tensor<2xi32>) -> tensor<1xf32>
  return
}

// -----

func.func @unknown_direction(%a: tensor<2xui8>, %b: tensor<2xui8>) {
  // expected-error @below {{'direction' is 'UP', must be one of LEFT, RIGHT}}
  kb.op "onnx.BitShift"(%a, %b) {direction = "UP"}
      : (tensor<2xui8>, tensor<2xui8>) -> tensor<1xf32>
  return
}

// -----

func.func @bound_is_a_vector(%a: tensor<2xf32>, %b: tensor<2xf32>) {
  // expected-error @below {{'min' has the shape [2], must have one element}}
  kb.op "onnx.Clip"(%a, %b)
      : (tensor<2xf32>, tensor<2xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @slope_is_larger(%a: tensor<2xf32>, %b: tensor<3x2xf32>) {
  // expected-error @below {{'slope' has the shape [3, 2], must broadcast to [2]}}
  kb.op "onnx.PRelu"(%a, %b)
      : (tensor<2xf32>, tensor<3x2xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @gate_would_broadcast(%a: tensor<2xf32>, %b: tensor<1xf32>) {
  // expected-error @below {{'B' has the shape [1], must have [2]}}
  kb.op "onnx.SwiGLU"(%a, %b)
      : (tensor<2xf32>, tensor<1xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @celu_by_zero(%a: tensor<2xf32>) {
  // expected-error @below {{'alpha' is 0}}
  kb.op "onnx.Celu"(%a) {alpha = 0.0}
      : (tensor<2xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @cast_to_float8_without_negative_zero(%a: tensor<2xf32>) {
  // expected-error @below {{'to' is 18, which is no element type that kb has}}
  kb.op "onnx.Cast"(%a) {to = 18}
      : (tensor<2xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @bitcast_to_another_width(%a: tensor<2xf32>) {
  // expected-error @below {{'to' is int64, must be as wide as the float32 of 'input'}}
  kb.op "onnx.BitCast"(%a) {to = 7}
      : (tensor<2xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @dropout_in_training(%a: tensor<2xf32>) {
  // expected-error @below {{'training_mode' is true, which needs random numbers}}
  kb.op "onnx.Dropout"(%a) {training_mode = 1}
      : (tensor<2xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @scales_do_not_fit_the_axis(%a: tensor<2x3xf32>, %b: tensor<2xf32>) {
  // expected-error @below {{'y_scale' has the shape [2], must have [3]}}
  kb.op "onnx.QuantizeLinear"(%a, %b)
      : (tensor<2x3xf32>, tensor<2xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @scales_do_not_fit_the_blocks(%a: tensor<2x5xi8>, %b: tensor<2x2xf32>) {
  // expected-error @below {{'x_scale' has the shape [2, 2], must have [2, 3]}}
  kb.op "onnx.DequantizeLinear"(%a, %b) {block_size = 2}
      : (tensor<2x5xi8>, tensor<2x2xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @range_never_moves() {
  // expected-error @below {{'delta' must not be 0}}
  kb.op "onnx.Range"() {start = 0, limit = 4, delta = 0}
      : () -> tensor<1xf32>
  return
}

// -----

func.func @range_over_all_integers() {
  // expected-error @below {{'limit':}}
  kb.op "onnx.Range"() {start = -9223372036854775807, limit = 9223372036854775807, delta = 1}
      : () -> tensor<1xf32>
  return
}

// -----

func.func @negative_size() {
  // expected-error @below {{'input':}}
  kb.op "onnx.ConstantOfShape"() {input = [2, -1]}
      : () -> tensor<1xf32>
  return
}

// -----

func.func @two_constants() {
  // expected-error @below {{must be given, and only one}}
  kb.op "onnx.Constant"() {value_int = 1, value_float = 1.0}
      : () -> tensor<1xf32>
  return
}
