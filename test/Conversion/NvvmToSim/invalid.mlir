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

llvm.func @assembly_that_only_looks_like_a_row(%a: i32, %p: !llvm.ptr)
    attributes {nvvm.kernel, kbt.grid = #kbt.grid<blocks = 1, threads = 32>} {
  // expected-error @below {{is no row of the table of instructions}}
  llvm.inline_asm has_side_effects
      "cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [$1, {$2}], [$0];",
      "r,l,r,~{memory}" %a, %p, %a : (i32, !llvm.ptr, i32) -> ()
  llvm.return
}

// -----

llvm.func @text_that_is_not_its_rows(%a: i32)
    attributes {nvvm.kernel, kbt.grid = #kbt.grid<blocks = 1, threads = 32>} {
  // expected-error @below {{is no row of the table of instructions}}
  llvm.inline_asm has_side_effects {kbt.instruction = "mbarrier_arrive"}
      "mbarrier.inval.shared::cta.b64 [$0];", "r,~{memory}" %a : (i32) -> ()
  llvm.return
}

// -----

llvm.func @results_used_whole(%a: i32)
    attributes {nvvm.kernel, kbt.grid = #kbt.grid<blocks = 1, threads = 32>} {
  %r = llvm.inline_asm has_side_effects {kbt.instruction = "mapa"}
      "mapa.shared::cluster.u32 $0, $1, $2;", "=r,r,r,~{memory}" %a, %a
      : (i32, i32) -> !llvm.struct<(i32, i32)>
  // expected-error @below {{must take an instruction's results one by one}}
  %f = llvm.freeze %r : !llvm.struct<(i32, i32)>
  llvm.return
}
