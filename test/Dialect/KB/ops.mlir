// Every operation prints as it was written, also by way of the generic form.
// RUN: kb-opt %s | kb-opt | FileCheck %s
// RUN: kb-opt %s --mlir-print-op-generic | kb-opt | FileCheck %s

// CHECK-LABEL: @op
// CHECK: kb.op "onnx.Gemm"(%arg0, %arg0) {C, alpha = 5.000000e-01 : f64} : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
func.func @op(%a: tensor<2x2xf32>) {
  %y = kb.op "onnx.Gemm"(%a, %a) {C, alpha = 0.5} : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  return
}

// CHECK-LABEL: @map_read_and_index
// CHECK:      kb.map [3, 2] -> tensor<6xui8> {
// CHECK-NEXT: ^bb0(%[[I:.+]]: index, %[[J:.+]]: index):
// CHECK-NEXT:   %[[P:.+]] = kb.index [%[[I]] * 4 + %[[J]] floordiv 3 - 1]
// CHECK-NEXT:   %[[V:.+]] = kb.read %arg0[%[[J]], %[[I]]] : tensor<2x3xui8, #kb.layout<[1, 2], offset 5>>
// CHECK-NEXT:   %[[GUARD:.+]] = arith.cmpi
// CHECK-NEXT:   %[[W:.+]] = kb.read %arg0[%[[P]]] if %[[GUARD]] else %[[V]] :
// CHECK-NEXT:   kb.yield %[[W]] : i8
func.func @map_read_and_index(%x: tensor<2x3xui8, #kb.layout<[1, 2], offset 5>>) {
  %y = kb.map [3, 2] -> tensor<6xui8> {
  ^bb0(%i: index, %j: index):
    %p = kb.index [%i * 4 + %j floordiv 3 - 1]
    %v = kb.read %x[%j, %i] : tensor<2x3xui8, #kb.layout<[1, 2], offset 5>>
    %guard = arith.cmpi ult, %p, %j : index
    %w = kb.read %x[%p] if %guard else %v : tensor<2x3xui8, #kb.layout<[1, 2], offset 5>>
    kb.yield %w : i8
  }
  return
}

// CHECK-LABEL: @reduce
// CHECK: kb.reduce max, arg [2] over [3] -> tensor<2xf32>, tensor<2xi64> {
func.func @reduce(%x: tensor<2x3xf32>) {
  %most, %where = kb.reduce max, arg [2] over [3] -> tensor<2xf32>, tensor<2xi64> {
  ^bb0(%i: index, %k: index):
    %v = kb.read %x[%i, %k] : tensor<2x3xf32>
    %n = arith.index_cast %k : index to i64
    kb.yield %v, %n : f32, i64
  }
  return
}

// CHECK-LABEL: @contract
// CHECK: kb.contract tf32 [2, 2] over [3] -> tensor<2x2xf32> {
// CHECK: } times {
func.func @contract(%x: tensor<2x3xf32>) {
  %y = kb.contract tf32 [2, 2] over [3] -> tensor<2x2xf32> {
  ^bb0(%i: index, %j: index, %k: index):
    %v = kb.read %x[%i, %k] : tensor<2x3xf32>
    kb.yield %v : f32
  } times {
  ^bb0(%i: index, %j: index, %k: index):
    %v = kb.read %x[%j, %k] : tensor<2x3xf32>
    kb.yield %v : f32
  }
  return
}

// CHECK-LABEL: @scatter_check_and_trim
// CHECK: kb.scatter [4] -> tensor<8xi32> {
// CHECK:   kb.check %true, "out of range"
// CHECK:   kb.as_index %{{.+}} below 8 : i32
// CHECK: kb.trim %{{.+}} axis 0 to %arg1 : tensor<8xi32>, tensor<i64> -> tensor<?xi32>
func.func @scatter_check_and_trim(%x: tensor<4xi32>, %count: tensor<i64>) -> tensor<?xi32> {
  %y = kb.scatter [4] -> tensor<8xi32> {
  ^bb0(%i: index):
    %v = kb.read %x[%i] : tensor<4xi32>
    %ok = arith.constant true
    kb.check %ok, "out of range"
    %to = kb.as_index %v below 8 : i32
    kb.yield %ok, %v, %to : i1, i32, index
  }
  %cut = kb.trim %y axis 0 to %count : tensor<8xi32>, tensor<i64> -> tensor<?xi32>
  return %cut : tensor<?xi32>
}

// CHECK-LABEL: @kernel_and_scan
// CHECK: kb.kernel(%arg0) config "threads=32" : (tensor<4xf32>) -> tensor<4xf32> {
// CHECK:   kb.scan min [4] axis 0 -> tensor<4xf32> {
func.func @kernel_and_scan(%x: tensor<4xf32>) {
  %y = kb.kernel(%x) config "threads=32" : (tensor<4xf32>) -> tensor<4xf32> {
  ^bb0(%a: tensor<4xf32>):
    %s = kb.scan min [4] axis 0 -> tensor<4xf32> {
    ^bb0(%i: index):
      %v = kb.read %a[%i] : tensor<4xf32>
      kb.yield %v : f32
    }
    kb.yield %s : tensor<4xf32>
  }
  return
}
