// Which sums become contractions, and of what factors.
// RUN: kb-opt %s --kb-expand-ops --kb-find-contractions --split-input-file | FileCheck %s

// CHECK-LABEL: func.func @halves_stay_narrow
// CHECK:     kb.contract [16, 16] over [16] -> tensor<16x16xf32>
// CHECK-NOT:   arith.extf
// CHECK:       kb.yield %{{.+}} : bf16
func.func @halves_stay_narrow(%a: tensor<16x16xbf16>, %b: tensor<16x16xbf16>)
    -> tensor<16x16xbf16> {
  %y = kb.op "onnx.MatMul"(%a, %b)
      : (tensor<16x16xbf16>, tensor<16x16xbf16>) -> tensor<16x16xbf16>
  return %y : tensor<16x16xbf16>
}

// -----

// CHECK-LABEL: func.func @matrix_times_vector_has_no_reuse
// CHECK-NOT: kb.contract
// CHECK:     kb.reduce
func.func @matrix_times_vector_has_no_reuse(%a: tensor<64x64xf32>, %b: tensor<64xf32>)
    -> tensor<64xf32> {
  %y = kb.op "onnx.MatMul"(%a, %b)
      : (tensor<64x64xf32>, tensor<64xf32>) -> tensor<64xf32>
  return %y : tensor<64xf32>
}

// -----

// CHECK-LABEL: func.func @rowwise_products_have_no_reuse
// CHECK-NOT: kb.contract
// CHECK:     kb.reduce
func.func @rowwise_products_have_no_reuse(%a: tensor<16x16xf32>, %b: tensor<16x16xf32>)
    -> tensor<16x16xf32> {
  %y = kb.reduce add [16, 16] over [16] -> tensor<16x16xf32> {
  ^bb0(%i: index, %j: index, %k: index):
    %l = kb.read %a[%i, %k] : tensor<16x16xf32>
    %r = kb.read %b[%i, %k] : tensor<16x16xf32>
    %p = arith.mulf %l, %r : f32
    kb.yield %p : f32
  }
  return %y : tensor<16x16xf32>
}

// -----

// CHECK-LABEL: func.func @maximum_of_products
// CHECK-NOT: kb.contract
// CHECK:     kb.reduce
func.func @maximum_of_products(%a: tensor<16x16xf32>, %b: tensor<16x16xf32>) -> tensor<16x16xf32> {
  %y = kb.reduce max [16, 16] over [16] -> tensor<16x16xf32> {
  ^bb0(%i: index, %j: index, %k: index):
    %l = kb.read %a[%i, %k] : tensor<16x16xf32>
    %r = kb.read %b[%k, %j] : tensor<16x16xf32>
    %p = arith.mulf %l, %r : f32
    kb.yield %p : f32
  }
  return %y : tensor<16x16xf32>
}

// -----

// CHECK-LABEL: func.func @sum_of_differences
// CHECK-NOT: kb.contract
// CHECK:     kb.reduce
func.func @sum_of_differences(%a: tensor<16x16xf32>, %b: tensor<16x16xf32>) -> tensor<16x16xf32> {
  %y = kb.reduce add [16, 16] over [16] -> tensor<16x16xf32> {
  ^bb0(%i: index, %j: index, %k: index):
    %l = kb.read %a[%i, %k] : tensor<16x16xf32>
    %r = kb.read %b[%k, %j] : tensor<16x16xf32>
    %p = arith.subf %l, %r : f32
    kb.yield %p : f32
  }
  return %y : tensor<16x16xf32>
}

// -----

// CHECK-LABEL: func.func @body_with_a_check
// CHECK-NOT: kb.contract
// CHECK:     kb.reduce
func.func @body_with_a_check(%a: tensor<16x16xf32>, %b: tensor<16x16xf32>) -> tensor<16x16xf32> {
  %y = kb.reduce add [16, 16] over [16] -> tensor<16x16xf32> {
  ^bb0(%i: index, %j: index, %k: index):
    %l = kb.read %a[%i, %k] : tensor<16x16xf32>
    %r = kb.read %b[%k, %j] : tensor<16x16xf32>
    %p = arith.mulf %l, %r : f32
    %ok = arith.cmpf ord, %l, %r : f32
    kb.check %ok, "NaN"
    kb.yield %p : f32
  }
  return %y : tensor<16x16xf32>
}

// -----

module attributes {kb.tf32} {
  // CHECK-LABEL: func.func @tf32_only_where_the_module_allows_it
  // CHECK: kb.contract tf32
  func.func @tf32_only_where_the_module_allows_it(%a: tensor<64x64xf32>, %b: tensor<64x64xf32>)
      -> tensor<64x64xf32> {
    %y = kb.reduce add [64, 64] over [64] -> tensor<64x64xf32> {
    ^bb0(%i: index, %j: index, %k: index):
      %l = kb.read %a[%i, %k] : tensor<64x64xf32>
      %r = kb.read %b[%k, %j] : tensor<64x64xf32>
      %p = arith.mulf %l, %r : f32
      kb.yield %p : f32
    }
    return %y : tensor<64x64xf32>
  }

  // CHECK-LABEL: func.func @exact_where_memory_is_the_limit
  // CHECK: kb.contract [24, 4096] over [27]
  func.func @exact_where_memory_is_the_limit(%a: tensor<24x27xf32>, %b: tensor<27x4096xf32>)
      -> tensor<24x4096xf32> {
    %y = kb.op "onnx.MatMul"(%a, %b) : (tensor<24x27xf32>, tensor<27x4096xf32>) -> tensor<24x4096xf32>
    return %y : tensor<24x4096xf32>
  }

  // CHECK-LABEL: func.func @tf32_for_short_sums_with_much_reuse
  // CHECK: kb.contract tf32
  func.func @tf32_for_short_sums_with_much_reuse(%a: tensor<512x32xf32>, %b: tensor<32x512xf32>)
      -> tensor<512x512xf32> {
    %y = kb.op "onnx.MatMul"(%a, %b) : (tensor<512x32xf32>, tensor<32x512xf32>) -> tensor<512x512xf32>
    return %y : tensor<512x512xf32>
  }
}
