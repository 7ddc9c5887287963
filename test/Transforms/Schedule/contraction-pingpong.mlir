// Two warp groups take tiles in turn. Some blocks have three tiles and some two,
// and the last column of tiles is ragged.
// DEFINE: %{tile} = tile_m=64,tile_n=64,tile_k=64,warps_m=4,stages=3,resident=1
// RUN: kb-run %s --device sim --db none --check-only --config %{tile},loader=pingpong,store=tma
// RUN: kb-run %s --device sim --db none --check-only --config %{tile},loader=pingpong_multicast,store=turned
// RUN: kb-run %s --db none --config %{tile},loader=pingpong,store=tma --emit kbt | FileCheck %s

// A group passes the tensor cores on before it waits for its own sums.
// CHECK:      kbt.wgmma half
// CHECK:      kbt.named_barrier arrive
// CHECK-NEXT: kbt.wgmma_done
// CHECK:      kbt.tensor_store
func.func @main(%a: tensor<1024x72xf16>, %b: tensor<1096x72xf16>, %bias: tensor<1096xf16>) -> tensor<1024x1096xf16> {
  %y = kb.op "onnx.Gemm"(%a, %b, %bias) {transB = 1}
      : (tensor<1024x72xf16>, tensor<1096x72xf16>, tensor<1096xf16>) -> tensor<1024x1096xf16>
  return %y : tensor<1024x1096xf16>
}
