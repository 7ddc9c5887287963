// ptxas 13.0 loses the carry of a 64-bit subtraction from a quotient. So there
// are none, not even those that LLVM makes for a remainder.
// DEFINE: %{emit} = kb-run %s --device sim --db none --emit
// RUN: %{emit} ptx | FileCheck %s --implicit-check-not=sub.s64 --implicit-check-not=neg.s64
// RUN: %if ptxas %{ %{emit} cubin --case negation > %t %}

// CHECK: mul.hi.u32 [[HIGH:%r[0-9]+]],
// CHECK: cvt.u64.u32 [[QUOTIENT:%rd[0-9]+]], [[HIGH]];
// CHECK: not.b64 t, %rd{{[0-9]+}}; add.s64 t, t, [[QUOTIENT]]; add.s64 %rd{{[0-9]+}}, t, 1;
!long = tensor<100xi64>
func.func @quotient(%a: tensor<100xui8>, %b: !long) -> !long {
  %0 = kb.op "aten._to_copy"(%a) {dtype = "int64"} : (tensor<100xui8>) -> !long
  %1 = kb.op "aten.div"(%0) {other = 12, rounding_mode = "trunc"} : (!long) -> !long
  %2 = kb.op "aten.sub"(%1, %b) : (!long, !long) -> !long
  return %2 : !long
}

// CHECK: not.b64 t, %rd{{[0-9]+}}; add.s64 t, t, 0; add.s64 %rd{{[0-9]+}}, t, 1;
func.func @negation(%a: !long) -> !long {
  %0 = kb.op "aten.neg"(%a) : (!long) -> !long
  return %0 : !long
}

// CHECK: not.b64 t,
func.func @remainder(%a: !long) -> !long {
  %0 = kb.op "aten.fmod"(%a) {other = 8} : (!long) -> !long
  return %0 : !long
}
