// The keys lie side by side, so a step's tile starts within a panel from
// the second step on. The first, which does start on one, must not decide how
// the others are copied.
// RUN: kb-run %s --device sim --db none --check-only --config tile_m=64,tile_n=96,stages=2,multiply=warp_groups,split=1
func.func @main(%q: tensor<1x1x256x32xbf16>, %v: tensor<1x1x256x32xbf16>,
                %k: tensor<1x1x256x32xbf16, #kb.layout<[8192, 8192, 1, 256], offset 0>>) -> tensor<1x1x256x32xbf16> {
  %y = kb.op "onnx.Attention"(%q, %k, %v) {is_causal = 1}
      : (tensor<1x1x256x32xbf16>, tensor<1x1x256x32xbf16, #kb.layout<[8192, 8192, 1, 256], offset 0>>, tensor<1x1x256x32xbf16>)
      -> tensor<1x1x256x32xbf16>
  return %y : tensor<1x1x256x32xbf16>
}
