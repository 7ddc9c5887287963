// RUN: kb-opt %s --kb-expand-ops --kb-find-contractions --kb-simplify-index --kb-fuse --kb-place-results --kb-merge-siblings | FileCheck %s

// CHECK-LABEL: func.func @small_maps_of_inputs_share_a_launch
// CHECK:         %{{.+}}:2 = kb.kernel(%arg0, %arg1)
// CHECK-NOT:     kb.kernel
func.func @small_maps_of_inputs_share_a_launch(%n: tensor<i64>, %x: tensor<40xf32>) -> (tensor<i64>, tensor<40xf32>) {
  %m = kb.op "aten.add"(%n) {other = 1} : (tensor<i64>) -> tensor<i64>
  %y = kb.op "aten.neg"(%x) : (tensor<40xf32>) -> tensor<40xf32>
  return %m, %y : tensor<i64>, tensor<40xf32>
}

// CHECK-LABEL: func.func @work_on_constants_stays_apart
// CHECK:         kb.kernel(%arg0)
// CHECK:         kb.kernel(%arg1)
func.func @work_on_constants_stays_apart(%w: tensor<40xf32> {kb.constant}, %x: tensor<40xf32>) -> (tensor<40xf32>, tensor<40xf32>) {
  %v = kb.op "aten.neg"(%w) : (tensor<40xf32>) -> tensor<40xf32>
  %y = kb.op "aten.neg"(%x) : (tensor<40xf32>) -> tensor<40xf32>
  return %v, %y : tensor<40xf32>, tensor<40xf32>
}

// CHECK-LABEL: func.func @an_input_is_not_replaced_beside_a_reader_of_other_elements
// CHECK:         kb.kernel(%arg0)
// CHECK:         kb.kernel(%arg0)
func.func @an_input_is_not_replaced_beside_a_reader_of_other_elements(%x: tensor<40xf32>) -> (tensor<40xf32>, tensor<40xf32> {kb.replaces = 0}) {
  %y = kb.op "aten.flip"(%x) {dims = [0]} : (tensor<40xf32>) -> tensor<40xf32>
  %z = kb.op "aten.neg"(%x) : (tensor<40xf32>) -> tensor<40xf32>
  return %y, %z : tensor<40xf32>, tensor<40xf32>
}

// CHECK-LABEL: func.func @updates_that_read_each_other_are_one_bundle
// CHECK:         %{{.+}}:2 = kb.kernel({{.+}} attributes {kb.bundled}
// CHECK-NOT:     kb.kernel
func.func @updates_that_read_each_other_are_one_bundle(%x: tensor<40xf32>, %y: tensor<40xf32>) -> (tensor<40xf32> {kb.replaces = 0}, tensor<40xf32> {kb.replaces = 1}) {
  %sum = kb.op "aten.add"(%x, %y) : (tensor<40xf32>, tensor<40xf32>) -> tensor<40xf32>
  %product = kb.op "aten.mul"(%x, %y) : (tensor<40xf32>, tensor<40xf32>) -> tensor<40xf32>
  return %sum, %product : tensor<40xf32>, tensor<40xf32>
}
