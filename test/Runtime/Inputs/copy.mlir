// A correct kernel for copy.json, which goes through shared memory so that each
// warp needs what the other stored. A test breaks it by removing the "//name"
// from some lines, or by deleting a line.
module attributes {kb.sms = 132 : i64, kb.target = "sm_90a"} {
  func.func @main(%x: tensor<1x1x64xf32> {kb.name = "input"})
      -> (tensor<1x1x8x8xf32> {kb.name = "output"}) {
    %y = kbt.launch @copy(%x) : (tensor<1x1x64xf32>) -> tensor<1x1x8x8xf32>
    return %y : tensor<1x1x8x8xf32>
  }
  func.func @copy(%x: memref<64xf32>, %y: memref<64xf32>) attributes {
      kbt.config = "", kbt.schedule = "pointwise",
      kbt.grid = #kbt.grid<blocks = 1, threads = 64>} {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c32 = arith.constant 32 : index
    %zero = arith.constant 0 : i32
    %thread = kbt.thread_id
    %inFirstWarp = arith.cmpi slt, %thread, %c32 : index
    %tile = kbt.shared : memref<64xf32, 3>

    // The first warp fills the tile, and both read it.
    scf.if %inFirstWarp {
      %pair = kb.index [%thread * 2]
      %values = kbt.load %x[%pair] : memref<64xf32>, vector<2xf32>
      kbt.store %values, %tile[%pair] : memref<64xf32, 3>, vector<2xf32>
    }
    kbt.barrier
    %value = kbt.load %tile[%thread] : memref<64xf32, 3>, f32
    kbt.store %value, %y[%thread] : memref<64xf32>, f32

    //bounds kbt.store %value, %y[%thread + 1] : memref<64xf32>, f32

    //alignment %wide = kbt.load %x[%thread] if %inFirstWarp : memref<64xf32>, vector<2xf32>
    //alignment kbt.store %wide, %y[%c0] : memref<64xf32>, vector<2xf32>

    //deadlock %mbarrier = kbt.shared : memref<1xi64, 3>
    //deadlock kbt.mbarrier init %mbarrier[%c0], %c1 : memref<1xi64, 3>
    //deadlock kbt.barrier
    //deadlock scf.if %inFirstWarp {
    //deadlock   kbt.mbarrier wait %mbarrier[%c0], %c0 : memref<1xi64, 3>
    //deadlock }
    //deadlock kbt.barrier

    //hang %flag = kbt.scratch : memref<1xi32>
    //hang scf.while : () -> () {
    //hang   %seen = kbt.load coherent %flag[%c0] : memref<1xi32>, i32
    //hang   %again = arith.cmpi eq, %seen, %zero : i32
    //hang   scf.condition(%again)
    //hang } do {
    //hang   kbt.store %value, %y[%thread] : memref<64xf32>, f32
    //hang   scf.yield
    //hang }

    //print %c33 = arith.constant 33 : index
    //print %chosen = arith.cmpi eq, %thread, %c33 : index
    //print scf.if %chosen {
    //print   %integers = arith.constant dense<[-3, 4]> : vector<2xi8>
    //print   %floats = arith.constant dense<[0.1, -2.5]> : vector<2xf32>
    //print   %half = arith.constant 1.5 : f16
    //print   vector.print str "a label of some length"
    //print   vector.print %thread : index
    //print   vector.print %inFirstWarp : i1
    //print   vector.print %integers : vector<2xi8>
    //print   vector.print %floats : vector<2xf32>
    //print   vector.print %half : f16
    //print }
    return
  }
}
