// The reduction schedule.
// RUN: kb-opt %s --kb-schedule --split-input-file | FileCheck %s

// CHECK-LABEL: func.func @lanes_of_a_row_are_neighbours
// CHECK:     blocks = 2, threads = 64
// CHECK-NOT: scf.for
// CHECK:     kbt.load {{.+}}, vector<4xf32>
// CHECK:     kbt.block_reduce add(%{{.+}}) lanes 16 stride 1
func.func @lanes_of_a_row_are_neighbours(%in_x: tensor<8x64xf32>) -> tensor<8xf32> {
  %out_y = kb.kernel(%in_x) config "along=rows,threads=64,lanes=16,vector=4,items=1,split=1"
      : (tensor<8x64xf32>) -> tensor<8xf32> {
  ^bb0(%x: tensor<8x64xf32>):
    %y = kb.reduce add [8] over [64] -> tensor<8xf32> {
    ^bb0(%i: index, %k: index):
      %v = kb.read %x[%i, %k] : tensor<8x64xf32>
      kb.yield %v : f32
    }
    kb.yield %y : tensor<8xf32>
  }
  return %out_y : tensor<8xf32>
}

// -----

// CHECK-LABEL: func.func @a_lone_lane_needs_no_collective
// CHECK:     scf.for
// CHECK-NOT: kbt.block_reduce
func.func @a_lone_lane_needs_no_collective(%in_x: tensor<8x64xf32>) -> tensor<8xf32> {
  %out_y = kb.kernel(%in_x) config "along=rows,threads=64,lanes=1,vector=4,items=1,split=1"
      : (tensor<8x64xf32>) -> tensor<8xf32> {
  ^bb0(%x: tensor<8x64xf32>):
    %y = kb.reduce add [8] over [64] -> tensor<8xf32> {
    ^bb0(%i: index, %k: index):
      %v = kb.read %x[%i, %k] : tensor<8x64xf32>
      kb.yield %v : f32
    }
    kb.yield %y : tensor<8xf32>
  }
  return %out_y : tensor<8xf32>
}

// -----

// CHECK-LABEL: func.func @only_the_last_step_has_guards
// CHECK: scf.for
// CHECK:   kbt.load %arg0[%{{[0-9]+}}] :
// CHECK:   scf.yield
// CHECK: kbt.load %arg0[%{{.+}} + 192] if
func.func @only_the_last_step_has_guards(%in_x: tensor<8x200xf32>) -> tensor<8xf32> {
  %out_y = kb.kernel(%in_x) config "along=rows,threads=64,lanes=16,vector=4,items=1,split=1"
      : (tensor<8x200xf32>) -> tensor<8xf32> {
  ^bb0(%x: tensor<8x200xf32>):
    %y = kb.reduce add [8] over [200] -> tensor<8xf32> {
    ^bb0(%i: index, %k: index):
      %v = kb.read %x[%i, %k] : tensor<8x200xf32>
      kb.yield %v : f32
    }
    kb.yield %y : tensor<8xf32>
  }
  return %out_y : tensor<8xf32>
}

// -----

// CHECK-LABEL: func.func @a_thread_takes_four_columns
// CHECK: kbt.load {{.+}}, vector<4xf32>
// CHECK: kbt.block_reduce add, add, add, add({{.+}}) lanes 8 stride 8
// CHECK: kbt.store {{.+}}, vector<4xf32>
func.func @a_thread_takes_four_columns(%in_x: tensor<64x32xf32>) -> tensor<32xf32> {
  %out_y = kb.kernel(%in_x) config "along=columns,threads=64,lanes=8,vector=4,items=1,split=1"
      : (tensor<64x32xf32>) -> tensor<32xf32> {
  ^bb0(%x: tensor<64x32xf32>):
    %y = kb.reduce add [32] over [64] -> tensor<32xf32> {
    ^bb0(%i: index, %k: index):
      %v = kb.read %x[%k, %i] : tensor<64x32xf32>
      kb.yield %v : f32
    }
    kb.yield %y : tensor<32xf32>
  }
  return %out_y : tensor<32xf32>
}

// -----

