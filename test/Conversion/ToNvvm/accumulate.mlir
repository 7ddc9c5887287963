// A vector is added by one instruction where the GPU has it.
// RUN: kb-opt %s --kbt-to-nvvm | FileCheck %s
// RUN: sed s/sm_90a/sm_80/ %s | kb-opt --kbt-to-nvvm | FileCheck %s --check-prefix=OLD

// CHECK:       red.global.add.v2.f32
// CHECK-NOT:   llvm.atomicrmw
// OLD-COUNT-2: llvm.atomicrmw fadd
module attributes {kb.target = "sm_90a"} {
  func.func @pair(%y: memref<2xf32>) attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 64>} {
    %i = arith.constant 0 : index
    %v = arith.constant dense<1.0> : vector<2xf32>
    kbt.accumulate %v, %y[%i] : memref<2xf32>, vector<2xf32>
    return
  }
}
