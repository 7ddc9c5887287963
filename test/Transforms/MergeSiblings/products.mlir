// Products of one input share a launch, whatever their widths and epilogues.
// DEFINE: %{run} = kb-run %s --device sim --db none --check-only
// RUN: %{run} --case three --max-configs 12 | FileCheck %s --check-prefix=ONE
// RUN: %{run} --case three --arch sm_80 --config split_k=2 | FileCheck %s --check-prefix=ONE
// RUN: %{run} --case looping --config tile_m=64,tile_n=16,resident=1,loader=multicast | FileCheck %s --check-prefix=ONE
// RUN: %{run} --case gated --config tile_m=128,tile_n=256,warps_m=8,loader=multicast | FileCheck %s --check-prefix=ONE
// ONE: passed 1 {{.*}}tile_m

// RUN: %{run} --case dependent | FileCheck %s --check-prefix=TWO
// RUN: %{run} --case gated --arch sm_80 --emit kernel | FileCheck %s --check-prefix=APART
// TWO: passed 2
// APART-COUNT-2: kb.kernel

func.func @three(%x: tensor<40x136xf16>, %q: tensor<136x72xf16>, %k: tensor<136x24xf16>, %v: tensor<136x16xf16>,
                 %bias: tensor<24xf16>) -> (tensor<40x72xf16>, tensor<40x24xf16>, tensor<16x40xf16>) {
  %0 = kb.op "aten.mm"(%x, %q) : (tensor<40x136xf16>, tensor<136x72xf16>) -> tensor<40x72xf16>
  %1 = kb.op "aten.addmm"(%bias, %x, %k) : (tensor<24xf16>, tensor<40x136xf16>, tensor<136x24xf16>) -> tensor<40x24xf16>
  %2 = kb.op "aten.mm"(%x, %v) : (tensor<40x136xf16>, tensor<136x16xf16>) -> tensor<40x16xf16>
  %3 = kb.op "onnx.Transpose"(%2) : (tensor<40x16xf16>) -> tensor<16x40xf16>
  return %0, %1, %3 : tensor<40x72xf16>, tensor<40x24xf16>, tensor<16x40xf16>
}

func.func @looping(%x: tensor<256x32xbf16>, %a: tensor<408x32xbf16>, %b: tensor<200x32xbf16>)
    -> (tensor<256x408xbf16>, tensor<256x200xbf16>) {
  %0 = kb.op "onnx.Gemm"(%x, %a) {transB = 1} : (tensor<256x32xbf16>, tensor<408x32xbf16>) -> tensor<256x408xbf16>
  %1 = kb.op "onnx.Gemm"(%x, %b) {transB = 1} : (tensor<256x32xbf16>, tensor<200x32xbf16>) -> tensor<256x200xbf16>
  return %0, %1 : tensor<256x408xbf16>, tensor<256x200xbf16>
}

func.func @gated(%x: tensor<256x256xf16>, %gate: tensor<256x2056xf16>, %up: tensor<256x2056xf16>) -> tensor<256x2056xf16> {
  %0 = kb.op "aten.mm"(%x, %gate) : (tensor<256x256xf16>, tensor<256x2056xf16>) -> tensor<256x2056xf16>
  %1 = kb.op "aten.silu"(%0) : (tensor<256x2056xf16>) -> tensor<256x2056xf16>
  %2 = kb.op "aten.mm"(%x, %up) : (tensor<256x256xf16>, tensor<256x2056xf16>) -> tensor<256x2056xf16>
  %3 = kb.op "aten.mul"(%1, %2) : (tensor<256x2056xf16>, tensor<256x2056xf16>) -> tensor<256x2056xf16>
  return %3 : tensor<256x2056xf16>
}

func.func @dependent(%x: tensor<40x40xf16>, %w: tensor<40x40xf16>) -> tensor<40x40xf16> {
  %0 = kb.op "aten.mm"(%x, %w) : (tensor<40x40xf16>, tensor<40x40xf16>) -> tensor<40x40xf16>
  %1 = kb.op "aten.mm"(%x, %0) : (tensor<40x40xf16>, tensor<40x40xf16>) -> tensor<40x40xf16>
  return %1 : tensor<40x40xf16>
}
