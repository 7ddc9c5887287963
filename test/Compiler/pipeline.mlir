// --kb-pipeline is the passes in order, and every stage prints and parses.
// RUN: kb-opt %s --kb-pipeline | FileCheck %s
// RUN: kb-opt %s --kb-pipeline -o %t.whole
// A kernel's name comes from its location, so the stages keep theirs.
// DEFINE: %{opt} = kb-opt --mlir-print-debuginfo
// RUN: %{opt} %s --kb-expand-ops | %{opt} --kb-find-contractions | %{opt} --kb-simplify-index \
// RUN:   | %{opt} --kb-fuse | %{opt} --kb-assign-layout | %{opt} --kb-simplify-index \
// RUN:   | %{opt} --kb-choose-config | %{opt} --kb-schedule | %{opt} --kbt-expand-collectives \
// RUN:   | kb-opt --kbt-to-nvvm -o %t.steps
// RUN: diff %t.whole %t.steps

// CHECK-LABEL: func.func @main
// CHECK-NEXT: %[[OUT:.+]]:2 = kbt.launch @kb_compress_100(
// CHECK-NEXT: kb.trim %[[OUT]]#0 axis 0 to %[[OUT]]#1
// CHECK:      llvm.func @kb_compress_100(
// CHECK-SAME:   kbt.schedule = "scan"
// CHECK-NOT:  {{ (kbt|kb|arith|scf|vector)\.[a-z_]+ [^=]}}
// CHECK:        llvm.return
func.func @main(%x: tensor<100x8xf32>, %keep: tensor<100xi1>) -> tensor<?x8xf32> {
  %y = kb.op "onnx.Compress"(%x, %keep) {axis = 0}
      : (tensor<100x8xf32>, tensor<100xi1>) -> tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}
