// An error opens with the place that its operation comes from.
// RUN: not kb-run %s | FileCheck %s

!t = tensor<8xf32>

// CHECK: case 'python_line': model.py:7: unknown operator 'onnx.Nothing'
func.func @python_line(%x: !t) -> !t {
  %y = kb.op "onnx.Nothing"(%x) : (!t) -> !t loc("nothing"("model.py":7:0))
  return %y : !t
}

// CHECK: case 'onnx_node': node 'block/add': kb cannot lower func.call
func.func @onnx_node(%x: !t) -> !t {
  %y = func.call @onnx_node(%x) : (!t) -> !t loc("block/add")
  return %y : !t
}

// CHECK: case 'no_schedule': {{.*}}error-locations.mlir:[[#@LINE+2]]:8: 'kb.kernel' op holds primitives that no schedule runs
func.func @no_schedule(%x: !t) -> !t {
  %y = kb.kernel(%x) : (!t) -> !t {
  ^bb0(%in: !t):
    %once = kb.scan add [8] axis 0 -> !t {
    ^bb0(%i: index):
      %v = kb.read %in[%i] : !t
      kb.yield %v : f32
    }
    %twice = kb.scan add [8] axis 0 -> !t {
    ^bb0(%i: index):
      %v = kb.read %once[%i] : !t
      kb.yield %v : f32
    }
    kb.yield %twice : !t
  }
  return %y : !t
}
