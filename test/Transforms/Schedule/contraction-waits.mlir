// Two orderings that only a GPU can get wrong, so the IR is what is checked.
// RUN: kb-opt %s --kb-schedule | FileCheck %s

// After a wait that leaves the last step pending, ptxas may use its sums early.
// CHECK-LABEL: func.func @contraction(
// CHECK:         kbt.sync wgmma_commit
// CHECK:         kbt.sync wgmma_wait pending 1
// CHECK:         kbt.sync wgmma_commit
// CHECK-NEXT:    kbt.wgmma_done

// A block that left before its partner's last arrivals landed would fault, so
// the loading thread ends by waiting for every stage once more.
// CHECK:         kbt.tensor_load {{.+}} multicast 3
// CHECK:         scf.for
// CHECK-NOT:     kbt.tensor_load
// CHECK:         kbt.mbarrier wait
// CHECK-NOT:     kbt.tensor_load
// CHECK:         return
func.func @main(%in_a: tensor<128x512xf16>, %in_b: tensor<512x128xf16>) -> tensor<128x128xf32> {
  %out = kb.kernel(%in_a, %in_b) config "tile_m=64,tile_n=128,tile_k=64,warps_m=4,warps_n=1,warps_k=1,stages=3,split_k=1,resident=0,copy_a=tensor,copy_b=tensor,store=warp,loader=multicast"
      : (tensor<128x512xf16>, tensor<512x128xf16>) -> tensor<128x128xf32> {
  ^bb0(%a: tensor<128x512xf16>, %b: tensor<512x128xf16>):
    %y = kb.contract [128, 128] over [512] -> tensor<128x128xf32> {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %a[%i, %k] : tensor<128x512xf16>
      kb.yield %v : f16
    } times {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %b[%k, %j] : tensor<512x128xf16>
      kb.yield %v : f16
    }
    kb.yield %y : tensor<128x128xf32>
  }
  return %out : tensor<128x128xf32>
}