// CHECK-LABEL: func.func @last_block_to_arrive_merges_the_parts
// CHECK: blocks = 32
// CHECK: %[[PARTS:.+]] = kbt.scratch : memref<128xf32>
// CHECK: kbt.store %{{.+}}, %[[PARTS]]
// CHECK: kbt.arrive releases %{{.+}} of 2
// CHECK: scf.if
// CHECK:   kbt.load %[[PARTS]]
// CHECK:   kbt.store %{{.+}}, %arg1
func.func @last_block_to_arrive_merges_the_parts(%in_x: tensor<8x1024xf32>) -> tensor<8xf32> {
  %out_y = kb.kernel(%in_x) config "along=rows,threads=64,lanes=16,vector=4,items=1,split=16"
      : (tensor<8x1024xf32>) -> tensor<8xf32> {
  ^bb0(%x: tensor<8x1024xf32>):
    %y = kb.reduce add [8] over [1024] -> tensor<8xf32> {
    ^bb0(%i: index, %k: index):
      %v = kb.read %x[%i, %k] : tensor<8x1024xf32>
      kb.yield %v : f32
    }
    kb.yield %y : tensor<8xf32>
  }
  return %out_y : tensor<8xf32>
}

// -----

// CHECK-LABEL: func.func @short_row_stays_in_registers
// CHECK:     kbt.load
// CHECK-NOT: kbt.load
// CHECK:     kbt.store {{.+}}, vector<4xf32>
func.func @short_row_stays_in_registers(%in_x: tensor<8x64xf32>) -> tensor<8x64xf32> {
  %out_y = kb.kernel(%in_x) config "along=rows,threads=64,lanes=16,vector=4,items=1,split=1"
      : (tensor<8x64xf32>) -> tensor<8x64xf32> {
  ^bb0(%x: tensor<8x64xf32>):
    %sums = kb.reduce add [8] over [64] -> tensor<8xf32> {
    ^bb0(%i: index, %k: index):
      %v = kb.read %x[%i, %k] : tensor<8x64xf32>
      kb.yield %v : f32
    }
    %y = kb.map [8, 64] -> tensor<8x64xf32> {
    ^bb0(%i: index, %j: index):
      %a = kb.read %x[%i, %j] : tensor<8x64xf32>
      %b = kb.read %sums[%i] : tensor<8xf32>
      %v = arith.subf %a, %b : f32
      kb.yield %v : f32
    }
    kb.yield %y : tensor<8x64xf32>
  }
  return %out_y : tensor<8x64xf32>
}

// -----

// CHECK-LABEL: func.func @long_row_is_read_again
// CHECK: kbt.load
// CHECK: kbt.block_reduce
// CHECK: scf.for
// CHECK:   kbt.load
// CHECK:   kbt.store
func.func @long_row_is_read_again(%in_x: tensor<8x256xf32>) -> tensor<8x256xf32> {
  %out_y = kb.kernel(%in_x) config "along=rows,threads=64,lanes=16,vector=4,items=1,split=1"
      : (tensor<8x256xf32>) -> tensor<8x256xf32> {
  ^bb0(%x: tensor<8x256xf32>):
    %sums = kb.reduce add [8] over [256] -> tensor<8xf32> {
    ^bb0(%i: index, %k: index):
      %v = kb.read %x[%i, %k] : tensor<8x256xf32>
      kb.yield %v : f32
    }
    %y = kb.map [8, 256] -> tensor<8x256xf32> {
    ^bb0(%i: index, %j: index):
      %a = kb.read %x[%i, %j] : tensor<8x256xf32>
      %b = kb.read %sums[%i] : tensor<8xf32>
      %v = arith.subf %a, %b : f32
      kb.yield %v : f32
    }
    kb.yield %y : tensor<8x256xf32>
  }
  return %out_y : tensor<8x256xf32>
}

// -----

// CHECK-LABEL: func.func @a_small_grid_loads_its_weights_before_it_sums
// CHECK:     kbt.load %arg1
// CHECK:     kbt.block_reduce
// CHECK-NOT: kbt.load
func.func @a_small_grid_loads_its_weights_before_it_sums(%in_x: tensor<8x64xf32>, %in_w: tensor<64xf32>) -> tensor<8x64xf32> {
  %out_y = kb.kernel(%in_x, %in_w) config "along=rows,threads=64,lanes=16,vector=4,items=1,split=1"
      : (tensor<8x64xf32>, tensor<64xf32>) -> tensor<8x64xf32> {
  ^bb0(%x: tensor<8x64xf32>, %w: tensor<64xf32>):
    %sums = kb.reduce add [8] over [64] -> tensor<8xf32> {
    ^bb0(%i: index, %k: index):
      %v = kb.read %x[%i, %k] : tensor<8x64xf32>
      kb.yield %v : f32
    }
    %y = kb.map [8, 64] -> tensor<8x64xf32> {
    ^bb0(%i: index, %j: index):
      %a = kb.read %w[%j] : tensor<64xf32>
      %b = kb.read %sums[%i] : tensor<8xf32>
      %v = arith.mulf %a, %b : f32
      kb.yield %v : f32
    }
    kb.yield %y : tensor<8x64xf32>
  }
  return %out_y : tensor<8x64xf32>
}

