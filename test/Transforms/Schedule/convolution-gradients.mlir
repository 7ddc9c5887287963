// With channels last, both gradients of a strided convolution load whole vectors for wgmma.
// RUN: kb-run %s --db none --arch sm_90a --config copy_b=swizzled --emit kernel --case strided | FileCheck %s --implicit-check-not=gather
// RUN: kb-run %s --db none --arch sm_90a --emit kernel --case single_tap | FileCheck %s --check-prefix=SINGLE
// RUN: kb-run %s --db none --arch sm_90a --config copy_b=swizzled --case strided
// RUN: kb-run %s --db none --arch sm_90a --case single_tap

// CHECK-COUNT-2: copy_a={{tensor|swizzled}},copy_b={{tensor|swizzled}}
!x = tensor<2x64x16x16xbf16, #kb.layout<[16384, 1, 1024, 64], offset 0>>
!y = tensor<2x64x8x8xbf16, #kb.layout<[4096, 1, 512, 64], offset 0>>
!w = tensor<64x64x3x3xbf16, #kb.layout<[576, 1, 192, 64], offset 0>>
!dx = tensor<2x64x16x16xbf16>
!dw = tensor<64x64x3x3xbf16>
func.func @strided(%dy: !y, %x: !x, %w: !w)
    -> (!dx {kb.strides = [16384, 1, 1024, 64]}, !dw {kb.strides = [576, 1, 192, 64]}) {
  %0:2 = kb.op "aten.convolution_backward"(%dy, %x, %w) {stride = [2, 2], padding = [1, 1], dilation = [1, 1],
      transposed = 0, output_padding = [0, 0], groups = 1, output_mask = [1, 1, 0]} : (!y, !x, !w) -> (!dx, !dw)
  return %0#0, %0#1 : !dx, !dw
}

// Three pixels in four meet no tap, and the product leaves them out.
// SINGLE: kb.contract [2, 1, 64, 8, 1, 8, 1] over [256, 1, 1]
!deep = tensor<2x256x8x8xbf16, #kb.layout<[16384, 1, 2048, 256], offset 0>>
!one = tensor<256x64x1x1xbf16>
func.func @single_tap(%dy: !deep, %x: !x, %w: !one) -> !dx {
  %0 = kb.op "aten.convolution_backward"(%dy, %x, %w) {stride = [2, 2], padding = [0, 0], dilation = [1, 1],
      transposed = 0, output_padding = [0, 0], groups = 1, output_mask = [1, 0, 0]} : (!deep, !x, !one) -> !dx
  return %0 : !dx
}
