// Two second products share their first products only if neither needs the other.

// RUN: kb-opt %s --kb-pipeline=last=kernel | kb-opt -o /dev/null
// RUN: kb-run %s

func.func @main(%arg0: tensor<40x32xf16>, %arg1: tensor<32x32xf16>) -> (tensor<40x32xf16>) {
  %0 = kb.op "aten.mm"(%arg0, %arg1) : (tensor<40x32xf16>, tensor<32x32xf16>) -> tensor<40x32xf16>
  %1 = kb.op "aten.sigmoid"(%0) : (tensor<40x32xf16>) -> tensor<40x32xf16>
  %2 = kb.op "aten.t"(%arg1) : (tensor<32x32xf16>) -> tensor<32x32xf16>
  %3 = kb.op "aten.mm"(%arg0, %2) : (tensor<40x32xf16>, tensor<32x32xf16>) -> tensor<40x32xf16>
  %4 = kb.op "aten.mul"(%1, %3) : (tensor<40x32xf16>, tensor<40x32xf16>) -> tensor<40x32xf16>
  %5 = kb.op "aten.t"(%4) : (tensor<40x32xf16>) -> tensor<32x40xf16>
  %6 = kb.op "aten.mm"(%4, %arg1) : (tensor<40x32xf16>, tensor<32x32xf16>) -> tensor<40x32xf16>
  %7 = kb.op "aten.mm"(%5, %6) : (tensor<32x40xf16>, tensor<40x32xf16>) -> tensor<32x32xf16>
  %8 = kb.op "aten.tanh"(%7) : (tensor<32x32xf16>) -> tensor<32x32xf16>
  %9 = kb.op "aten.mm"(%4, %8) : (tensor<40x32xf16>, tensor<32x32xf16>) -> tensor<40x32xf16>
  return %9 : tensor<40x32xf16>
}
