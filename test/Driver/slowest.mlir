// RUN: kb-run %s --db none --slowest 2 | FileCheck %s
// RUN: kb-run %s --db none --slowest 1 --format jsonl | FileCheck %s --check-prefix=JSON
// RUN: not kb-run %s --slowest 0 2>&1 | FileCheck %s --check-prefix=ZERO
// RUN: not kb-run %s --slowest 1 --tune 2>&1 | FileCheck %s --check-prefix=TUNE

// The sine reads 4 bytes of each sector, and at most a cluster takes each of the softmax's 4 rows.

// CHECK:      above floor us launches time us floor us kernel
// CHECK-NEXT: 1 ~{{[0-9.]+ [0-9.]+}} kb_sin_{{.*}} from {{.*}}slowest.mlir:[[#@LINE+16]]
// CHECK-NEXT: uncoalesced accesses (22% of each sector)
// CHECK-NEXT: 1 ~{{[0-9.]+ [0-9.]+}} kb_softmax_
// CHECK-NEXT: too few blocks ({{[0-9]+}} for 132 multiprocessors)
// CHECK-NEXT: all launches (~ marks an estimate)

// JSON: "slowest":[{"name":"kb_sin_{{[^"]*}}","launches":1,"estimate_us":
// JSON-NOT: kb_softmax

// ZERO: --slowest is 0, must be at least 1
// TUNE: --slowest cannot go with --tune

!column = tensor<4194304xf32, #kb.layout<[16], offset 0>>
!rows = tensor<4x8192xf32>
func.func @cliffs(%x: !column, %y: !rows) -> (tensor<4194304xf32>, !rows) {
  %0 = kb.op "onnx.Softmax"(%y) : (!rows) -> !rows
  %1 = kb.op "onnx.Sin"(%x) : (!column) -> tensor<4194304xf32>
  return %1, %0 : tensor<4194304xf32>, !rows
}
