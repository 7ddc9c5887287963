// How the factors of a contraction reach shared memory, and how its result
// leaves.
// RUN: kb-opt %s --kb-schedule --split-input-file | FileCheck %s

// CHECK-LABEL: func.func @padded_rows_move_by_16_bytes
// CHECK: blocks = 2, threads = 32
// CHECK: kbt.copy_async {{.*}}%arg0[{{.+}} bytes 16
// CHECK: kbt.sync copy_commit
// CHECK: kbt.sync copy_wait
// CHECK: kbt.barrier
// CHECK: kbt.load_matrix %
// CHECK: kbt.load_matrix transposed
// CHECK: kbt.mma half
func.func @padded_rows_move_by_16_bytes(%in_a: tensor<64x128xf16>, %in_b: tensor<128x32xf16>)
    -> tensor<64x32xf32> {
  %out_y = kb.kernel(%in_a, %in_b) config "tile_m=32,tile_n=32,tile_k=32,warps_m=1,warps_n=1,warps_k=1,stages=2,split_k=1,resident=0,copy_a=padded,copy_b=padded,store=direct,loader=all"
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

// CHECK-LABEL: func.func @padded_rows_move_as_wide_as_they_are_aligned
// CHECK: kbt.copy_async {{.*}}%arg0[{{.+}} bytes 4 :
func.func @padded_rows_move_as_wide_as_they_are_aligned(%in_a: tensor<64x66xf16>, %in_b: tensor<66x32xf16>)
    -> tensor<64x32xf32> {
  %out_y = kb.kernel(%in_a, %in_b) config "tile_m=32,tile_n=32,tile_k=32,warps_m=1,warps_n=1,warps_k=1,stages=2,split_k=1,resident=0,copy_a=padded,copy_b=padded,store=direct,loader=all"
      : (tensor<64x66xf16>, tensor<66x32xf16>) -> tensor<64x32xf32> {
  ^bb0(%a: tensor<64x66xf16>, %b: tensor<66x32xf16>):
    %y = kb.contract [64, 32] over [66] -> tensor<64x32xf32> {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %a[%i, %k] : tensor<64x66xf16>
      kb.yield %v : f16
    } times {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %b[%k, %j] : tensor<66x32xf16>
      kb.yield %v : f16
    }
    kb.yield %y : tensor<64x32xf32>
  }
  return %out_y : tensor<64x32xf32>
}

// -----

// CHECK-LABEL: func.func @flat_tile_of_odd_rows_moves_by_16_bytes
// CHECK: kbt.copy_async %arg0[{{.+}} bytes 16
// CHECK: kbt.load {{.+}}, 3>, i16
// CHECK: kbt.mma
func.func @flat_tile_of_odd_rows_moves_by_16_bytes(%in_a: tensor<64x49xf16>, %in_b: tensor<49x32xf16>)
    -> tensor<64x32xf32> {
  %out_y = kb.kernel(%in_a, %in_b) config "tile_m=32,tile_n=32,tile_k=64,warps_m=1,warps_n=1,warps_k=1,stages=1,split_k=1,resident=0,copy_a=flat,copy_b=flat,store=direct,loader=all"
      : (tensor<64x49xf16>, tensor<49x32xf16>) -> tensor<64x32xf32> {
  ^bb0(%a: tensor<64x49xf16>, %b: tensor<49x32xf16>):
    %y = kb.contract [64, 32] over [49] -> tensor<64x32xf32> {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %a[%i, %k] : tensor<64x49xf16>
      kb.yield %v : f16
    } times {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %b[%k, %j] : tensor<49x32xf16>
      kb.yield %v : f16
    }
    kb.yield %y : tensor<64x32xf32>
  }
  return %out_y : tensor<64x32xf32>
}

// -----

// CHECK-LABEL: func.func @skewed_rows_move_by_16_bytes
// CHECK: kbt.copy_async {{.*}}%arg0[{{.+}} bytes 16
// CHECK: kbt.mma
func.func @skewed_rows_move_by_16_bytes(%in_a: tensor<64x129xf16>, %in_b: tensor<129x32xf16>)
    -> tensor<64x32xf32> {
  %out_y = kb.kernel(%in_a, %in_b) config "tile_m=32,tile_n=32,tile_k=32,warps_m=1,warps_n=1,warps_k=1,stages=2,split_k=1,resident=0,copy_a=skewed,copy_b=padded,store=direct,loader=all"
      : (tensor<64x129xf16>, tensor<129x32xf16>) -> tensor<64x32xf32> {
  ^bb0(%a: tensor<64x129xf16>, %b: tensor<129x32xf16>):
    %y = kb.contract [64, 32] over [129] -> tensor<64x32xf32> {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %a[%i, %k] : tensor<64x129xf16>
      kb.yield %v : f16
    } times {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %b[%k, %j] : tensor<129x32xf16>
      kb.yield %v : f16
    }
    kb.yield %y : tensor<64x32xf32>
  }
  return %out_y : tensor<64x32xf32>
}

// -----

// CHECK-LABEL: func.func @bulk_tile_is_one_copy
// CHECK:     kbt.mbarrier init
// CHECK:     kbt.mbarrier expect
// CHECK:     kbt.bulk_load %arg0
// CHECK:     kbt.bulk_load %arg1
// CHECK-NOT: kbt.copy_async
// CHECK:     kbt.mbarrier wait
func.func @bulk_tile_is_one_copy(%in_a: tensor<64x49xf16>, %in_b: tensor<49x32xf16>)
    -> tensor<64x32xf32> {
  %out_y = kb.kernel(%in_a, %in_b) config "tile_m=32,tile_n=32,tile_k=64,warps_m=1,warps_n=1,warps_k=1,stages=1,split_k=1,resident=0,copy_a=bulk,copy_b=bulk,store=direct,loader=all"
      : (tensor<64x49xf16>, tensor<49x32xf16>) -> tensor<64x32xf32> {
  ^bb0(%a: tensor<64x49xf16>, %b: tensor<49x32xf16>):
    %y = kb.contract [64, 32] over [49] -> tensor<64x32xf32> {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %a[%i, %k] : tensor<64x49xf16>
      kb.yield %v : f16
    } times {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %b[%k, %j] : tensor<49x32xf16>
      kb.yield %v : f16
    }
    kb.yield %y : tensor<64x32xf32>
  }
  return %out_y : tensor<64x32xf32>
}

// -----

// CHECK-LABEL: func.func @gather_loads_element_by_element
// CHECK-NOT: kbt.copy_async {{.*}}%arg0
// CHECK:     kbt.load %arg0[{{.+}}, f16
// CHECK:     kbt.store {{.+}}, 3>, f16
func.func @gather_loads_element_by_element(%in_a: tensor<64x128xf16, #kb.layout<[256, 2], offset 0>>, %in_b: tensor<128x32xf16>)
    -> tensor<64x32xf32> {
  %out_y = kb.kernel(%in_a, %in_b) config "tile_m=32,tile_n=32,tile_k=32,warps_m=1,warps_n=1,warps_k=1,stages=2,split_k=1,resident=0,copy_a=gather,copy_b=padded,store=direct,loader=all"
      : (tensor<64x128xf16, #kb.layout<[256, 2], offset 0>>, tensor<128x32xf16>) -> tensor<64x32xf32> {
  ^bb0(%a: tensor<64x128xf16, #kb.layout<[256, 2], offset 0>>, %b: tensor<128x32xf16>):
    %y = kb.contract [64, 32] over [128] -> tensor<64x32xf32> {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %a[%i, %k] : tensor<64x128xf16, #kb.layout<[256, 2], offset 0>>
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

// CHECK-LABEL: func.func @direct_store_writes_pairs
// CHECK: kbt.store %{{.+}}, %arg2[{{.+}}, vector<2xf32>
func.func @direct_store_writes_pairs(%in_a: tensor<64x128xf16>, %in_b: tensor<128x32xf16>)
    -> tensor<64x32xf32> {
  %out_y = kb.kernel(%in_a, %in_b) config "tile_m=32,tile_n=32,tile_k=32,warps_m=1,warps_n=1,warps_k=1,stages=2,split_k=1,resident=0,copy_a=padded,copy_b=padded,store=direct,loader=all"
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

// CHECK-LABEL: func.func @flat_store_writes_chunks_from_an_image
// CHECK: kbt.store {{.+}}, 3>, vector<2xf32>
// CHECK: kbt.barrier
// CHECK: kbt.store %{{.+}}, %arg2[{{.+}}, vector<4xi32>
func.func @flat_store_writes_chunks_from_an_image(%in_a: tensor<64x128xf16>, %in_b: tensor<128x32xf16>)
    -> tensor<64x32xf32> {
  %out_y = kb.kernel(%in_a, %in_b) config "tile_m=32,tile_n=32,tile_k=32,warps_m=1,warps_n=1,warps_k=1,stages=2,split_k=1,resident=0,copy_a=padded,copy_b=padded,store=flat,loader=all"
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

// CHECK-LABEL: func.func @rows_store_writes_chunks_from_an_image
// CHECK: kbt.store {{.+}}, 3>, vector<2xf32>
// CHECK: kbt.barrier
// CHECK: kbt.store %{{.+}}, %arg2[{{.+}}, vector<4xi32>
func.func @rows_store_writes_chunks_from_an_image(%in_a: tensor<64x128xf16>, %in_b: tensor<128x32xf16>)
    -> tensor<64x32xf32> {
  %out_y = kb.kernel(%in_a, %in_b) config "tile_m=32,tile_n=32,tile_k=32,warps_m=1,warps_n=1,warps_k=1,stages=2,split_k=1,resident=0,copy_a=padded,copy_b=padded,store=rows,loader=all"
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

// CHECK-LABEL: func.func @warp_store_writes_chunks_from_an_image
// CHECK: kbt.store {{.+}}, 3>, vector<2xf32>
// CHECK: kbt.sync warp
// CHECK: kbt.store %{{.+}}, %arg2[{{.+}}, vector<4xi32>
func.func @warp_store_writes_chunks_from_an_image(%in_a: tensor<64x128xf16>, %in_b: tensor<128x32xf16>)
    -> tensor<64x32xf32> {
  %out_y = kb.kernel(%in_a, %in_b) config "tile_m=32,tile_n=32,tile_k=32,warps_m=1,warps_n=1,warps_k=1,stages=2,split_k=1,resident=0,copy_a=padded,copy_b=padded,store=warp,loader=all"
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

// CHECK-LABEL: func.func @bulk_store_is_fenced_and_awaited
// CHECK: kbt.sync proxy_fence
// CHECK: kbt.barrier
// CHECK: kbt.bulk_store
// CHECK: kbt.sync bulk_commit
// CHECK: kbt.sync bulk_wait
func.func @bulk_store_is_fenced_and_awaited(%in_a: tensor<64x128xf16>, %in_b: tensor<128x32xf16>)
    -> tensor<64x32xf32> {
  %out_y = kb.kernel(%in_a, %in_b) config "tile_m=32,tile_n=32,tile_k=32,warps_m=1,warps_n=1,warps_k=1,stages=2,split_k=1,resident=0,copy_a=padded,copy_b=padded,store=bulk,loader=all"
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
