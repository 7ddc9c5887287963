// A product, a softmax and a second product become one kernel, in which the
// division comes last.
// RUN: kb-opt %s --kb-expand-ops --kb-fuse-chains | FileCheck %s

// CHECK:      %[[Y:.+]] = kb.kernel(%arg0, %arg1, %arg2)
// CHECK:        kb.contract [2, 40, 70] over [16] -> tensor<2x40x70xf32>
// CHECK:        kb.reduce max [2, 40] over [70]
// CHECK:        math.exp
// CHECK:        kb.reduce add [2, 40] over [70]
// CHECK-NOT:    arith.divf
// CHECK:        kb.contract [2, 40, 24] over [70]
// CHECK:        arith.divf
// CHECK:        kb.yield %{{.+}} : tensor<2x40x24xf16>
// CHECK-NEXT: }
// CHECK-NEXT: return %[[Y]]
func.func @main(%q: tensor<2x40x16xf16>, %k: tensor<2x16x70xf16>, %v: tensor<2x70x24xf16>)
    -> tensor<2x40x24xf16> {
  %s = kb.op "onnx.MatMul"(%q, %k) : (tensor<2x40x16xf16>, tensor<2x16x70xf16>) -> tensor<2x40x70xf16>
  %p = kb.op "onnx.Softmax"(%s) : (tensor<2x40x70xf16>) -> tensor<2x40x70xf16>
  %y = kb.op "onnx.MatMul"(%p, %v) : (tensor<2x40x70xf16>, tensor<2x70x24xf16>) -> tensor<2x40x24xf16>
  return %y : tensor<2x40x24xf16>
}
