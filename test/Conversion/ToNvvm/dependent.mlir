// RUN: kb-opt %s --kb-pipeline -split-input-file -verify-diagnostics | FileCheck %s

// CHECK-LABEL: llvm.func @kb_
// CHECK-SAME:    kbt.dependent
// CHECK-NOT:     llvm.load
// CHECK:         nvvm.griddepcontrol wait
// CHECK-NEXT:    nvvm.griddepcontrol launch_dependents
// CHECK-NOT:     invariant
// CHECK:         llvm.return
module attributes {kbt.dependent} {
  func.func @waits_first_and_loads_coherently(%x: tensor<64xf32>) -> tensor<64xf32> {
    %y = kb.op "onnx.Neg"(%x) : (tensor<64xf32>) -> tensor<64xf32>
    return %y : tensor<64xf32>
  }
}

// -----

// CHECK-LABEL: llvm.func @kb_
// CHECK-NOT:     griddepcontrol
// CHECK:         llvm.store
// CHECK:         llvm.cond_br
// CHECK:         nvvm.griddepcontrol wait
// CHECK-NOT:     launch_dependents
// CHECK:         llvm.return
module attributes {kbt.dependent = "at-end"} {
  func.func @one_block_waits_last(%x: tensor<64xf32>) -> tensor<64xf32> {
    %y = kb.op "onnx.Neg"(%x) : (tensor<64xf32>) -> tensor<64xf32>
    return %y : tensor<64xf32>
  }
}

// -----

// A block with nothing to do waits too, and so does code that kb does not know.
// CHECK-LABEL: llvm.func @idle_blocks
// CHECK-NOT:     llvm.cond_br
// CHECK:         nvvm.griddepcontrol wait
// CHECK:         llvm.cond_br
// CHECK:         llvm.inline_asm
module attributes {kbt.dependent} {
  func.func @idle_blocks() attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 32>} {
    %block = nvvm.read.ptx.sreg.ctaid.x : i32
    %two = arith.constant 2 : i32
    %idle = arith.cmpi uge, %block, %two : i32
    scf.if %idle {
      llvm.inline_asm has_side_effects "exit;", "" : () -> ()
    }
    return
  }
}

// -----

module attributes {kbt.dependent, kb.target = "sm_80"} {
  // expected-error @below {{the kernel is launched as a dependent, and sm_80 has no such launch}}
  func.func @too_old() attributes {kbt.grid = #kbt.grid<blocks = 1, threads = 32>} {
    return
  }
}

// -----

// CHECK-LABEL: llvm.func @kb_
// CHECK-NOT:     kbt.dependent
// CHECK:         nvvm.griddepcontrol launch_dependents
// CHECK-NOT:     griddepcontrol
// CHECK:         llvm.return
module attributes {kbt.dependent} {
  func.func @a_long_grid_of_one_wave_starts_late(%x: tensor<200704x256xf16>) -> tensor<256xf16> {
    %y = kb.op "aten.amax"(%x) {dim = [0]} : (tensor<200704x256xf16>) -> tensor<256xf16>
    return %y : tensor<256xf16>
  }
}

// -----

// With 2 blocks for each multiprocessor, a third must find no room in its 228 KiB.
// CHECK-LABEL: llvm.func @claims_its_share
// CHECK-SAME:    kbt.shared_bytes = 77056
module attributes {kbt.dependent} {
  func.func @claims_its_share(%x: memref<64xf32>)
      attributes {kbt.grid = #kbt.grid<blocks = 256, threads = 32, resident = 2>} {
    %tile = kbt.shared : memref<64xf32, 3>
    %at = arith.constant 0 : index
    kbt.copy_async %x[%at] to %tile[%at] bytes 16 : memref<64xf32>, memref<64xf32, 3>
    return
  }
}
