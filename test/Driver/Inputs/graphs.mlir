// A bad function does not stop the others.
!t = tensor<4x4xf32>

func.func @good(%left: !t {kb.range = [2, 3]}, %b: !t {kb.name = "right"}) -> (!t, !t) {
  %p = kb.op "onnx.MatMul"(%left, %b) : (!t, !t) -> !t
  %q = kb.op "stencil"(%p) {rate = 0.5} : (!t) -> !t
  return %p, %q : !t, !t
}

func.func private @hidden(%a: !t) -> !t

func.func @wrong_type(%a: !t) -> tensor<4xf32> {
  %p = kb.op "onnx.MatMul"(%a, %a) : (!t, !t) -> tensor<4xf32>
  return %p : tensor<4xf32>
}

func.func @unknown(%a: !t) -> !t {
  %p = kb.op "onnx.Nothing"(%a) : (!t) -> !t
  return %p : !t
}

func.func @other_op(%a: !t) -> !t {
  %p = func.call @other_op(%a) : (!t) -> !t
  return %p : !t
}

func.func @dynamic(%a: tensor<?xf32>) -> tensor<?xf32> {
  return %a : tensor<?xf32>
}

func.func @bad_range(%a: !t {kb.range = [3, 2]}) -> !t {
  return %a : !t
}

func.func @bad_attribute(%a: !t) -> !t {
  %p = kb.op "stencil"(%a) {rate = f32} : (!t) -> !t
  return %p : !t
}
