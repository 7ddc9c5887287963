// RUN: echo '{"label": "fit.mlir: main, kernel 0", "us": 20, "config": "tile_m=64,tile_n=64,tile_k=32,warps_m=2,warps_n=2,warps_k=1,stages=2,split_k=1,resident=0,copy_a=padded,copy_b=padded,store=direct,loader=all"}' > %t
// RUN: echo '{"label": "fit.mlir: main, kernel 0", "us": 20, "config": "tile_m=64,tile_n=64,tile_k=32,warps_m=2,warps_n=2,warps_k=1,stages=4,split_k=1,resident=0,copy_a=padded,copy_b=padded,store=direct,loader=all"}' >> %t
// RUN: kb-fit %t %s --rounds 0 > %t.before
// RUN: kb-fit %t %s --only launch > %t.after
// RUN: not diff -U0 %t.before %t.after | FileCheck %s
// RUN: not kb-fit %t %s --only lunch 2>&1 | FileCheck %s --check-prefix=UNKNOWN

// Both trials are far slower than the model says, so the one free weight grows to tens of thousands.
// CHECK:      -KB_WEIGHT(launch, {{[0-9.]+}})
// CHECK-NEXT: +KB_WEIGHT(launch, {{.*}}e+04)
// CHECK-NOT:  KB_WEIGHT

// UNKNOWN: kb-fit: error: --only: there is no weight 'lunch'

!m = tensor<256x256xf16>
func.func @main(%a: !m, %b: !m) -> !m {
  %c = kb.op "onnx.MatMul"(%a, %b) : (!m, !m) -> !m
  %y = kb.op "onnx.Softmax"(%c) : (!m) -> !m
  return %y : !m
}
