// A norm that reads rows and writes them as columns walks the columns, since
// the caches gather scattered loads and no scattered stores.
// RUN: kb-run %s --db none --emit kernel | FileCheck %s

// CHECK: config "along=columns
// CHECK: config "along=rows
!rows = tensor<1024x256x64xf32, #kb.layout<[16384, 1, 256], offset 0>>
!columns = tensor<1024x256x64xf32>
func.func @turned(%x: !rows) -> tensor<1024x16384xf32> {
  %y = kb.op "aten._softmax"(%x) {dim = 1, half_to_float = 0} : (!rows) -> !columns
  %flat = kb.op "aten.view"(%y) {size = [1024, 16384]} : (!columns) -> tensor<1024x16384xf32>
  %z = kb.op "aten._softmax"(%flat) {dim = 1, half_to_float = 0} : (tensor<1024x16384xf32>) -> tensor<1024x16384xf32>
  return %z : tensor<1024x16384xf32>
}
