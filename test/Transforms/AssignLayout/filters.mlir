// RUN: kb-run %s --db none --emit kernel --case channels_last | FileCheck %s
// RUN: kb-run %s --db none --emit kernel --case channels_first | FileCheck %s --check-prefix=FIRST
// RUN: kb-run %s --db none --case channels_last

!w = tensor<64x1x3x3xf32>
!image = tensor<1x64x128x128xf32>
!given = tensor<1x64x130x130xf32, #kb.layout<[1081600, 1, 8320, 64], offset 0>>

// Neighbouring threads take neighbouring channels, so the filter gets those last too.
// CHECK: kb.kernel(%arg1) {{.*}} -> tensor<64x1x3x3xf32, #kb.layout<[1, {{[0-9]+}}, 192, 64], offset 0>>
func.func @channels_last(%x: !given, %w: !w) -> (!image {kb.strides = [1048576, 1, 8192, 64]}) {
  %y = kb.op "onnx.Conv"(%x, %w) {group = 64} : (!given, !w) -> !image
  return %y : !image
}

// FIRST: kb.kernel
// FIRST-NOT: kb.kernel
func.func @channels_first(%x: tensor<1x64x130x130xf32>, %w: !w) -> !image {
  %y = kb.op "onnx.Conv"(%x, %w) {group = 64} : (tensor<1x64x130x130xf32>, !w) -> !image
  return %y : !image
}
