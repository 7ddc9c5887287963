// A deep graph with equal kernels, which a trace compiles once for each launch.
// RUN: rm -rf %t && kb-run %s --dump %t --profile --explain | FileCheck %s --check-prefix=DUMP --implicit-check-not=edited
// DUMP: layers passed 5

// The norm takes a wrong scale out again, so only the launch alone shows it. That holds for edited IR too.
// RUN: kb-run %s --emit kernel > %t.mlir
// RUN: kb-run %s --from %t.mlir | FileCheck %s --check-prefix=DUMP
// RUN: sed 's/5.000000e-01/5.078125e-01/' %t.mlir > %t.wrong.mlir
// RUN: not kb-run %s --from %t.wrong.mlir | FileCheck %s --check-prefix=WRONG
// WRONG: launch 2 (onnx.Gemm#2; {{.+}}), alone: '{{.+}}' has {{[0-9]+}} of 1024 values wrong

// No pass runs after the stage that is asked for.
// RUN: kb-run %s --emit kernel --mlir-print-ir-after-all 2>&1 | FileCheck %s --check-prefix=STOP --implicit-check-not=kbt.
// STOP: IR Dump After {{.*}}kb-fuse
// STOP: kb.kernel({{.+}}) config

!x = tensor<16x64xf16>
!w = tensor<64x64xf16>

func.func @layers(%x: !x, %w: !w, %scale: tensor<64xf16>) -> !x {
  %0 = kb.op "onnx.MatMul"(%x, %w) : (!x, !w) -> !x
  %1 = kb.op "onnx.MatMul"(%0, %w) : (!x, !w) -> !x
  %2 = kb.op "onnx.Gemm"(%1, %w) {alpha = 0.5} : (!x, !w) -> !x
  %3 = kb.op "onnx.LayerNormalization"(%2, %scale) : (!x, tensor<64xf16>) -> !x
  %4 = kb.op "onnx.MatMul"(%3, %w) : (!x, !w) -> !x
  return %4 : !x
}
