// RUN: kb-opt %s --define %cases/notation/scaled_gram.kb --define %S/Inputs/products.kb \
// RUN:   --kb-expand-ops --kb-find-contractions | FileCheck %s --implicit-check-not="kb.yield {{.*}} f32"

// CHECK-LABEL: func.func @factors_stay_f16
// CHECK:         kb.contract [2, 32, 32] over [16]
// CHECK:           kb.yield %{{.+}} : f16
// CHECK:         } times {
// CHECK:           kb.yield %{{.+}} : f16
func.func @factors_stay_f16(%x: tensor<2x32x16xf16>, %bias: tensor<32xf16>) -> tensor<2x32x32xf16> {
  %y = kb.op "scaled_gram"(%x, %bias) {alpha = 0.5} : (tensor<2x32x16xf16>, tensor<32xf16>) -> tensor<2x32x32xf16>
  return %y : tensor<2x32x32xf16>
}

// CHECK-LABEL: func.func @scales_masks_and_guards_keep_them_so
// CHECK:         kb.contract [32, 32] over [32]
// CHECK-COUNT-2:   kb.yield %{{.+}} : f16
// CHECK:         kb.contract [32, 32] over [32]
// CHECK-COUNT-2:   kb.yield %{{.+}} : f16
// CHECK:         kb.contract [32, 32] over [3, 32]
// CHECK-COUNT-2:   kb.yield %{{.+}} : f16
func.func @scales_masks_and_guards_keep_them_so(%a: tensor<32x32xf16>, %b: tensor<32x32xf16>) -> tensor<32x32xf16> {
  %y = kb.op "products"(%a, %b) : (tensor<32x32xf16>, tensor<32x32xf16>) -> tensor<32x32xf16>
  return %y : tensor<32x32xf16>
}
