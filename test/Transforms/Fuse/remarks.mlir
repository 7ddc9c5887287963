// RUN: kb-opt %s --kb-expand-ops --kb-fuse-chains --kb-find-contractions --kb-simplify-index --kb-fuse --kb-place-results \
// RUN:   --kb-merge-siblings --remarks-filter=fusion -split-input-file -verify-diagnostics -o /dev/null

!m = tensor<64x64xf32>
func.func @a_product_of_a_product(%a: !m, %b: !m) -> !m {
  %p = kb.op "onnx.MatMul"(%a, %b) : (!m, !m) -> !m
  // expected-remark @below {{not fused with onnx.MatMul#0: a product, a scan or a sort starts a kernel of its own}}
  %q = kb.op "onnx.MatMul"(%p, %b) : (!m, !m) -> !m
  return %q : !m
}

// -----

!m = tensor<64x64xf32>
func.func @two_elements_of_a_product(%a: !m, %b: !m) -> !m {
  %p = kb.op "onnx.MatMul"(%a, %b) : (!m, !m) -> !m
  %t = kb.op "onnx.Transpose"(%p) : (!m) -> !m
  // expected-remark @below {{not fused with onnx.MatMul#0: it does not read that kernel's results element for element}}
  %s = kb.op "onnx.Add"(%p, %t) : (!m, !m) -> !m
  return %s : !m
}

// -----

!m = tensor<64x64xf32>
func.func @an_operand_of_two_tensors(%a: !m, %b: !m) -> !m {
  // expected-remark @below {{not inlined into onnx.MatMul#1: a product's operand must be a cheap function of one large read}}
  %s = kb.op "onnx.Add"(%a, %b) : (!m, !m) -> !m
  %p = kb.op "onnx.MatMul"(%s, %b) : (!m, !m) -> !m
  return %p : !m
}

// -----

!m = tensor<64x64xf32>
func.func @work_on_constants(%a: !m, %w: !m {kb.constant}) -> !m {
  // expected-remark @below {{not inlined into onnx.Add#1: it depends only on constants, and is computed once}}
  %e = kb.op "onnx.Exp"(%w) : (!m) -> !m
  %s = kb.op "onnx.Add"(%a, %e) : (!m, !m) -> !m
  return %s : !m
}

// -----

!m = tensor<1x2x64x32xf32>
func.func @attention_in_f32(%q: !m, %k: !m, %v: !m) -> !m {
  // expected-remark @below {{not made a chain: it needs operands stored in f16 or bf16}}
  // expected-remark-re @below {{not {{fused with|inlined into}} onnx.Attention#0}}
  %y = kb.op "onnx.Attention"(%q, %k, %v) : (!m, !m, !m) -> !m
  return %y : !m
}

// -----

!m = tensor<64x64xf32>
func.func @the_old_cache_meets_the_new(%cache: !m, %at: tensor<1x1xi64>, %new: tensor<1x64xf32>)
    -> (!m {kb.replaces = 0}, !m) {
  // expected-remark @below {{not written in place: the old elements are needed while or after it runs}}
  %y = kb.op "onnx.ScatterND"(%cache, %at, %new) : (!m, tensor<1x1xi64>, tensor<1x64xf32>) -> !m
  %d = kb.op "onnx.Sub"(%y, %cache) : (!m, !m) -> !m
  return %y, %d : !m, !m
}
