// RUN: split-file %s %t
// RUN: kb-opt %t/strip.mlir --kb-expand-ops --kb-find-contractions --kb-simplify-index --kb-fuse \
// RUN:   --kb-choose-config=pins=threads=64,vector=4,items=1,strip=4 --kb-schedule | FileCheck %t/strip.mlir
// RUN: kb-opt %t/swizzled.mlir --kb-expand-ops --kb-find-contractions --kb-simplify-index --kb-fuse --kb-pack-factors \
// RUN:   --kb-choose-config=pins=copy_b=swizzled --kb-schedule | FileCheck %t/swizzled.mlir
// RUN: kb-run %t/narrow.mlir --config copy_b=mapped --emit kbt | FileCheck %t/narrow.mlir
// RUN: kb-run %t/odd.mlir --all-configs --config threads=64,items=1 | FileCheck %t/odd.mlir
// RUN: kb-run %t/odd.mlir --emit kernel --config strip=4 | sed 's/,strip=4//' | kb-run - | FileCheck %t/odd.mlir --check-prefix=UNNAMED

//--- odd.mlir
// Its reads move with every second pixel, and its rows end inside a vector.
// CHECK: 16 of 16 configs passed
// UNNAMED: passed
func.func @gradient_of_an_odd_width(%g: tensor<2x3x6x5xf16>, %x: tensor<2x3x13x11xf16>) -> tensor<2x3x13x11xf16> {
  %y = kb.op "aten.avg_pool2d_backward"(%g, %x) {kernel_size = [3, 3], stride = [2, 2], padding = [0, 0], ceil_mode = 0, count_include_pad = 1}
      : (tensor<2x3x6x5xf16>, tensor<2x3x13x11xf16>) -> tensor<2x3x13x11xf16>
  return %y : tensor<2x3x13x11xf16>
}

//--- strip.mlir
// Four rows of results read six rows of the image.
// CHECK-COUNT-6: kbt.load {{.+}} vector<4xf32>
// CHECK-NOT:     kbt.load {{.+}} vector<4xf32>
func.func @a_strip_reads_each_row_once(%x: tensor<2x4x16x16xf32>) -> tensor<2x4x16x16xf32> {
  %y = kb.op "onnx.MaxPool"(%x) {kernel_shape = [3, 3], pads = [1, 1, 1, 1]} : (tensor<2x4x16x16xf32>) -> tensor<2x4x16x16xf32>
  return %y : tensor<2x4x16x16xf32>
}

//--- swizzled.mlir
// CHECK:      kbt.copy_async %{{.+}} bytes 16 if
// CHECK:      kbt.sync copy_wait
// CHECK:      kbt.sync proxy_fence
// CHECK-NEXT: kbt.barrier
// CHECK:      kbt.wgmma
!image = tensor<2x64x8x8xf16, #kb.layout<[4096, 1, 512, 64], offset 0>>
!filter = tensor<64x64x3x3xf16, #kb.layout<[576, 1, 192, 64], offset 0>>
func.func @copies_with_zeros_are_fenced_before_wgmma(%x: !image, %w: !filter) -> tensor<2x64x8x8xf16> {
  %y = kb.op "onnx.Conv"(%x, %w) {pads = [1, 1, 1, 1]} : (!image, !filter) -> tensor<2x64x8x8xf16>
  return %y : tensor<2x64x8x8xf16>
}

//--- narrow.mlir
// Neighbouring windows share their lines, so the copies go through the L1.
// CHECK: kbt.copy_async reused {{.+}} bytes 16 if
!image = tensor<2x8x16x16xf16, #kb.layout<[2048, 1, 128, 8], offset 0>>
!filter = tensor<32x8x3x3xf16, #kb.layout<[72, 1, 24, 8], offset 0>>
func.func @few_channels(%x: !image, %w: !filter) -> tensor<2x32x16x16xf16> {
  %y = kb.op "onnx.Conv"(%x, %w) {pads = [1, 1, 1, 1]} : (!image, !filter) -> tensor<2x32x16x16xf16>
  return %y : tensor<2x32x16x16xf16>
}
