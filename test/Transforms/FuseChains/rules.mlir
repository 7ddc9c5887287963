// RUN: kb-opt %s --kb-expand-ops --kb-fuse-chains --split-input-file | FileCheck %s

// Heads that share keys get an axis of their own, and the mask a map of its own.
// CHECK-LABEL: @causal_and_grouped
// CHECK-NEXT:  kb.kernel
// CHECK:         kb.contract [2, 2, 300, 300] over [16]
// CHECK:         kb.map [2, 2, 300, 300] -> tensor<2x2x300x300xi1>
func.func @causal_and_grouped(%q: tensor<1x4x300x16xf16>, %k: tensor<1x2x300x16xf16>)
    -> tensor<1x4x300x16xf16> {
  %y = kb.op "onnx.Attention"(%q, %k, %k) {is_causal = 1}
      : (tensor<1x4x300x16xf16>, tensor<1x2x300x16xf16>, tensor<1x2x300x16xf16>) -> tensor<1x4x300x16xf16>
  return %y : tensor<1x4x300x16xf16>
}

// -----

// Two layers share one summary of their mask.
// CHECK-LABEL: @mask_of_data
// CHECK:         kb.reduce {{.*}}min{{.*}}max{{.*}}add{{.*}} over [300]
// CHECK-NOT:     kb.reduce {{.*}}min
// CHECK-COUNT-2: kb.kernel
func.func @mask_of_data(%x: tensor<1x2x300x16xf16>, %mask: tensor<1x1x1x300xi1>) -> tensor<1x2x300x16xf16> {
  %y = kb.op "onnx.Attention"(%x, %x, %x, %mask)
      : (tensor<1x2x300x16xf16>, tensor<1x2x300x16xf16>, tensor<1x2x300x16xf16>, tensor<1x1x1x300xi1>) -> tensor<1x2x300x16xf16>
  %z = kb.op "onnx.Attention"(%y, %y, %y, %mask)
      : (tensor<1x2x300x16xf16>, tensor<1x2x300x16xf16>, tensor<1x2x300x16xf16>, tensor<1x1x1x300xi1>) -> tensor<1x2x300x16xf16>
  return %z : tensor<1x2x300x16xf16>
}

// -----

// CHECK-LABEL: @f32_stays_apart
// CHECK-NOT:   kb.kernel
func.func @f32_stays_apart(%x: tensor<1x2x40x16xf32>) -> tensor<1x2x40x16xf32> {
  %y = kb.op "onnx.Attention"(%x, %x, %x)
      : (tensor<1x2x40x16xf32>, tensor<1x2x40x16xf32>, tensor<1x2x40x16xf32>) -> tensor<1x2x40x16xf32>
  return %y : tensor<1x2x40x16xf32>
}

// -----

// CHECK-LABEL: @too_deep_for_shared_memory
// CHECK-NOT:   kb.kernel
func.func @too_deep_for_shared_memory(%a: tensor<2x40x256xf16>, %b: tensor<2x40x256xf16>, %c: tensor<2x40x256xf16>,
                                      %k: tensor<2x256x70xf16>, %v: tensor<2x70x24xf16>) -> tensor<2x40x24xf16> {
  %0 = kb.op "onnx.MatMul"(%a, %k) : (tensor<2x40x256xf16>, tensor<2x256x70xf16>) -> tensor<2x40x70xf16>
  %1 = kb.op "onnx.MatMul"(%b, %k) : (tensor<2x40x256xf16>, tensor<2x256x70xf16>) -> tensor<2x40x70xf16>
  %2 = kb.op "onnx.MatMul"(%c, %k) : (tensor<2x40x256xf16>, tensor<2x256x70xf16>) -> tensor<2x40x70xf16>
  %s = kb.op "onnx.Sum"(%0, %1, %2) : (tensor<2x40x70xf16>, tensor<2x40x70xf16>, tensor<2x40x70xf16>) -> tensor<2x40x70xf16>
  %y = kb.op "onnx.MatMul"(%s, %v) : (tensor<2x40x70xf16>, tensor<2x70x24xf16>) -> tensor<2x40x24xf16>
  return %y : tensor<2x40x24xf16>
}

// -----

// Keys that follow those of the past are joined first, so that copies can move them.
// CHECK-LABEL: @joined_keys_are_stored
// CHECK:       %[[KEYS:.+]] = kb.map [1, 2, 71, 16]
// CHECK:       kb.kernel(%arg0, %[[KEYS]])
func.func @joined_keys_are_stored(%x: tensor<1x2x1x16xbf16>, %past: tensor<1x2x70x16xbf16>) -> tensor<1x2x1x16xbf16> {
  %k = kb.op "onnx.Concat"(%past, %x) {axis = 2} : (tensor<1x2x70x16xbf16>, tensor<1x2x1x16xbf16>) -> tensor<1x2x71x16xbf16>
  %y = kb.op "onnx.Attention"(%x, %k, %k)
      : (tensor<1x2x1x16xbf16>, tensor<1x2x71x16xbf16>, tensor<1x2x71x16xbf16>) -> tensor<1x2x1x16xbf16>
  return %y : tensor<1x2x1x16xbf16>
}

// -----

// The gradients of two layers: the weights' would read the saved hidden layer by columns.
// CHECK-LABEL: @hidden_layer_read_across_its_rows
// CHECK-NOT:   kb.kernel
func.func @hidden_layer_read_across_its_rows(%g: tensor<512x32xf16>, %w: tensor<32x128xf16>, %saved: tensor<512x128xf16>,
                                             %x: tensor<512x32xf16>) -> tensor<128x32xf16> {
  %0 = kb.op "aten.mm"(%g, %w) : (tensor<512x32xf16>, tensor<32x128xf16>) -> tensor<512x128xf16>
  %1 = kb.op "aten.mul"(%0, %saved) : (tensor<512x128xf16>, tensor<512x128xf16>) -> tensor<512x128xf16>
  %2 = kb.op "aten.t"(%1) : (tensor<512x128xf16>) -> tensor<128x512xf16>
  %y = kb.op "aten.mm"(%2, %x) : (tensor<128x512xf16>, tensor<512x32xf16>) -> tensor<128x32xf16>
  return %y : tensor<128x32xf16>
}
