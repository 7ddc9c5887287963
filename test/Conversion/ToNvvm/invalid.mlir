// Each message of kbt-to-nvvm.
// RUN: kb-opt %s --kbt-to-nvvm --split-input-file --verify-diagnostics

module attributes {kb.target = "sm_86"} {
  // expected-error @below {{the kernel needs 131072 bytes of shared memory, and sm_86 has 101376}}
  func.func @too_much_shared_memory()
      attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
    %s = kbt.shared : memref<32768xf32, 3>
    return
  }
}

// -----

func.func @collective_is_not_expanded()
    attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  %v = arith.constant 1 : i32
  // expected-error @below {{must be expanded before kbt-to-nvvm}}
  %r:2 = kbt.block_scan add %v : i32
  return
}

// -----

func.func private @other(memref<4xf32, 3>)
func.func @tile_escapes()
    attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  // expected-error @below {{must be used only by kbt operations}}
  %s = kbt.shared : memref<4xf32, 3>
  func.call @other(%s) : (memref<4xf32, 3>) -> ()
  return
}

// -----

func.func private @other(memref<4xf32>)
// expected-error @below {{buffers must be used only by kbt operations}}
func.func @buffer_escapes(%x: memref<4xf32>)
    attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
  func.call @other(%x) : (memref<4xf32>) -> ()
  return
}

// -----

// expected-error @below {{unknown architecture 'gfx90a'}}
module attributes {kb.target = "gfx90a"} {
}
