// Which unit multiplies, who loads for it, and how the parts of a split k meet.
// RUN: kb-opt %s --kb-schedule --split-input-file | FileCheck %s

// CHECK-LABEL: func.func @f32_stays_exact
// CHECK-NOT: kbt.mma
// CHECK:     math.fma {{.+}} : f32
func.func @f32_stays_exact(%in_a: tensor<64x128xf32>, %in_b: tensor<128x32xf32>)
    -> tensor<64x32xf32> {
  %out_y = kb.kernel(%in_a, %in_b) config "tile_m=16,tile_n=8,tile_k=32,warps_m=1,warps_n=1,warps_k=1,stages=2,split_k=1,resident=0,copy_a=padded,copy_b=padded,store=direct,loader=all"
      : (tensor<64x128xf32>, tensor<128x32xf32>) -> tensor<64x32xf32> {
  ^bb0(%a: tensor<64x128xf32>, %b: tensor<128x32xf32>):
    %y = kb.contract [64, 32] over [128] -> tensor<64x32xf32> {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %a[%i, %k] : tensor<64x128xf32>
      kb.yield %v : f32
    } times {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %b[%k, %j] : tensor<128x32xf32>
      kb.yield %v : f32
    }
    kb.yield %y : tensor<64x32xf32>
  }
  return %out_y : tensor<64x32xf32>
}

// -----

// CHECK-LABEL: func.func @tf32_takes_the_tensor_cores
// CHECK: kbt.mma tensor_float
func.func @tf32_takes_the_tensor_cores(%in_a: tensor<64x128xf32>, %in_b: tensor<128x32xf32>)
    -> tensor<64x32xf32> {
  %out_y = kb.kernel(%in_a, %in_b) config "tile_m=32,tile_n=32,tile_k=32,warps_m=1,warps_n=1,warps_k=1,stages=2,split_k=1,resident=0,copy_a=padded,copy_b=padded,store=direct,loader=all"
      : (tensor<64x128xf32>, tensor<128x32xf32>) -> tensor<64x32xf32> {
  ^bb0(%a: tensor<64x128xf32>, %b: tensor<128x32xf32>):
    %y = kb.contract tf32 [64, 32] over [128] -> tensor<64x32xf32> {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %a[%i, %k] : tensor<64x128xf32>
      kb.yield %v : f32
    } times {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %b[%k, %j] : tensor<128x32xf32>
      kb.yield %v : f32
    }
    kb.yield %y : tensor<64x32xf32>
  }
  return %out_y : tensor<64x32xf32>
}

// -----

// CHECK-LABEL: func.func @warps_that_share_k_meet_in_shared_memory
// CHECK:     threads = 64
// CHECK-NOT: {{kbt.scratch|kbt.store_async}}
// CHECK:     kbt.store {{.+}}, 3>, vector<4xf32>
// CHECK:     kbt.barrier
// CHECK:     arith.addf
func.func @warps_that_share_k_meet_in_shared_memory(%in_a: tensor<64x128xf16>, %in_b: tensor<128x32xf16>)
    -> tensor<64x32xf32> {
  %out_y = kb.kernel(%in_a, %in_b) config "tile_m=32,tile_n=32,tile_k=32,warps_m=1,warps_n=1,warps_k=2,stages=2,split_k=1,resident=0,copy_a=padded,copy_b=padded,store=direct,loader=all"
      : (tensor<64x128xf16>, tensor<128x32xf16>) -> tensor<64x32xf32> {
  ^bb0(%a: tensor<64x128xf16>, %b: tensor<128x32xf16>):
    %y = kb.contract [64, 32] over [128] -> tensor<64x32xf32> {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %a[%i, %k] : tensor<64x128xf16>
      kb.yield %v : f16
    } times {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %b[%k, %j] : tensor<128x32xf16>
      kb.yield %v : f16
    }
    kb.yield %y : tensor<64x32xf32>
  }
  return %out_y : tensor<64x32xf32>
}

// -----

// CHECK-LABEL: func.func @split_meets_in_its_cluster
// CHECK:     blocks = 4, threads = 32, cluster = 2
// CHECK-NOT: kbt.scratch
// CHECK:     kbt.sync cluster_arrive
// CHECK:     kbt.sync cluster_wait
// CHECK:     kbt.store_async
// CHECK:     kbt.mbarrier wait_cluster
func.func @split_meets_in_its_cluster(%in_a: tensor<64x128xf16>, %in_b: tensor<128x32xf16>)
    -> tensor<64x32xf32> {
  %out_y = kb.kernel(%in_a, %in_b) config "tile_m=32,tile_n=32,tile_k=32,warps_m=1,warps_n=1,warps_k=1,stages=2,split_k=2,resident=0,copy_a=padded,copy_b=padded,store=direct,loader=all"
      : (tensor<64x128xf16>, tensor<128x32xf16>) -> tensor<64x32xf32> {
  ^bb0(%a: tensor<64x128xf16>, %b: tensor<128x32xf16>):
    %y = kb.contract [64, 32] over [128] -> tensor<64x32xf32> {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %a[%i, %k] : tensor<64x128xf16>
      kb.yield %v : f16
    } times {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %b[%k, %j] : tensor<128x32xf16>
      kb.yield %v : f16
    }
    kb.yield %y : tensor<64x32xf32>
  }
  return %out_y : tensor<64x32xf32>
}

// -----

