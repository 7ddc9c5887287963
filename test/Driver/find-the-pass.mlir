// With `magnitudes`, kb-reference sums absolute values, so here it is a pass with a fault.
// DEFINE: %{faulty} = kb-run %s --pass-pipeline 'kb-expand-ops,kb-simplify-index,kb-reference{magnitudes=1}'

// RUN: kb-run %s --check-passes | FileCheck %s --check-prefix=SOUND
// SOUND:      main passed
// SOUND-NEXT: checked after each of {{[0-9]+}} passes that changed the IR

// RUN: not %{faulty} --check-passes | FileCheck %s --check-prefix=BLAME
// BLAME:      main failed
// BLAME-NEXT: after pass {{[0-9]+}}, kb-reference

// Only the sum is needed for the failure, and much less of it.
// RUN: rm -rf %t && not %{faulty} --reduce %t | FileCheck %s --check-prefix=NOTE
// NOTE: reduced to {{.*}}main.mlir
// RUN: FileCheck %s --check-prefix=TEST --implicit-check-not=kb.op < %t/main.mlir
// TEST: {{^// RUN}}: kb-run '{{.}}s' {{.*}}--pass-pipeline={{.*}}magnitudes=1
// TEST: kb.op "onnx.ReduceSum"{{.*}} : (tensor<{{[0-9]x[0-9]}}xf32>)

// The test's own command fails, and without the faulty pass it passes.
// RUN: sed -n '1{s|^.. RUN. ||; s|%%s|%t/main.mlir|; p}' %t/main.mlir | not sh | FileCheck %s --check-prefix=AGAIN
// AGAIN: main failed
// RUN: kb-run %t/main.mlir

// A graph of kernels is reduced too, and a case that passes gets no test.
// RUN: rm -rf %t && kb-run %s --emit kernel \
// RUN:   | not kb-run - --pass-pipeline 'kb-unfuse,kb-reference{magnitudes=1}' --reduce %t
// RUN: grep -c kb.kernel %t/main.mlir | grep -x 1
// RUN: rm -rf %t && kb-run %s --reduce %t && not ls %t/main.mlir

// RUN: not kb-run %s --reduce %t --tune 2>&1 | FileCheck %s --check-prefix=FLAGS
// FLAGS: --reduce cannot go with --tune

!x = tensor<24x40xf32>
!y = tensor<24x1xf32>
func.func @main(%a: !x, %b: !x) -> (!y, !x) {
  %0 = kb.op "onnx.Tanh"(%a) : (!x) -> !x
  %1 = kb.op "onnx.Sub"(%0, %b) : (!x, !x) -> !x
  %2 = kb.op "onnx.ReduceSum"(%1) {axes = [1]} : (!x) -> !y
  %3 = kb.op "onnx.Neg"(%2) : (!y) -> !y
  %4 = kb.op "onnx.Exp"(%b) : (!x) -> !x
  return %3, %4 : !y, !x
}
