// Edited IR is held to the case, although each of its launches is right for its own primitives.
// RUN: kb-run %s --emit op > %t.mlir
// RUN: kb-run %s --from %t.mlir | FileCheck %s --check-prefix=RIGHT
// RIGHT: attention passed
// RUN: sed 's/other = 1.000000e+00/other = 1.05/' %t.mlir > %t.wrong.mlir
// RUN: not kb-run %s --from %t.wrong.mlir | FileCheck %s --check-prefix=WRONG
// WRONG: attention failed
// WRONG: rounding

func.func @attention(%q: tensor<24x48xbf16>, %k: tensor<48x24xbf16>, %v: tensor<24x8xbf16>) -> tensor<24x8xbf16> {
  %scores = kb.op "aten.mm"(%q, %k) : (tensor<24x48xbf16>, tensor<48x24xbf16>) -> tensor<24x24xbf16>
  %weights = kb.op "onnx.Softmax"(%scores) : (tensor<24x24xbf16>) -> tensor<24x24xbf16>
  %mixed = kb.op "aten.mm"(%weights, %v) : (tensor<24x24xbf16>, tensor<24x8xbf16>) -> tensor<24x8xbf16>
  %y = kb.op "aten.mul"(%mixed) {other = 1.0} : (tensor<24x8xbf16>) -> tensor<24x8xbf16>
  return %y : tensor<24x8xbf16>
}
