// The pass picks each form, and every form gives the values of the one that it would pick.

// RUN: kb-opt %s --kb-expand-ops | FileCheck %s --check-prefix=AUTO --implicit-check-not=kb.scatter --implicit-check-not=f64
// AUTO: func.func @scattered_sum

// DEFINE: %{options} = scatter-sum=in-place concat-launches=2 mean-first=0
// RUN: kb-opt %s --kb-expand-ops='%{options}' | FileCheck %s
// RUN: kb-run %s --pass-pipeline 'kb-expand-ops{%{options}}'
// RUN: kb-run %s --pass-pipeline 'kb-expand-ops{scatter-sum=compact-rows concat-launches=9}'

// RUN: not kb-opt %s --kb-expand-ops=scatter-sum=quick 2>&1 | FileCheck %s --check-prefix=BAD
// BAD: scatter-sum is 'quick', must be auto, in-place, search or compact-rows

// CHECK-LABEL: func.func @scattered_sum
// CHECK:         kb.scatter add
func.func @scattered_sum(%x: tensor<9x4xf16>, %at: tensor<6xi64>, %rows: tensor<6x4xf16>) -> tensor<9x4xf16> {
  %y = kb.op "aten.index_add"(%x, %at, %rows) {dim = 0} : (tensor<9x4xf16>, tensor<6xi64>, tensor<6x4xf16>) -> tensor<9x4xf16>
  return %y : tensor<9x4xf16>
}

// CHECK-LABEL:   func.func @concatenation
// CHECK-COUNT-2:   kb.scatter
func.func @concatenation(%a: tensor<3xf32>, %b: tensor<5xf32>) -> tensor<11xf32> {
  %y = kb.op "onnx.Concat"(%a, %b, %a) {axis = 0} : (tensor<3xf32>, tensor<5xf32>, tensor<3xf32>) -> tensor<11xf32>
  return %y : tensor<11xf32>
}

// CHECK-LABEL: func.func @variance
// CHECK:         kb.reduce add, add {{.*}}xf64>
func.func @variance(%x: tensor<2x49xf32>, %scale: tensor<49xf32>) -> tensor<2x49xf32> {
  %y = kb.op "onnx.LayerNormalization"(%x, %scale) : (tensor<2x49xf32>, tensor<49xf32>) -> tensor<2x49xf32>
  return %y : tensor<2x49xf32>
}
