// What each block-wide operation takes. Its values are checked in
// unittests/Compiler.
// RUN: kb-opt %s --kbt-expand-collectives | FileCheck %s

// CHECK-LABEL: @groups_inside_a_warp_need_no_barrier(
// CHECK:     kbt.shuffle butterfly %{{.+}}, 1
// CHECK:     kbt.shuffle butterfly %{{.+}}, 2
// CHECK-NOT: {{kbt.shuffle|kbt.barrier}}
func.func @groups_inside_a_warp_need_no_barrier(%out: memref<1024xf32>, %v: f32)
    attributes {kbt.grid = #kbt.grid<blocks = 1, threads = 64>} {
  %at = kbt.block_id
  %r = kbt.block_reduce add(%v) lanes 4 stride 1 : (f32) -> f32
  kbt.store %r, %out[%at] : memref<1024xf32>, f32
  return
}

// CHECK-LABEL: @strided_lanes_shuffle_by_their_stride(
// CHECK-NOT: kbt.shuffle
// CHECK:     kbt.shuffle butterfly %{{.+}}, 8
// CHECK:     kbt.shuffle butterfly %{{.+}}, 16
func.func @strided_lanes_shuffle_by_their_stride(%out: memref<1024xf32>, %v: f32)
    attributes {kbt.grid = #kbt.grid<blocks = 1, threads = 32>} {
  %at = kbt.block_id
  %r = kbt.block_reduce add(%v) lanes 4 stride 8 : (f32) -> f32
  kbt.store %r, %out[%at] : memref<1024xf32>, f32
  return
}

// CHECK-LABEL: @integer_sum_is_one_instruction(
// CHECK-NOT: kbt.shuffle
// CHECK:     kbt.warp_sum %arg1
func.func @integer_sum_is_one_instruction(%out: memref<1024xi32>, %v: i32)
    attributes {kbt.grid = #kbt.grid<blocks = 1, threads = 32>} {
  %at = kbt.block_id
  %r = kbt.block_reduce add(%v) lanes 32 stride 1 : (i32) -> i32
  kbt.store %r, %out[%at] : memref<1024xi32>, i32
  return
}

// CHECK-LABEL: @doubles_move_as_two_words(
// CHECK-COUNT-2: kbt.shuffle butterfly %{{.+}}, 1
// CHECK:         arith.maximumf {{.+}} : f64
func.func @doubles_move_as_two_words(%out: memref<1024xf64>, %v: f64)
    attributes {kbt.grid = #kbt.grid<blocks = 1, threads = 32>} {
  %at = kbt.block_id
  %r = kbt.block_reduce max(%v) lanes 2 stride 1 : (f64) -> f64
  kbt.store %r, %out[%at] : memref<1024xf64>, f64
  return
}

// CHECK-LABEL: @scan_doubles_its_distance(
// CHECK: kbt.shuffle up %{{.+}}, 1
// CHECK: kbt.shuffle up %{{.+}}, 2
// CHECK: kbt.shuffle up %{{.+}}, 4
// CHECK: kbt.shuffle up %{{.+}}, 8
// CHECK: kbt.shuffle up %{{.+}}, 16
func.func @scan_doubles_its_distance(%out: memref<1024xf32>, %v: f32)
    attributes {kbt.grid = #kbt.grid<blocks = 1, threads = 32>} {
  %at = kbt.block_id
  %r, %total = kbt.block_scan add %v : f32
  kbt.store %r, %out[%at] : memref<1024xf32>, f32
  return
}

// CHECK-LABEL: @small_counts_are_scanned_by_votes(
// CHECK-COUNT-3: kbt.ballot
// CHECK-NOT:     {{kbt.ballot|kbt.shuffle}}
func.func @small_counts_are_scanned_by_votes(%out: memref<1024xi32>, %v: i32)
    attributes {kbt.grid = #kbt.grid<blocks = 1, threads = 32>} {
  %at = kbt.block_id
  %r, %total = kbt.block_scan add %v at_most 4 : i32
  kbt.store %r, %out[%at] : memref<1024xi32>, i32
  return
}

// CHECK-LABEL: @release_is_fenced_on_both_sides(
// CHECK:      %[[COUNTERS:.+]] = kbt.scratch : memref<3xi64>
// CHECK:      kbt.barrier
// CHECK:        kbt.sync device_fence
// CHECK-NEXT:   kbt.atomic add %{{.+}}, %[[COUNTERS]]
// CHECK-NEXT:   kbt.sync device_fence
// CHECK:      kbt.barrier
func.func @release_is_fenced_on_both_sides(%out: memref<1024xi64>, %v: i64)
    attributes {kbt.grid = #kbt.grid<blocks = 3, threads = 64>} {
  %at = kbt.block_id
  %r = kbt.arrive releases %at of 3
  kbt.store %r, %out[%at] : memref<1024xi64>, i64
  return
}

// CHECK-LABEL: @ticket_needs_no_fence(
// CHECK-NOT: kbt.sync
// CHECK:     kbt.atomic add
// CHECK-NOT: kbt.sync
func.func @ticket_needs_no_fence(%out: memref<1024xi64>, %v: i64)
    attributes {kbt.grid = #kbt.grid<blocks = 3, threads = 64>} {
  %at = kbt.block_id
  %r = kbt.arrive %at of 3
  kbt.store %r, %out[%at] : memref<1024xi64>, i64
  return
}

// CHECK-LABEL: @look_back_publishes_before_it_polls(
// CHECK:     kbt.store coherent
// CHECK:     scf.while
// CHECK:       kbt.load coherent
// CHECK-NOT: kbt.store coherent
func.func @look_back_publishes_before_it_polls(%out: memref<1024xf32>, %v: f32)
    attributes {kbt.grid = #kbt.grid<blocks = 8, threads = 32>} {
  %at = kbt.block_id
  %r = kbt.look_back add %v at %at tiles 8 : f32
  kbt.store %r, %out[%at] : memref<1024xf32>, f32
  return
}

// CHECK-LABEL: @last_tile_of_a_group_publishes_again(
// CHECK:         kbt.store coherent
// CHECK-COUNT-2: scf.while
// CHECK:         kbt.store coherent
func.func @last_tile_of_a_group_publishes_again(%out: memref<1024xf32>, %v: f32)
    attributes {kbt.grid = #kbt.grid<blocks = 1024, threads = 32>} {
  %at = kbt.block_id
  %r = kbt.look_back add %v at %at tiles 1024 : f32
  kbt.store %r, %out[%at] : memref<1024xf32>, f32
  return
}

// CHECK-LABEL: @a_cluster_opens_its_inboxes_once(
// CHECK-COUNT-2: kbt.mbarrier init
// CHECK:         kbt.sync cluster_arrive
// CHECK:         kbt.sync cluster_wait
// CHECK:         kbt.store_async
// CHECK:         kbt.mbarrier wait_cluster
// CHECK-NOT:     kbt.sync cluster
// CHECK:         kbt.store_async
// CHECK:         kbt.mbarrier wait_cluster
func.func @a_cluster_opens_its_inboxes_once(%out: memref<1024xf32>, %v: f32)
    attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 32, cluster = 2>} {
  %at = kbt.block_id
  %sum = kbt.cluster_reduce add(%v) lanes 32 stride 1 : (f32) -> f32
  %most = kbt.cluster_reduce max(%sum) lanes 32 stride 1 : (f32) -> f32
  kbt.store %most, %out[%at] : memref<1024xf32>, f32
  return
}
