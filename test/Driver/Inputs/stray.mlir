// A kernel for the four-element cases of bad.json, in which each thread stores
// a count: all but the first store past the end of its buffer.
module attributes {kb.sms = 132 : i64, kb.target = "sm_90a"} {
  func.func @main(%input: tensor<4xf32> {kb.name = "input"},
                  %condition: tensor<4xi1> {kb.name = "condition"})
      -> (tensor<?xf32> {kb.name = "output"}) {
    %kept, %count = kbt.launch @stray(%condition, %input)
        : (tensor<4xi1>, tensor<4xf32>) -> (tensor<4xf32>, tensor<i64>)
    %output = kb.trim %kept axis 0 to %count : tensor<4xf32>, tensor<i64> -> tensor<?xf32>
    return %output : tensor<?xf32>
  }
  func.func @stray(%condition: memref<4xi8>, %input: memref<4xf32>, %kept: memref<4xf32>,
                   %count: memref<1xi64>)
      attributes {kbt.grid = #kbt.grid<blocks = 1, threads = 32>} {
    %two = arith.constant 2 : i64
    %thread = kbt.thread_id
    kbt.store %two, %count[%thread] : memref<1xi64>, i64
    return
  }
}
