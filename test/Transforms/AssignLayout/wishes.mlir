// RUN: kb-opt %s --kb-expand-ops --kb-find-contractions --kb-simplify-index --kb-fuse --kb-assign-layout | FileCheck %s

!image = tensor<2x16x8x8xf16>

// CHECK-LABEL: func.func @windows_want_channels_last_through_a_pool
// CHECK:         kb.kernel({{.+}} -> tensor<2x16x8x8xf16, #kb.layout<[1024, 1, 128, 16], offset 0>>
// CHECK:         kb.kernel({{.+}} -> tensor<2x16x8x8xf16, #kb.layout<[1024, 1, 128, 16], offset 0>>
// CHECK:         kb.kernel({{.+}} -> tensor<2x16x8x8xf16> {
func.func @windows_want_channels_last_through_a_pool(%x: !image, %v: tensor<16x16x1x1xf16>, %w: tensor<16x16x3x3xf16>) -> !image {
  %a = kb.op "onnx.Conv"(%x, %v) : (!image, tensor<16x16x1x1xf16>) -> !image
  %b = kb.op "onnx.MaxPool"(%a) {kernel_shape = [3, 3], pads = [1, 1, 1, 1]} : (!image) -> !image
  %y = kb.op "onnx.Conv"(%b, %w) {pads = [1, 1, 1, 1]} : (!image, tensor<16x16x3x3xf16>) -> !image
  return %y : !image
}

// CHECK-LABEL: func.func @aligned_rows_of_pixels_stay
// CHECK-NOT:     #kb.layout
// CHECK:         return
func.func @aligned_rows_of_pixels_stay(%x: !image, %v: tensor<16x16x1x1xf16>) -> !image {
  %a = kb.op "onnx.Conv"(%x, %v) : (!image, tensor<16x16x1x1xf16>) -> !image
  %y = kb.op "onnx.Conv"(%a, %v) : (!image, tensor<16x16x1x1xf16>) -> !image
  return %y : !image
}

// CHECK-LABEL: func.func @gathered_rows_stay_row_major
// CHECK-NOT:     #kb.layout
// CHECK:         return
func.func @gathered_rows_stay_row_major(%table: tensor<100x32xf16>, %ids: tensor<64xi64>, %w: tensor<32x32xf16>) -> tensor<64x32xf16> {
  %rows = kb.op "aten.embedding"(%table, %ids) : (tensor<100x32xf16>, tensor<64xi64>) -> tensor<64x32xf16>
  %y = kb.op "aten.mm"(%rows, %w) : (tensor<64x32xf16>, tensor<32x32xf16>) -> tensor<64x32xf16>
  return %y : tensor<64x32xf16>
}

!wide = tensor<2x256x8x8xf32>
!filters = tensor<256x256x1x1xf32>

// CHECK-LABEL: func.func @a_large_tf32_product_wants_rows_along_k
// CHECK:         kb.kernel({{.+}} -> tensor<2x256x8x8xf32, #kb.layout<[16384, 1, 2048, 256], offset 0>>
// CHECK:         kb.kernel({{.+}} -> tensor<2x256x8x8xf32> {
// CHECK:         kb.kernel({{.+}} -> tensor<2x256x8x8xf32> {
func.func @a_large_tf32_product_wants_rows_along_k(%x: !wide, %v: !filters) -> !wide {
  %a = kb.op "aten.convolution"(%x, %v) : (!wide, !filters) -> !wide
  %b = kb.op "aten.convolution"(%a, %v) {allow_tf32 = 1} : (!wide, !filters) -> !wide
  %y = kb.op "aten.convolution"(%b, %v) : (!wide, !filters) -> !wide
  return %y : !wide
}

!batch = tensor<4x256x8x8xf32>

// CHECK-LABEL: func.func @tf32_rows_that_run_along_k_stay
// CHECK-NOT:     #kb.layout
// CHECK:         return
func.func @tf32_rows_that_run_along_k_stay(%x: !batch, %v: !filters) -> !filters {
  %a = kb.op "aten.convolution"(%x, %v) : (!batch, !filters) -> !batch
  %g:2 = kb.op "aten.convolution_backward"(%x, %a, %v)
      {allow_tf32 = 1, stride = [1], padding = [0], dilation = [1], transposed = 0, output_padding = [0], groups = 1, output_mask = [1, 1, 0]}
      : (!batch, !batch, !filters) -> (!batch, !filters)
  return %g#1 : !filters
}

// CHECK-LABEL: func.func @a_norm_over_channels_puts_them_last
// CHECK:         kb.kernel({{.+}} -> tensor<2x64x8x8xf16, #kb.layout<[4096, 1, 512, 64], offset 0>>
// CHECK-NOT:     #kb.layout<[4096, 8,
// CHECK:         return
!features = tensor<2x64x8x8xf16>
!turned = tensor<2x8x8x64xf16>
func.func @a_norm_over_channels_puts_them_last(%x: !image, %v: tensor<64x16x1x1xf16>, %w: tensor<64x1x7x7xf16>, %s: tensor<64xf16>) -> !turned {
  %a = kb.op "onnx.Conv"(%x, %v) : (!image, tensor<64x16x1x1xf16>) -> !features
  %b = kb.op "onnx.Conv"(%a, %w) {group = 64, pads = [3, 3, 3, 3]} : (!features, tensor<64x1x7x7xf16>) -> !features
  %c = kb.op "onnx.Transpose"(%b) {perm = [0, 2, 3, 1]} : (!features) -> !turned
  %y = kb.op "onnx.LayerNormalization"(%c, %s) : (!turned, tensor<64xf16>) -> !turned
  return %y : !turned
}
