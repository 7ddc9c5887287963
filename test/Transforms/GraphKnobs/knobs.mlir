// RUN: kb-opt %s --kb-pipeline=last=kernel -split-input-file -verify-diagnostics | FileCheck %s

!m = tensor<64x64xf16>
// CHECK-LABEL: @an_epilogue_stays_apart_behind_later_maps
// CHECK:         kb.contract
// CHECK-NOT:     math.erf
// CHECK:         kb.kernel
// CHECK:         math.erf
module attributes {kb.knobs = {fuse.1 = false}} {
  func.func @an_epilogue_stays_apart_behind_later_maps(%a: !m, %b: !m) -> !m {
    %p = kb.op "onnx.MatMul"(%a, %b) : (!m, !m) -> !m
    %e = kb.op "onnx.Erf"(%p) : (!m) -> !m
    %n = kb.op "onnx.Neg"(%e) : (!m) -> !m
    return %n : !m
  }
}

// -----

!m = tensor<64x64xf32>
// CHECK-LABEL: @what_is_set_is_not_listed
// CHECK-COUNT-2: kb.kernel
// CHECK-NOT:     kb.kernel
// expected-remark@unknown {{inline.3=off}}
module attributes {kb.knobs = {inline.0 = false}, kb.list_knobs} {
  func.func @what_is_set_is_not_listed(%x: !m) -> !m {
    %a = kb.op "onnx.Exp"(%x) : (!m) -> !m
    %t = kb.op "onnx.Transpose"(%a) : (!m) -> !m
    %s = kb.op "onnx.Add"(%a, %t) : (!m, !m) -> !m
    %b = kb.op "onnx.Tanh"(%s) : (!m) -> !m
    %u = kb.op "onnx.Transpose"(%b) : (!m) -> !m
    %c = kb.op "onnx.Mul"(%b, %u) : (!m, !m) -> !m
    return %c : !m
  }
}

// -----

!x = tensor<1x8x12x12xf16>
!w = tensor<8x8x3x3xf16>
// CHECK-LABEL: @a_small_convolution_packs
// CHECK-COUNT-2: kb.map
// CHECK:         kb.contract
module attributes {kb.knobs = {pack.0 = true}} {
  func.func @a_small_convolution_packs(%x: !x, %w: !w) -> !x {
    %y = kb.op "onnx.Conv"(%x, %w) {pads = [1, 1, 1, 1]} : (!x, !w) -> !x
    return %y : !x
  }
}

// -----

!x = tensor<1x8x12x12xf16>
!w = tensor<8x8x3x3xf16>
// CHECK-LABEL: @channels_stay_first
// CHECK-NOT:     kb.layout
// CHECK:         return
module attributes {kb.knobs = {layout.0 = false}} {
  func.func @channels_stay_first(%x: !x, %w: !w) -> !x {
    %r = kb.op "onnx.Sin"(%x) : (!x) -> !x
    %y = kb.op "onnx.Conv"(%r, %w) {pads = [1, 1, 1, 1]} : (!x, !w) -> !x
    return %y : !x
  }
}

// -----

!m = tensor<2048x2048xf32>
// CHECK-LABEL: @f32_stays_whole
// CHECK-NOT:     bf16
// CHECK:         return
module attributes {kb.knobs = {pieces.0 = false}} {
  func.func @f32_stays_whole(%a: !m, %b: !m) -> !m {
    %p = kb.op "onnx.MatMul"(%a, %b) : (!m, !m) -> !m
    return %p : !m
  }
}
