// A call that is not legal stays, and kb-expand-ops says why.
// RUN: kb-opt %s --kb-fold-norms --kb-expand-ops -split-input-file -verify-diagnostics

!x = tensor<4x4xf32>
!c = tensor<4xf32>
func.func @layer_lacks_its_weight(%x: !x, %c: !c {kb.constant}) -> !x {
  // expected-error @below {{'B' is missing}}
  %y = kb.op "onnx.MatMul"(%x) : (!x) -> !x
  %z = kb.op "onnx.BatchNormalization"(%y, %c, %c, %c, %c) : (!x, !c, !c, !c, !c) -> !x
  return %z : !x
}

// -----

!x = tensor<4x4xf32>
!c = tensor<4xf32>
func.func @norm_lacks_its_variance(%x: !x, %w: !x {kb.constant}, %c: !c {kb.constant}) -> !x {
  %y = kb.op "onnx.MatMul"(%x, %w) : (!x, !x) -> !x
  // expected-error @below {{is missing}}
  %z = kb.op "onnx.BatchNormalization"(%y, %c, %c, %c) : (!x, !c, !c, !c) -> !x
  return %z : !x
}
