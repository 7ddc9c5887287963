// RUN: kb-opt %s --kb-choose-config | FileCheck %s

// A cluster holds each row between the passes. A block of 1024 threads has 64
// registers for each, so 64 terms a thread would spill.
// CHECK: config "along=rows,
// CHECK-NOT: threads=1024,{{.*}}vector=4,items=16
// CHECK-SAME: split={{[2-8]}}"
module attributes {kb.sms = 132 : i64, kb.target = "sm_90a"} {
  func.func @softmax(%in: tensor<2048x131072xf32>) -> tensor<2048x131072xf32> {
    %out = kb.kernel(%in) : (tensor<2048x131072xf32>) -> tensor<2048x131072xf32> {
    ^bb0(%x: tensor<2048x131072xf32>):
      %top = kb.reduce max [2048] over [131072] -> tensor<2048xf32> {
      ^bb0(%r: index, %c: index):
        %0 = kb.read %x[%r, %c] : tensor<2048x131072xf32>
        kb.yield %0 : f32
      }
      %sum = kb.reduce add [2048] over [131072] -> tensor<2048xf32> {
      ^bb0(%r: index, %c: index):
        %0 = kb.read %x[%r, %c] : tensor<2048x131072xf32>
        %1 = kb.read %top[%r] : tensor<2048xf32>
        %2 = arith.subf %0, %1 : f32
        %3 = math.exp %2 : f32
        kb.yield %3 : f32
      }
      %y = kb.map [2048, 131072] -> tensor<2048x131072xf32> {
      ^bb0(%r: index, %c: index):
        %0 = kb.read %x[%r, %c] : tensor<2048x131072xf32>
        %1 = kb.read %top[%r] : tensor<2048xf32>
        %2 = arith.subf %0, %1 : f32
        %3 = math.exp %2 : f32
        %4 = kb.read %sum[%r] : tensor<2048xf32>
        %5 = arith.divf %3, %4 : f32
        kb.yield %5 : f32
      }
      kb.yield %y : tensor<2048x131072xf32>
    }
    return %out : tensor<2048x131072xf32>
  }
}
