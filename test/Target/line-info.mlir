// DEFINE: %{run} = kb-run %s --define %cases/notation/stencil.kb --db none
// RUN: %{run} --emit ptx | FileCheck %s --check-prefix=PLAIN --implicit-check-not=.file
// PLAIN: .entry kb_stencil_exp_relu_

// RUN: %{run} --emit ptx --line-info > %t.ptx
// RUN: FileCheck %s < %t.ptx
// CHECK-DAG: .file [[#]] "{{.*}}stencil.kb"
// CHECK-DAG: .file [[#]] "n??ud?1"
// CHECK-DAG: .file [[#]] "model.py"
// CHECK-DAG: .loc [[#]] 77 0

// RUN: %{run} --line-info --profile | FileCheck %s --check-prefix=RUNS
// RUNS: main passed
// RUNS: launch 0: kb_stencil_exp_relu_8x8 from model.py:77
// RUNS: stencil.kb:5

// RUN: %if ptxas %{ %{run} --emit cubin --line-info | grep -a -q debug_line %}

!t = tensor<8x8xf32>
func.func @main(%x: !t) -> !t {
  %0 = kb.op "stencil"(%x) {rate = 0.5} : (!t) -> !t
  %1 = kb.op "onnx.Exp"(%0) : (!t) -> !t loc("n\C5\93ud\0A1")
  %2 = kb.op "onnx.Relu"(%1) : (!t) -> !t loc("model.py":77:0)
  return %2 : !t
}
