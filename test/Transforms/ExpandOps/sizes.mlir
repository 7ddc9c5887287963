// Operators at sizes that vary become primitives over the upper bounds.

// RUN: kb-opt %s --kb-expand-ops | kb-opt | FileCheck %s
// RUN: kb-opt %s --kb-pipeline=last=kbt | kb-opt | FileCheck %s --check-prefix=BLOCK
// RUN: kb-run %s --format jsonl | FileCheck %s --check-prefix=SIZES
// RUN: sed 's/high = 64/high = 65/' %s | not kb-opt --kb-expand-ops 2>&1 | FileCheck %s --check-prefix=BAD

// The argument is dense at each size, so its rows move with n.
// CHECK:      func.func @mean(%[[FLAT:.*]]: tensor<256xf32> {kb.live_strides = "n, 1", kb.shape = "4, n"})
// CHECK:        kb.map [4, 64] -> tensor<4x64xf32, #kb.layout<[64, 1], offset 0, live "4, n">>
// CHECK:          kb.size 0 from 8 to 64 by 8
// CHECK:          kb.read %[[FLAT]][%{{.*}}] if
// A term past the extent is 0, and the divisor is the live size.
// CHECK:        kb.reduce add [4] over [64]
// CHECK:          %[[TERM:.*]] = arith.select
// CHECK-NEXT:     kb.yield %[[TERM]]
// CHECK:          arith.sitofp

// BLOCK: #kbt.grid
// BLOCK: kb.size 0 from 8 to 64 by 8

// SIZES: "status":"passed"{{.*}}"at":{"n":8}{{.*}}"at":{"n":64}
// BAD: the size 'n' is a multiple of 8, which must be positive and divide 8 and 65
module attributes {kb.sizes = [{name = "n", low = 8, high = 64, multiple = 8}]} {
  func.func @mean(%x: tensor<4x64xf32> {kb.shape = "4, n"}) -> tensor<4xf32> {
    %y = kb.op "aten.mean"(%x) {dim = [1]} : (tensor<4x64xf32>) -> tensor<4xf32>
    return %y : tensor<4xf32>
  }
}
