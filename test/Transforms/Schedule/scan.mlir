// The scan schedule.
// RUN: kb-opt %s --kb-schedule --split-input-file | FileCheck %s

// CHECK-LABEL: func.func @one_tile_needs_no_carry
// CHECK:     blocks = 1, threads = 256
// CHECK-NOT: kbt.shared
// CHECK:     kbt.block_scan add
// CHECK-NOT: {{kbt.look_back|kbt.block_reduce}}
func.func @one_tile_needs_no_carry(%in_x: tensor<1000xf32>) -> tensor<1000xf32> {
  %out_y = kb.kernel(%in_x) config "carry=none,threads=256,vector=4,items=1"
      : (tensor<1000xf32>) -> tensor<1000xf32> {
  ^bb0(%x: tensor<1000xf32>):
    %y = kb.scan add [1000] axis 0 -> tensor<1000xf32> {
    ^bb0(%i: index):
      %v = kb.read %x[%i] : tensor<1000xf32>
      kb.yield %v : f32
    }
    kb.yield %y : tensor<1000xf32>
  }
  return %out_y : tensor<1000xf32>
}

// -----

// CHECK-LABEL: func.func @several_items_pass_through_shared_memory
// CHECK: %[[TILE:.+]] = kbt.shared : memref<1024xf32, 3>
// CHECK: kbt.block_scan
// CHECK: kbt.store %{{.+}}, %[[TILE]]
// CHECK: kbt.barrier
// CHECK: kbt.load %[[TILE]]
func.func @several_items_pass_through_shared_memory(%in_x: tensor<1000xf32>) -> tensor<1000xf32> {
  %out_y = kb.kernel(%in_x) config "carry=none,threads=64,vector=4,items=4"
      : (tensor<1000xf32>) -> tensor<1000xf32> {
  ^bb0(%x: tensor<1000xf32>):
    %y = kb.scan add [1000] axis 0 -> tensor<1000xf32> {
    ^bb0(%i: index):
      %v = kb.read %x[%i] : tensor<1000xf32>
      kb.yield %v : f32
    }
    kb.yield %y : tensor<1000xf32>
  }
  return %out_y : tensor<1000xf32>
}

// -----

// CHECK-LABEL: func.func @recount_shares_nothing_between_blocks
// CHECK:     blocks = 4, threads = 64>
// CHECK-NOT: kbt.scratch
// CHECK:     kbt.block_reduce add
// CHECK:     kbt.block_scan add
// CHECK-NOT: kbt.look_back
func.func @recount_shares_nothing_between_blocks(%in_x: tensor<1000xf32>) -> tensor<1000xf32> {
  %out_y = kb.kernel(%in_x) config "carry=recount,threads=64,vector=4,items=1"
      : (tensor<1000xf32>) -> tensor<1000xf32> {
  ^bb0(%x: tensor<1000xf32>):
    %y = kb.scan add [1000] axis 0 -> tensor<1000xf32> {
    ^bb0(%i: index):
      %v = kb.read %x[%i] : tensor<1000xf32>
      kb.yield %v : f32
    }
    kb.yield %y : tensor<1000xf32>
  }
  return %out_y : tensor<1000xf32>
}

// -----

// CHECK-LABEL: func.func @grid_that_fits_looks_back_by_block
// CHECK:      blocks = 4, threads = 64, ordered = true
// CHECK:      %[[BLOCK:.+]] = kbt.block_id
// CHECK-NOT:  kbt.arrive
// CHECK:      kbt.look_back add %{{.+}} at %[[BLOCK]] tiles 4
func.func @grid_that_fits_looks_back_by_block(%in_x: tensor<1000xf32>) -> tensor<1000xf32> {
  %out_y = kb.kernel(%in_x) config "carry=look_back,threads=64,vector=4,items=1"
      : (tensor<1000xf32>) -> tensor<1000xf32> {
  ^bb0(%x: tensor<1000xf32>):
    %y = kb.scan add [1000] axis 0 -> tensor<1000xf32> {
    ^bb0(%i: index):
      %v = kb.read %x[%i] : tensor<1000xf32>
      kb.yield %v : f32
    }
    kb.yield %y : tensor<1000xf32>
  }
  return %out_y : tensor<1000xf32>
}

// -----

module attributes {kb.sms = 1} {
  // CHECK-LABEL: func.func @larger_grid_takes_tickets
  // CHECK:     blocks = 100, threads = 64>
  // CHECK-NOT: kbt.block_id
  // CHECK:     kbt.arrive %{{.+}} of 1
  // CHECK:     %[[TICKET:.+]] = kb.as_index %{{.+}} below 100
  // CHECK:     kbt.look_back add %{{.+}} at %[[TICKET]] tiles 100
  func.func @larger_grid_takes_tickets(%in_x: tensor<25600xf32>) -> tensor<25600xf32> {
    %out_y = kb.kernel(%in_x) config "carry=look_back,threads=64,vector=4,items=1"
        : (tensor<25600xf32>) -> tensor<25600xf32> {
    ^bb0(%x: tensor<25600xf32>):
      %y = kb.scan add [25600] axis 0 -> tensor<25600xf32> {
      ^bb0(%i: index):
        %v = kb.read %x[%i] : tensor<25600xf32>
        kb.yield %v : f32
      }
      kb.yield %y : tensor<25600xf32>
    }
    return %out_y : tensor<25600xf32>
  }
}

// -----

// CHECK-LABEL: func.func @serial_gives_a_thread_each_row
// CHECK:     blocks = 2, threads = 64
// CHECK:     scf.for
// CHECK-NOT: kbt.block_scan
func.func @serial_gives_a_thread_each_row(%in_x: tensor<16x128xf32>) -> tensor<16x128xf32> {
  %out_y = kb.kernel(%in_x) config "carry=serial,threads=64,vector=4,items=1"
      : (tensor<16x128xf32>) -> tensor<16x128xf32> {
  ^bb0(%x: tensor<16x128xf32>):
    %y = kb.scan add [16, 128] axis 0 -> tensor<16x128xf32> {
    ^bb0(%i: index, %j: index):
      %v = kb.read %x[%i, %j] : tensor<16x128xf32>
      kb.yield %v : f32
    }
    kb.yield %y : tensor<16x128xf32>
  }
  return %out_y : tensor<16x128xf32>
}
