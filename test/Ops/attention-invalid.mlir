// Each refusal of onnx.Attention and onnx.RotaryEmbedding.
// RUN: kb-opt %s --kb-expand-ops --split-input-file --verify-diagnostics

func.func @matrices(%a: tensor<2x3xf32>, %b: tensor<2x3xf32>, %c: tensor<2x3xf32>) {
  // expected-error @below {{'Q' has the shape [2, 3], must have rank 3 or 4}}
  kb.op "onnx.Attention"(%a, %b, %c)
      : (tensor<2x3xf32>, tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @no_head_count(%a: tensor<1x2x4xf32>, %b: tensor<1x2x4x4xf32>, %c: tensor<1x2x4x4xf32>) {
  // expected-error @below {{'q_num_heads' is 0, must divide the last size of 'Q', 4}}
  kb.op "onnx.Attention"(%a, %b, %c)
      : (tensor<1x2x4xf32>, tensor<1x2x4x4xf32>, tensor<1x2x4x4xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @uneven_sharing(%a: tensor<1x3x4x4xf32>, %b: tensor<1x2x4x4xf32>, %c: tensor<1x2x4x4xf32>) {
  // expected-error @below {{'K' has heads of the shape [1, 2, 4, 4], which do not fit the [1, 3, 4, 4] of 'Q'}}
  kb.op "onnx.Attention"(%a, %b, %c)
      : (tensor<1x3x4x4xf32>, tensor<1x2x4x4xf32>, tensor<1x2x4x4xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @fewer_values(%a: tensor<1x2x4x4xf32>, %b: tensor<1x2x4x4xf32>, %c: tensor<1x2x3x4xf32>) {
  // expected-error @below {{'V' has heads of the shape [1, 2, 3, 4], which do not fit the [1, 2, 4, 4] of 'K'}}
  kb.op "onnx.Attention"(%a, %b, %c)
      : (tensor<1x2x4x4xf32>, tensor<1x2x4x4xf32>, tensor<1x2x3x4xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @mask_of_other_queries(%a: tensor<1x2x4x4xf32>, %b: tensor<1x2x4x4xf32>, %c: tensor<1x2x4x4xf32>, %d: tensor<2x3xf32>) {
  // expected-error @below {{'attn_mask' has the shape [2, 3], must broadcast to [1, 2, 4, 4]}}
  kb.op "onnx.Attention"(%a, %b, %c, %d)
      : (tensor<1x2x4x4xf32>, tensor<1x2x4x4xf32>, tensor<1x2x4x4xf32>, tensor<2x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @past_keys_alone(%a: tensor<1x2x4x4xf32>, %b: tensor<1x2x4x4xf32>, %c: tensor<1x2x4x4xf32>, %d: tensor<1x2x4x4xf32>) {
  // expected-error @below {{'past_key' and 'past_value' must be given together}}
  kb.op "onnx.Attention"(%a, %b, %c, %d) {attn_mask}
      : (tensor<1x2x4x4xf32>, tensor<1x2x4x4xf32>, tensor<1x2x4x4xf32>, tensor<1x2x4x4xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @past_and_lengths(%a: tensor<1x2x4x4xf32>, %b: tensor<1x2x4x4xf32>, %c: tensor<1x2x4x4xf32>, %d: tensor<1x2x4x4xf32>, %e: tensor<1x2x4x4xf32>, %f: tensor<1xi64>) {
  // expected-error @below {{'nonpad_kv_seqlen' must not be given with 'past_key'}}
  kb.op "onnx.Attention"(%a, %b, %c, %d, %e, %f) {attn_mask}
      : (tensor<1x2x4x4xf32>, tensor<1x2x4x4xf32>, tensor<1x2x4x4xf32>, tensor<1x2x4x4xf32>, tensor<1x2x4x4xf32>, tensor<1xi64>) -> tensor<1xf32>
  return
}

// -----

func.func @negative_window(%a: tensor<1x2x4x4xf32>, %b: tensor<1x2x4x4xf32>, %c: tensor<1x2x4x4xf32>) {
  // expected-error @below {{'left_window_size' is -2, must be at least -1}}
  kb.op "onnx.Attention"(%a, %b, %c) {left_window_size = -2}
      : (tensor<1x2x4x4xf32>, tensor<1x2x4x4xf32>, tensor<1x2x4x4xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @unknown_stage(%a: tensor<1x2x4x4xf32>, %b: tensor<1x2x4x4xf32>, %c: tensor<1x2x4x4xf32>) {
  // expected-error @below {{'qk_matmul_output_mode' is 4, must be in [0, 4)}}
  kb.op "onnx.Attention"(%a, %b, %c) {qk_matmul_output_mode = 4}
      : (tensor<1x2x4x4xf32>, tensor<1x2x4x4xf32>, tensor<1x2x4x4xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @odd_rotation(%a: tensor<1x2x4x4xf32>, %b: tensor<2x3xf32>, %c: tensor<2x3xf32>) {
  // expected-error @below {{'rotary_embedding_dim' is 3, must be even and in [2, 4]}}
  kb.op "onnx.RotaryEmbedding"(%a, %b, %c) {rotary_embedding_dim = 3}
      : (tensor<1x2x4x4xf32>, tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @empty_table(%a: tensor<1x2x4x4xf32>, %b: tensor<0x2xf32>, %c: tensor<0x2xf32>, %d: tensor<1x4xi64>) {
  // expected-error @below {{'cos_cache' is empty}}
  kb.op "onnx.RotaryEmbedding"(%a, %b, %c, %d)
      : (tensor<1x2x4x4xf32>, tensor<0x2xf32>, tensor<0x2xf32>, tensor<1x4xi64>) -> tensor<1xf32>
  return
}
