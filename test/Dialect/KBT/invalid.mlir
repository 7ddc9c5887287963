// Each message of the kbt dialect's verifiers.
// RUN: kb-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{threads is 48, must be a multiple of 32 up to 1024}}
func.func private @part_of_a_warp() attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 48>}

// -----

// expected-error @below {{cluster must be in [1, 16], and resident at least 1}}
func.func private @cluster_too_large() attributes {kbt.grid = #kbt.grid<blocks = 32, threads = 64, cluster = 32>}

// -----

// expected-error @below {{blocks is 3, must be a multiple of cluster in [0, 2^31)}}
func.func private @part_of_a_cluster() attributes {kbt.grid = #kbt.grid<blocks = 3, threads = 64, cluster = 2>}

// -----

func.func @thread_id_outside_a_kernel() {
  // expected-error @below {{must be in a function with a kbt.grid attribute}}
  %t = kbt.thread_id
  return
}

// -----

func.func @block_id_outside_a_kernel() {
  // expected-error @below {{must be in a function with a kbt.grid attribute}}
  %b = kbt.block_id
  return
}

// -----

func.func @block_reduce_outside_a_kernel(%v: f32) {
  // expected-error @below {{must be in a function with a kbt.grid attribute}}
  %r = kbt.block_reduce add(%v) lanes 32 stride 1 : (f32) -> f32
  return
}

// -----

func.func @block_scan_outside_a_kernel(%v: f32) {
  // expected-error @below {{must be in a function with a kbt.grid attribute}}
  %r:2 = kbt.block_scan add %v : f32
  return
}

// -----

func.func @look_back_outside_a_kernel(%v: f32, %i: index) {
  // expected-error @below {{must be in a function with a kbt.grid attribute}}
  %r = kbt.look_back add %v at %i tiles 2 : f32
  return
}

// -----

func.func @launch_of_a_plain_function() {
  // expected-error @below {{@launch_of_a_plain_function must be a function with a kbt.grid attribute}}
  kbt.launch @launch_of_a_plain_function() : () -> ()
  return
}

// -----

func.func private @kernel(memref<4xf32>) attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>}
func.func @launch_with_too_many_buffers(%x: tensor<4xf32>) {
  // expected-error @below {{has 2 inputs and results, must have 1}}
  %y = kbt.launch @kernel(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @shared_is_misaligned() attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  // expected-error @below {{starts at byte 8, must start at a multiple of 16}}
  %s = kbt.shared at 8 : memref<4xf32, 3>
  return
}

// -----

func.func @shared_of_dynamic_size() attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  // expected-error @below {{must have a static size}}
  %s = kbt.shared : memref<?xf32, 3>
  return
}

// -----

func.func @shared_in_global_memory() attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  // expected-error @below {{must be flat buffer in shared memory}}
  %s = kbt.shared : memref<4xf32>
  return
}

// -----

func.func @scratch_of_dynamic_size() attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  // expected-error @below {{must have a static size}}
  %s = kbt.scratch : memref<?xi32>
  return
}

// -----

func.func @load_too_wide(%b: memref<64xf32>, %i: index) attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  // expected-error @below {{accesses 'vector<8xf32>', must access 1, 2, 4, 8 or 16 bytes}}
  %v = kbt.load %b[%i] : memref<64xf32>, vector<8xf32>
  return
}

// -----

func.func @store_of_a_bit(%b: memref<64xf32>, %i: index, %v: i1) attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  // expected-error @below {{accesses 'i1', must access 1, 2, 4, 8 or 16 bytes}}
  kbt.store %v, %b[%i] : memref<64xf32>, i1
  return
}

// -----

func.func @atomic_unsigned_maximum_of_floats(%b: memref<64xf32>, %i: index, %v: f32) attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  // expected-error @below {{combiner umax has 'f32', must have integers}}
  %r = kbt.atomic umax %v, %b[%i] : memref<64xf32>, f32
  return
}

// -----

func.func @block_reduce_changes_type(%v: f32) attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  // expected-error @below {{results must have the types of the values}}
  %r = kbt.block_reduce add(%v) lanes 32 stride 1 : (f32) -> f64
  return
}

// -----

func.func @groups_do_not_tile_the_block(%v: f32) attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  // expected-error @below {{groups of 8 lanes, 4 apart, must tile the 64 threads}}
  %r = kbt.block_reduce add(%v) lanes 8 stride 4 : (f32) -> f32
  return
}

// -----

func.func @block_scan_unsigned_on_floats(%v: f32) attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  // expected-error @below {{combiner umin has 'f32', must have integers}}
  %r:2 = kbt.block_scan umin %v : f32
  return
}

// -----

func.func @tiles_do_not_divide_the_grid(%v: f32, %i: index) attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  // expected-error @below {{tiles is 3, must divide the 4 blocks}}
  %r = kbt.look_back add %v at %i tiles 3 : f32
  return
}

// -----

func.func @copy_of_two_bytes(%b: memref<64xf16>, %s: memref<64xf16, 3>, %i: index) attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  // expected-error @below {{copies 2 bytes, must copy 4, 8 or 16}}
  kbt.copy_async %b[%i] to %s[%i] bytes 2 : memref<64xf16>, memref<64xf16, 3>
  return
}

