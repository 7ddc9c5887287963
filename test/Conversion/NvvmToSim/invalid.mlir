// Each message of kb-nvvm-to-sim.
// RUN: kb-opt %s --kb-nvvm-to-sim --split-input-file --verify-diagnostics

llvm.func @unknown_operation()
    attributes {nvvm.kernel, kbt.grid = #kbt.grid<blocks = 1, threads = 32>} {
  // expected-error @below {{has no model in the simulator}}
  %now = nvvm.read.ptx.sreg.clock : i32
  llvm.return
}

// -----

llvm.func @unknown_assembly()
    attributes {nvvm.kernel, kbt.grid = #kbt.grid<blocks = 1, threads = 32>} {
  // expected-error @below {{has no model in the simulator}}
  llvm.inline_asm "trap;", "" : () -> ()
  llvm.return
}

// -----

llvm.func @results_used_whole()
    attributes {nvvm.kernel, kbt.grid = #kbt.grid<blocks = 1, threads = 32>} {
  %r = llvm.inline_asm "mapa", "" : () -> !llvm.struct<(i32, i32)>
  // expected-error @below {{must take an instruction's results one by one}}
  %f = llvm.freeze %r : !llvm.struct<(i32, i32)>
  llvm.return
}

// -----

llvm.func @too_many_operands(%v: i32)
    attributes {nvvm.kernel, kbt.grid = #kbt.grid<blocks = 1, threads = 32>} {
  // expected-error @below {{has too many operands for the simulator}}
  llvm.inline_asm "mapa", "" %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v,
      %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v,
      %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v,
      %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v,
      %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v,
      %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v,
      %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v, %v : (i32, i32, i32, i32, i32, i32, i32,
      i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32,
      i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32,
      i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32,
      i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32,
      i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32,
      i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32,
      i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32,
      i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32) -> ()
  llvm.return
}
