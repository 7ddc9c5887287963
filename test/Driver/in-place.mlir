// Each is checked with its results bound apart from the inputs that they replace, and then in place.
// RUN: kb-run %s --format jsonl | FileCheck %s

!cache = tensor<2x50x8xf16>
!new = tensor<2x3x8xf16>
!at = tensor<2xi64>

// CHECK: "name":"linear"{{.*}}"status":"passed"{{.*}}"launches":1,
func.func @linear(%c: !cache, %n: !new, %at: !at {kb.range = [0, 48]}) -> (!cache {kb.replaces = 0}) {
  %y = kb.op "onnx.TensorScatter"(%c, %n, %at) : (!cache, !new, !at) -> !cache
  return %y : !cache
}

// CHECK: "name":"keys_and_values"{{.*}}"status":"passed"{{.*}}"launches":1,
func.func @keys_and_values(%k: !cache, %v: !cache, %n: !new, %at: !at {kb.range = [45, 99]})
    -> (!cache {kb.replaces = 0}, !cache {kb.replaces = 1}) {
  %a = kb.op "onnx.TensorScatter"(%k, %n, %at) {mode = "circular"} : (!cache, !new, !at) -> !cache
  %b = kb.op "onnx.TensorScatter"(%v, %n) : (!cache, !new) -> !cache
  return %a, %b : !cache, !cache
}

// CHECK: "name":"a_reader_of_the_old_goes_first"{{.*}}"status":"passed"{{.*}}"launches":2,
func.func @a_reader_of_the_old_goes_first(%c: !cache, %n: !new) -> (!cache {kb.replaces = 0}, !cache) {
  %y = kb.op "onnx.TensorScatter"(%c, %n) : (!cache, !new) -> !cache
  %old = kb.op "onnx.Neg"(%c) : (!cache) -> !cache
  return %y, %old : !cache, !cache
}

// CHECK: "name":"old_and_new_are_returned_too"{{.*}}"status":"passed"{{.*}}"launches":3,
func.func @old_and_new_are_returned_too(%c: !cache, %n: !new) -> (!cache, !cache, !cache {kb.replaces = 0}) {
  %y = kb.op "onnx.TensorScatter"(%c, %n) : (!cache, !new) -> !cache
  return %y, %c, %y : !cache, !cache, !cache
}

// CHECK: "name":"it_replaces_another_input"{{.*}}"status":"passed"
func.func @it_replaces_another_input(%a: !cache, %b: !cache, %n: !new)
    -> (!cache {kb.replaces = 1}, !cache {kb.replaces = 0}) {
  %x = kb.op "onnx.TensorScatter"(%a, %n) : (!cache, !new) -> !cache
  %y = kb.op "onnx.TensorScatter"(%b, %n) : (!cache, !new) -> !cache
  return %x, %y : !cache, !cache
}

// CHECK: "name":"an_update_reads_between_two_writes"{{.*}}"status":"passed"
func.func @an_update_reads_between_two_writes(%c: !cache, %s: !cache, %t: !cache, %n: !new, %at: !at {kb.range = [1, 48]})
    -> (!cache {kb.replaces = 0}, !cache {kb.replaces = 1}, !cache {kb.replaces = 2}) {
  %x = kb.op "onnx.TensorScatter"(%c, %n) : (!cache, !new) -> !cache
  %u = kb.op "onnx.Add"(%s, %x) : (!cache, !cache) -> !cache
  %v = kb.op "onnx.Sub"(%t, %x) : (!cache, !cache) -> !cache
  %y = kb.op "onnx.TensorScatter"(%x, %n, %at) : (!cache, !new, !at) -> !cache
  return %y, %u, %v : !cache, !cache, !cache
}

// CHECK: "name":"the_last_of_many_repeats_stays"{{.*}}"status":"passed"
func.func @the_last_of_many_repeats_stays(%c: tensor<90x2xi32>, %at: tensor<3000x1xi64> {kb.range = [0, 80]}, %n: tensor<3000x2xi32>)
    -> (tensor<90x2xi32> {kb.replaces = 0}) {
  %y = kb.op "onnx.ScatterND"(%c, %at, %n) : (tensor<90x2xi32>, tensor<3000x1xi64>, tensor<3000x2xi32>) -> tensor<90x2xi32>
  return %y : tensor<90x2xi32>
}

// Two scalars come from a third in one launch, but in blocks of their own.
// CHECK: "name":"scalars_that_share_an_input"{{.*}}"status":"passed"{{.*}}"launches":4,
!s = tensor<f32>
!v = tensor<4096xf32>
func.func @scalars_that_share_an_input(%step: !s, %lr: !s, %p: !v, %q: !v, %r: !v)
    -> (!v {kb.replaces = 2}, !v {kb.replaces = 3}, !v {kb.replaces = 4}) {
  %w0 = kb.op "aten.sigmoid"(%lr) : (!s) -> !s
  %w = kb.op "aten.pow"(%w0, %w0) : (!s, !s) -> !s
  %t0 = kb.op "aten.sigmoid"(%step) : (!s) -> !s
  %t1 = kb.op "aten.erf"(%t0) : (!s) -> !s
  %t = kb.op "aten.pow"(%t1, %t0) : (!s, !s) -> !s
  %u0 = kb.op "aten.sin"(%t) : (!s) -> !s
  %u = kb.op "aten.pow"(%u0, %t) : (!s, !s) -> !s
  %v0 = kb.op "aten.cos"(%t) : (!s) -> !s
  %v = kb.op "aten.pow"(%t, %v0) : (!s, !s) -> !s
  %p2 = kb.op "aten.mul"(%p, %w) : (!v, !s) -> !v
  %q2 = kb.op "aten.mul"(%q, %u) : (!v, !s) -> !v
  %r2 = kb.op "aten.mul"(%r, %v) : (!v, !s) -> !v
  return %p2, %q2, %r2 : !v, !v, !v
}