// -----

// CHECK-LABEL: func.func @a_cluster_holds_a_row_in_registers
// CHECK:     blocks = 8, threads = 64, cluster = 4
// CHECK:     kbt.load
// CHECK:     kbt.block_reduce
// CHECK:     kbt.cluster_reduce add(%{{.+}}) lanes 16 stride 1
// CHECK-NOT: kbt.load
// CHECK:     kbt.store {{.+}}, vector<4xf32>
func.func @a_cluster_holds_a_row_in_registers(%in_x: tensor<8x256xf32>) -> tensor<8x256xf32> {
  %out_y = kb.kernel(%in_x) config "along=rows,threads=64,lanes=16,vector=4,items=1,split=4"
      : (tensor<8x256xf32>) -> tensor<8x256xf32> {
  ^bb0(%x: tensor<8x256xf32>):
    %sums = kb.reduce add [8] over [256] -> tensor<8xf32> {
    ^bb0(%i: index, %k: index):
      %v = kb.read %x[%i, %k] : tensor<8x256xf32>
      kb.yield %v : f32
    }
    %y = kb.map [8, 256] -> tensor<8x256xf32> {
    ^bb0(%i: index, %j: index):
      %a = kb.read %x[%i, %j] : tensor<8x256xf32>
      %b = kb.read %sums[%i] : tensor<8xf32>
      %v = arith.subf %a, %b : f32
      kb.yield %v : f32
    }
    kb.yield %y : tensor<8x256xf32>
  }
  return %out_y : tensor<8x256xf32>
}

// -----

// The position in the flat image parts into a channel and a pixel with no division.
// CHECK-LABEL: func.func @columns_of_a_flattened_image
// CHECK:     scf.for
// CHECK-NOT: floordiv 3136
// CHECK:     kbt.load {{.+}}, vector<2xbf16>
!image = tensor<4x144x56x56xbf16, #kb.layout<[451584, 1, 8064, 144], offset 0>>
func.func @columns_of_a_flattened_image(%in_x: !image) -> tensor<4x144xf32> {
  %out_y = kb.kernel(%in_x) config "along=columns,threads=512,lanes=32,vector=2,items=2,split=1"
      : (!image) -> tensor<4x144xf32> {
  ^bb0(%x: !image):
    %y = kb.reduce add [4, 144] over [3136] -> tensor<4x144xf32> {
    ^bb0(%n: index, %c: index, %k: index):
      %at = kb.index [%n * 451584 + %c * 3136 + %k]
      %v = kb.read %x[%at] : !image
      %wide = arith.extf %v : bf16 to f32
      kb.yield %wide : f32
    }
    kb.yield %y : tensor<4x144xf32>
  }
  return %out_y : tensor<4x144xf32>
}

// -----

// CHECK-LABEL: func.func @multiply_adds_continue_the_sum
// CHECK:     scf.for {{.+}} iter_args(%[[SUM:.+]] = %
// CHECK:       math.fma %{{.+}}, %{{.+}}, %[[SUM]]
// CHECK-NOT:   arith.addf
// CHECK:       scf.yield
func.func @multiply_adds_continue_the_sum(%in_x: tensor<32x64xf32>) -> tensor<32xf32> {
  %out_y = kb.kernel(%in_x) config "along=rows,threads=32,lanes=1,vector=1,items=1,split=1"
      : (tensor<32x64xf32>) -> tensor<32xf32> {
  ^bb0(%x: tensor<32x64xf32>):
    %y = kb.reduce add [32] over [64] -> tensor<32xf32> {
    ^bb0(%i: index, %k: index):
      %zero = arith.constant 0.0 : f32
      %v = kb.read %x[%i, %k] : tensor<32x64xf32>
      %square = math.fma %v, %v, %zero : f32
      kb.yield %square : f32
    }
    kb.yield %y : tensor<32xf32>
  }
  return %out_y : tensor<32xf32>
}
