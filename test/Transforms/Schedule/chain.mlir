// Each way to sweep is checked against the reference.
// DEFINE: %{run} = kb-run %s --case main --device sim --db none --check-only
// RUN: %{run} --config multiply=warps,split=2
// RUN: %{run} --config multiply=warp_groups,order=paired,store=tma
// RUN: %{run} --config multiply=overlapped,turns=yes,store=warp
// RUN: %{run} --arch sm_80
// RUN: kb-run %s --case looping --device sim --db none --check-only --config multiply=overlapped,tile_n=16,resident=1

// The second product takes its weights from registers, and is in flight while
// the next scores are turned into weights.
// RUN: %{run} --config multiply=overlapped,turns=yes,split=1 --emit kbt | FileCheck %s
// CHECK: kbt.set_registers more
// CHECK: kbt.wgmma half registers
// CHECK: kbt.wgmma_done{{.+}} pending 1
// CHECK: kbt.approximate exp2

func.func @main(%q: tensor<1x2x200x40xf16>, %k: tensor<1x1x200x40xf16>, %v: tensor<1x1x200x40xf16>)
    -> tensor<1x2x200x40xf16> {
  %y = kb.op "onnx.Attention"(%q, %k, %v) {is_causal = 1}
      : (tensor<1x2x200x40xf16>, tensor<1x1x200x40xf16>, tensor<1x1x200x40xf16>) -> tensor<1x2x200x40xf16>
  return %y : tensor<1x2x200x40xf16>
}

func.func @looping(%x: tensor<9x15x20x16xbf16>, %k: tensor<9x15x24x16xbf16>) -> tensor<9x15x20x16xbf16> {
  %y = kb.op "onnx.Attention"(%x, %k, %k)
      : (tensor<9x15x20x16xbf16>, tensor<9x15x24x16xbf16>, tensor<9x15x24x16xbf16>) -> tensor<9x15x20x16xbf16>
  return %y : tensor<9x15x20x16xbf16>
}
