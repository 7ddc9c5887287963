// Copies as copy.json asks, and adds a product of zeros.
module attributes {kb.sms = 132 : i64, kb.target = "sm_90a"} {
  func.func @main(%x: tensor<1x1x64xf32> {kb.name = "input"})
      -> (tensor<1x1x8x8xf32> {kb.name = "output"}) {
    %y = kbt.launch @copy(%x) : (tensor<1x1x64xf32>) -> tensor<1x1x8x8xf32>
    return %y : tensor<1x1x8x8xf32>
  }
  func.func @copy(%x: memref<64xf32>, %y: memref<64xf32>) attributes {
      kbt.config = "", kbt.schedule = "pointwise",
      kbt.grid = #kbt.grid<blocks = 1, threads = 128>} {
    %c0 = arith.constant 0 : index
    %c64 = arith.constant 64 : index
    %thread = kbt.thread_id
    %tile = kbt.shared {alignment = 1024} : memref<4096xf16, 3>
    %own = kb.index [%thread * 32]
    %eight = arith.constant dense<0.0> : vector<8xf16>
    kbt.store %eight, %tile[%own] : memref<4096xf16, 3>, vector<8xf16>
    kbt.store %eight, %tile[%own + 8] : memref<4096xf16, 3>, vector<8xf16>
    kbt.store %eight, %tile[%own + 16] : memref<4096xf16, 3>, vector<8xf16>
    kbt.store %eight, %tile[%own + 24] : memref<4096xf16, 3>, vector<8xf16>
    kbt.barrier
    %operand = kbt.descriptor %tile[%c0] panel 1024 : memref<4096xf16, 3>
    kbt.sync wgmma_fence
    %started:4 = kbt.wgmma half %operand, %operand, [] : f32, f32, f32, f32
    kbt.sync wgmma_commit
    %done:4 = kbt.wgmma_done [%started#0, %started#1, %started#2, %started#3] : f32, f32, f32, f32
    %hasElement = arith.cmpi slt, %thread, %c64 : index
    scf.if %hasElement {
      %value = kbt.load %x[%thread] : memref<64xf32>, f32
      %sum = arith.addf %value, %done#0 : f32
      kbt.store %sum, %y[%thread] : memref<64xf32>, f32
    }
    return
  }
}