module attributes {kb.target = "sm_80"} {
  // CHECK-LABEL: func.func @split_with_no_clusters_meets_in_scratch
  // CHECK: blocks = 4, threads = 32>
  // CHECK: %[[PARTS:.+]] = kbt.scratch : memref<4096xf32>
  // CHECK: kbt.store %{{.+}}, %[[PARTS]]
  // CHECK: kbt.arrive releases %{{.+}} of 2
  // CHECK: kbt.load {{.*}}%[[PARTS]]
  func.func @split_with_no_clusters_meets_in_scratch(%in_a: tensor<64x128xf16>, %in_b: tensor<128x32xf16>)
      -> tensor<64x32xf32> {
    %out_y = kb.kernel(%in_a, %in_b) config "tile_m=32,tile_n=32,tile_k=32,warps_m=1,warps_n=1,warps_k=1,stages=2,split_k=2,resident=0,copy_a=padded,copy_b=padded,store=direct,loader=all"
        : (tensor<64x128xf16>, tensor<128x32xf16>) -> tensor<64x32xf32> {
    ^bb0(%a: tensor<64x128xf16>, %b: tensor<128x32xf16>):
      %y = kb.contract [64, 32] over [128] -> tensor<64x32xf32> {
      ^bb0(%i: index, %j: index, %k: index):
        %v = kb.read %a[%i, %k] : tensor<64x128xf16>
        kb.yield %v : f16
      } times {
      ^bb0(%i: index, %j: index, %k: index):
        %v = kb.read %b[%k, %j] : tensor<128x32xf16>
        kb.yield %v : f16
      }
      kb.yield %y : tensor<64x32xf32>
    }
    return %out_y : tensor<64x32xf32>
  }
}

// -----

module attributes {kb.sms = 3} {
  // CHECK-LABEL: func.func @resident_blocks_loop_over_tiles
  // CHECK: blocks = 6, threads = 32, resident = 2
  func.func @resident_blocks_loop_over_tiles(%in_a: tensor<640x128xf16>, %in_b: tensor<128x32xf16>)
      -> tensor<640x32xf32> {
    %out_y = kb.kernel(%in_a, %in_b) config "tile_m=32,tile_n=32,tile_k=32,warps_m=1,warps_n=1,warps_k=1,stages=2,split_k=1,resident=2,copy_a=padded,copy_b=padded,store=direct,loader=all"
        : (tensor<640x128xf16>, tensor<128x32xf16>) -> tensor<640x32xf32> {
    ^bb0(%a: tensor<640x128xf16>, %b: tensor<128x32xf16>):
      %y = kb.contract [640, 32] over [128] -> tensor<640x32xf32> {
      ^bb0(%i: index, %j: index, %k: index):
        %v = kb.read %a[%i, %k] : tensor<640x128xf16>
        kb.yield %v : f16
      } times {
      ^bb0(%i: index, %j: index, %k: index):
        %v = kb.read %b[%k, %j] : tensor<128x32xf16>
        kb.yield %v : f16
      }
      kb.yield %y : tensor<640x32xf32>
    }
    return %out_y : tensor<640x32xf32>
  }
}

// -----

// CHECK-LABEL: func.func @wgmma_is_fenced_committed_and_awaited
// CHECK-COUNT-2: kbt.tensor_map
// CHECK:         kbt.tensor_load
// CHECK:         kbt.mbarrier wait
// CHECK:         kbt.sync wgmma_fence
// CHECK-COUNT-4: kbt.wgmma half %{{[0-9]+}}, %{{[0-9]+}} transposed
// CHECK-NEXT:    kbt.sync wgmma_commit
// CHECK:         kbt.wgmma_done
func.func @wgmma_is_fenced_committed_and_awaited(%in_a: tensor<128x512xf16>, %in_b: tensor<512x128xf16>)
    -> tensor<128x128xf32> {
  %out_y = kb.kernel(%in_a, %in_b) config "tile_m=64,tile_n=128,tile_k=64,warps_m=4,warps_n=1,warps_k=1,stages=3,split_k=1,resident=0,copy_a=tensor,copy_b=tensor,store=direct,loader=all"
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
  return %out_y : tensor<128x128xf32>
}

// -----

// CHECK-LABEL: func.func @a_warp_of_its_own_loads
// CHECK:     threads = 160
// CHECK-NOT: kbt.tensor_load
// CHECK:     kbt.wgmma
// CHECK:     kbt.mbarrier arrive %
// CHECK:     kbt.barrier of 128
// CHECK:     } else {
// CHECK:     kbt.mbarrier wait
// CHECK:     kbt.mbarrier expect
// CHECK:     kbt.tensor_load
func.func @a_warp_of_its_own_loads(%in_a: tensor<128x512xf16>, %in_b: tensor<512x128xf16>)
    -> tensor<128x128xf32> {
  %out_y = kb.kernel(%in_a, %in_b) config "tile_m=64,tile_n=128,tile_k=64,warps_m=4,warps_n=1,warps_k=1,stages=3,split_k=1,resident=0,copy_a=tensor,copy_b=tensor,store=rows,loader=warp"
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
  return %out_y : tensor<128x128xf32>
}

// -----

// CHECK-LABEL: func.func @a_pair_of_blocks_shares_b
// CHECK: threads = 160, cluster = 2
// CHECK: kbt.sync cluster_wait
// CHECK: kbt.mbarrier arrive_at
// CHECK: kbt.tensor_load {{.+}} multicast 3
// CHECK: scf.for
// CHECK:   kbt.mbarrier wait
func.func @a_pair_of_blocks_shares_b(%in_a: tensor<128x512xf16>, %in_b: tensor<512x128xf16>)
    -> tensor<128x128xf32> {
  %out_y = kb.kernel(%in_a, %in_b) config "tile_m=64,tile_n=128,tile_k=64,warps_m=4,warps_n=1,warps_k=1,stages=3,split_k=1,resident=0,copy_a=tensor,copy_b=tensor,store=direct,loader=multicast"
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
  return %out_y : tensor<128x128xf32>
}