// -----

func.func @mbarrier_of_halves(%s: memref<64xf16, 3>, %i: index) attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  // expected-error @below {{barriers must be a buffer of i64}}
  kbt.mbarrier init %s[%i], %i : memref<64xf16, 3>
  return
}

// -----

func.func @tensor_map_with_a_stride_for_axis_0(%b: memref<4096xf16>) attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  // expected-error @below {{must have 1 to 5 sizes, as many box sizes or 2 with windows, and one stride fewer}}
  %m = kbt.tensor_map %b offset 0 sizes [64, 64] strides [1, 64] box [64, 8] : memref<4096xf16>
  return
}

// -----

func.func @tensor_map_is_misaligned(%b: memref<4096xf16>) attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  // expected-error @below {{offset and strides must be multiples of 16 bytes}}
  %m = kbt.tensor_map %b offset 4 sizes [64, 64] strides [64] box [64, 8] : memref<4096xf16>
  return
}

// -----

func.func @tensor_map_box_too_narrow(%b: memref<4096xf16>) attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  // expected-error @below {{box must be 32, 64 or 128 bytes wide, with sizes in [1, 256]}}
  %m = kbt.tensor_map %b offset 0 sizes [64, 64] strides [64] box [8, 8] : memref<4096xf16>
  return
}

// -----

func.func @tensor_map_of_scratch() attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  %b = kbt.scratch : memref<4096xf16>
  // expected-error @below {{must describe an argument of the kernel}}
  %m = kbt.tensor_map %b offset 0 sizes [64, 64] strides [64] box [64, 8] : memref<4096xf16>
  return
}

// -----

func.func @tensor_load_lacks_a_coordinate(%b: memref<4096xf16>, %w: memref<1xi64, 3>, %s: memref<64xf16, 3>, %i: index) attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  %m = kbt.tensor_map %b offset 0 sizes [64, 64] strides [64] box [64, 8] : memref<4096xf16>
  // expected-error @below {{must have a coordinate for each axis of a kbt.tensor_map}}
  kbt.tensor_load %m[%i] to %s[%i] signal %w[%i] : memref<64xf16, 3>, memref<1xi64, 3>
  return
}

// -----

func.func @windows_lack_a_corner(%b: memref<4096xf16>) attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  // expected-error @below {{windows must have a step and two corners for each axis but the first and the last}}
  %m = kbt.tensor_map %b offset 0 sizes [64, 8, 8] strides [64, 512] box [64, 8] windows [1] from [0] to [] : memref<4096xf16>
  return
}

// -----

func.func @three_matrices(%s: memref<64xf16, 3>, %i: index) attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  // expected-error @below {{loads 3 matrices, must load 1, 2 or 4}}
  %r:3 = kbt.load_matrix %s[%i] : memref<64xf16, 3> -> i32, i32, i32
  return
}

// -----

func.func @mma_lacks_registers(%w: i32, %f: f32) attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  // expected-error @below {{must take 4, 2 and 4 registers, and give 4}}
  %r = kbt.mma half [%w], [%w], [%f] : f32
  return
}

// -----

func.func @wgmma_with_two_sums(%d: i64, %f: f32) attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  // expected-error @below {{must take sums by fours, and give as many}}
  %r:2 = kbt.wgmma half %d, %d, [%f, %f] : f32, f32
  return
}

// -----

func.func @wgmma_done_drops_sums(%f: f32) attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  // expected-error @below {{must take sums by fours, and give as many}}
  %r = kbt.wgmma_done [%f, %f, %f, %f] : f32
  return
}

// -----

func.func @wgmma_of_tf32(%d: i64, %f: f32) attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  // expected-error @below {{must not transpose an operand of tf32}}
  %r:4 = kbt.wgmma tensor_float %d, %d transposed, [%f, %f, %f, %f] : f32, f32, f32, f32
  return
}

// -----

func.func @wgmma_too_wide(%d: i64, %f: f32) attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  // expected-error @below {{has n = 264, must have at most 256}}
  %r:132 = kbt.wgmma half %d, %d, [%f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f,
      %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f,
      %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f,
      %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f,
      %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f,
      %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f, %f,
      %f, %f] : f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32,
      f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32,
      f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32,
      f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32,
      f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32,
      f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32,
      f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32,
      f32, f32, f32, f32, f32, f32, f32, f32
  return
}

// -----

func.func @cluster_reduce_without_clusters(%v: f32) attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  // expected-error @below {{must be in a kernel whose grid has clusters}}
  %r = kbt.cluster_reduce add(%v) lanes 32 stride 1 : (f32) -> f32
  return
}

// -----

func.func @cluster_reduce_in_a_loop(%v: f32, %n: index) attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64, cluster = 2>} {
  scf.for %i = %n to %n step %n {
    // expected-error @below {{must be outside loops}}
    %r = kbt.cluster_reduce add(%v) lanes 32 stride 1 : (f32) -> f32
  }
  return
}
