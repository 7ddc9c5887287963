// Each type takes its own tensor-core instruction, and ptxas assembles them all.
// DEFINE: %{emit} = kb-run %s --device sim --db none --emit
// RUN: %{emit} ptx --arch sm_90a | FileCheck %s --check-prefix=HOPPER
// RUN: %{emit} ptx --arch sm_89 | FileCheck %s --check-prefix=ADA
// RUN: %if ptxas %{ %{emit} cubin --arch sm_90a > %t && %{emit} cubin --arch sm_89 > %t %}

// HOPPER-DAG: wgmma.mma_async.sync.aligned.m64n{{[0-9]+}}k32.f32.e4m3.e5m2
// HOPPER-DAG: wgmma.mma_async.sync.aligned.m64n{{[0-9]+}}k32.s32.s8.s8
// HOPPER-DAG: mma.sync.aligned.m16n8k4.row.col.f64
// HOPPER-DAG: wgmma.mma_async.sync.aligned.m64n{{[0-9]+}}k16.f32.bf16.bf16

// ADA-DAG: .version 8.4
// ADA-DAG: mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e5m2.f32
// ADA-DAG: mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32
// ADA-DAG: mma.sync.aligned.m8n8k4.row.col.f64

!columns = tensor<2048x2048xf8E5M2, #kb.layout<[1, 2048], offset 0>>

func.func @main(%a: tensor<2048x2048xf8E4M3FN>, %b: !columns, %scale: tensor<f32>,
                %bytes: tensor<2048x2048xi8>, %more: tensor<2048x2048xi8>,
                %doubles: tensor<64x64xf64>, %floats: tensor<2048x2048xf32>)
    -> (tensor<2048x2048xbf16>, tensor<2048x2048xi32>, tensor<64x64xf64>, tensor<2048x2048xf32>) {
  %0 = kb.op "aten._scaled_mm"(%a, %b, %scale, %scale) {out_dtype = "bfloat16"}
      : (tensor<2048x2048xf8E4M3FN>, !columns, tensor<f32>, tensor<f32>) -> tensor<2048x2048xbf16>
  %1 = kb.op "aten._int_mm"(%bytes, %more)
      : (tensor<2048x2048xi8>, tensor<2048x2048xi8>) -> tensor<2048x2048xi32>
  %2 = kb.op "aten.mm"(%doubles, %doubles)
      : (tensor<64x64xf64>, tensor<64x64xf64>) -> tensor<64x64xf64>
  %3 = kb.op "aten.mm"(%floats, %floats)
      : (tensor<2048x2048xf32>, tensor<2048x2048xf32>) -> tensor<2048x2048xf32>
  return %0, %1, %2, %3
      : tensor<2048x2048xbf16>, tensor<2048x2048xi32>, tensor<64x64xf64>, tensor<2048x2048xf32>
}
