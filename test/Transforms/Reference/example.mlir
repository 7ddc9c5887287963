// kb-reference: one thread for each result, which adds its terms in order in
// f64.
// RUN: kb-opt %s --kb-reference | FileCheck %s
// RUN: kb-opt %s --kb-reference=magnitudes | FileCheck %s --check-prefix=ABS

// CHECK-LABEL: func.func @example
// CHECK-NEXT: kbt.launch @reference(%arg0)
// CHECK:      func.func @reference({{.+}} kbt.wide
// CHECK:        scf.for
// CHECK:          kbt.load {{.+}}, f32
// CHECK-NEXT:     arith.extf {{.+}} : f32 to f64
// CHECK-NEXT:     arith.addf {{.+}} : f64
// CHECK:        arith.truncf {{.+}} : f64 to f32

// ABS:      %[[TERM:.+]] = math.absf
// ABS-NEXT: arith.addf %{{.+}}, %[[TERM]]
func.func @example(%x: tensor<8x64xf32>) -> tensor<8xf32> {
  %y = kb.reduce add [8] over [64] -> tensor<8xf32> {
  ^bb0(%i: index, %k: index):
    %v = kb.read %x[%i, %k] : tensor<8x64xf32>
    kb.yield %v : f32
  }
  return %y : tensor<8xf32>
}
