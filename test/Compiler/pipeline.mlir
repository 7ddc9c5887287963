// --kb-pipeline is the passes in order, and every stage prints and parses.
// RUN: kb-opt %s --kb-pipeline | FileCheck %s
// RUN: kb-opt %s --kb-pipeline -o %t.whole
// RUN: kb-opt %s --kb-expand-ops | kb-opt --kb-find-contractions | kb-opt --kb-simplify-index \
// RUN:   | kb-opt --kb-fuse | kb-opt --kb-assign-layout | kb-opt --kb-simplify-index \
// RUN:   | kb-opt --kb-choose-config | kb-opt --kb-schedule | kb-opt --kbt-expand-collectives \
// RUN:   | kb-opt --kbt-to-nvvm -o %t.steps
// RUN: diff %t.whole %t.steps

// CHECK-LABEL: func.func @main
// CHECK-NEXT: %[[OUT:.+]]:2 = kbt.launch @scan(
// CHECK-NEXT: kb.trim %[[OUT]]#0 axis 0 to %[[OUT]]#1
// CHECK:      llvm.func @scan(
// CHECK-SAME:   kbt.schedule = "scan"
// CHECK-NOT:  {{ (kbt|kb|arith|scf|vector)\.[a-z_]+ [^=]}}
// CHECK:        llvm.return
func.func @main(%x: tensor<100x8xf32>, %keep: tensor<100xi1>) -> tensor<?x8xf32> {
  %y = kb.op "onnx.Compress"(%x, %keep) {axis = 0}
      : (tensor<100x8xf32>, tensor<100xi1>) -> tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}
