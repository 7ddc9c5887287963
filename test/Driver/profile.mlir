// RUN: kb-run %s --profile | FileCheck %s
// RUN: kb-run %s --profile --format jsonl | FileCheck %s --check-prefix=JSON --implicit-check-not=_us
// RUN: not kb-run %s --profile --format csv 2>&1 | FileCheck %s --check-prefix=CSV

// The two layers share a kernel, and each launch names its own operators.
// The first product moves 8x16, 16x16 and 8x16 halves, for 2 * 8 * 16 * 16 flops.

// CHECK:      launch kernel bytes flops instructions sectors conflicts schedule operators
// CHECK-NEXT: 0 0 1024 4096 {{.*}} contraction onnx.MatMul#0 onnx.Relu#1{{$}}
// CHECK-NEXT: 1 0 1024 4096 {{.*}} contraction onnx.MatMul#2 onnx.Relu#3{{$}}
// CHECK-NEXT: 2 1 512 0 {{.*}} reduction onnx.Softmax#4{{$}}
// CHECK-NEXT: kernel 0: tile_m=
// CHECK-NEXT: kernel 1: along=
// CHECK-NEXT: launch 0: kb_matmul_relu_8x16x16 from {{.*}}profile.mlir:[[#@LINE+12]], {{.*}}profile.mlir:[[#@LINE+13]]{{$}}
// CHECK-NEXT: launch 1: kb_matmul_relu_8x16x16 from {{.*}}profile.mlir:[[#@LINE+13]], {{.*}}profile.mlir:[[#@LINE+14]]{{$}}
// CHECK-NEXT: launch 2: kb_softmax_8x16 from {{.*}}profile.mlir:[[#@LINE+14]]{{$}}

// JSON: "profile":[{"launch":0,"kernel":0,"schedule":"contraction",
// JSON-SAME: "operators":["onnx.MatMul#0","onnx.Relu#1"],"bytes":1024,"flops":4096.0,"warp_instructions":

// CSV: --profile needs --format table or jsonl

!x = tensor<8x16xf16>
!w = tensor<16x16xf16>
func.func @two_layers(%x: !x, %v: !w, %w: !w) -> !x {
  %0 = kb.op "onnx.MatMul"(%x, %v) : (!x, !w) -> !x
  %1 = kb.op "onnx.Relu"(%0) : (!x) -> !x
  %2 = kb.op "onnx.MatMul"(%1, %w) : (!x, !w) -> !x
  %3 = kb.op "onnx.Relu"(%2) : (!x) -> !x
  %4 = kb.op "onnx.Softmax"(%3) : (!x) -> !x
  return %4 : !x
}
