// RUN: kb-opt %s --kb-expand-ops --kb-find-contractions --kb-simplify-index --kb-fuse --kb-place-results | FileCheck %s

!m = tensor<64x64xf32>
!columns = tensor<64x64xf32, #kb.layout<[1, 64], offset 0>>

// CHECK-LABEL: func.func @strides_need_no_copy
// CHECK-SAME:    -> (tensor<64x64xf32, #kb.layout<[1, 64], offset 0>>
// CHECK:         kb.kernel
// CHECK-NOT:     kb.kernel
func.func @strides_need_no_copy(%x: !m) -> (!m {kb.strides = [1, 64]}) {
  %y = kb.op "onnx.Neg"(%x) : (!m) -> !m
  return %y : !m
}

// CHECK-LABEL: func.func @an_update_of_each_element_is_direct_in_the_inputs_layout
// CHECK-SAME:    -> (tensor<64x64xf32, #kb.layout<[1, 64], offset 0>>
// CHECK:         kb.kernel
// CHECK-NOT:     kb.kernel
func.func @an_update_of_each_element_is_direct_in_the_inputs_layout(%x: !columns, %d: !m)
    -> (!m {kb.replaces = 0}) {
  %y = kb.op "onnx.Add"(%x, %d) : (!columns, !m) -> !m
  return %y : !m
}

// CHECK-LABEL: func.func @a_later_reader_needs_the_old_values
// CHECK:         %[[NEW:.+]] = kb.kernel(%arg0)
// CHECK:         kb.contract
// CHECK:         %[[COPY:.+]] = kb.kernel(%[[NEW]])
// CHECK:         return %[[COPY]],
func.func @a_later_reader_needs_the_old_values(%x: !m) -> (!m {kb.replaces = 0}, !m) {
  %y = kb.op "onnx.Exp"(%x) : (!m) -> !m
  %z = kb.op "onnx.MatMul"(%x, %y) : (!m, !m) -> !m
  return %y, %z : !m, !m
}

// CHECK-LABEL: func.func @a_sum_in_the_same_kernel_needs_them_too
// CHECK:         %[[NEW:.+]] = kb.kernel(%arg0)
// CHECK:         %[[COPY:.+]] = kb.kernel(%[[NEW]])
// CHECK:         return %[[COPY]]
func.func @a_sum_in_the_same_kernel_needs_them_too(%x: !m) -> (!m {kb.replaces = 0}) {
  %y = kb.op "onnx.Softmax"(%x) : (!m) -> !m
  return %y : !m
}

// CHECK-LABEL: func.func @inputs_and_repeats_are_copied
// CHECK:         %[[INPUT:.+]] = kb.kernel(%arg0)
// CHECK:         %[[Y:.+]] = kb.kernel(%arg0)
// CHECK:         %[[AGAIN:.+]] = kb.kernel(%[[Y]])
// CHECK:         return %[[Y]], %[[AGAIN]], %[[INPUT]] : tensor<64x64xf32>, tensor<64x64xf32>, tensor<64x64xf32>
func.func @inputs_and_repeats_are_copied(%x: !columns) -> (!m, !m, !columns) {
  %y = kb.op "onnx.Neg"(%x) : (!columns) -> !m
  return %y, %y, %x : !m, !m, !columns
}
