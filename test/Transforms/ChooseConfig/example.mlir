// kb-choose-config sets every knob and obeys the pins. Which values it picks
// for the rest is the cost model's affair.
// RUN: kb-opt %s --kb-choose-config=pins=threads=64 | FileCheck %s

// CHECK-LABEL: func.func @pointwise
// CHECK: config "threads=64,vector={{[0-9]+}},items={{[0-9]+}}"
func.func @pointwise(%in_x: tensor<4096xf32>) -> tensor<4096xf32> {
  %out_y = kb.kernel(%in_x) : (tensor<4096xf32>) -> tensor<4096xf32> {
  ^bb0(%x: tensor<4096xf32>):
    %y = kb.map [4096] -> tensor<4096xf32> {
    ^bb0(%i: index):
      %a = kb.read %x[%i] : tensor<4096xf32>
      %v = arith.negf %a : f32
      kb.yield %v : f32
    }
    kb.yield %y : tensor<4096xf32>
  }
  return %out_y : tensor<4096xf32>
}

// CHECK-LABEL: func.func @reduction
// CHECK: config "along={{[a-z]+}},threads=64,lanes={{[0-9]+}},vector={{[0-9]+}},items={{[0-9]+}},split={{[0-9]+}}"
func.func @reduction(%in_x: tensor<8x64xf32>) -> tensor<8xf32> {
  %out_y = kb.kernel(%in_x) : (tensor<8x64xf32>) -> tensor<8xf32> {
  ^bb0(%x: tensor<8x64xf32>):
    %y = kb.reduce add [8] over [64] -> tensor<8xf32> {
    ^bb0(%i: index, %k: index):
      %v = kb.read %x[%i, %k] : tensor<8x64xf32>
      kb.yield %v : f32
    }
    kb.yield %y : tensor<8xf32>
  }
  return %out_y : tensor<8xf32>
}

// CHECK-LABEL: func.func @scan
// CHECK: config "carry={{[a-z_]+}},threads=64,vector={{[0-9]+}},items={{[0-9]+}}"
func.func @scan(%in_x: tensor<1000xf32>) -> tensor<1000xf32> {
  %out_y = kb.kernel(%in_x) : (tensor<1000xf32>) -> tensor<1000xf32> {
  ^bb0(%x: tensor<1000xf32>):
    %y = kb.scan add [1000] axis 0 -> tensor<1000xf32> {
    ^bb0(%i: index):
      %v = kb.read %x[%i] : tensor<1000xf32>
      kb.yield %v : f32
    }
    kb.yield %y : tensor<1000xf32>
  }
  return %out_y : tensor<1000xf32>
}

// CHECK-LABEL: func.func @a_config_that_is_there_stays
// CHECK: config "threads=96,vector=1,items=3"
func.func @a_config_that_is_there_stays(%in_x: tensor<4096xf32>) -> tensor<4096xf32> {
  %out_y = kb.kernel(%in_x) config "threads=96,vector=1,items=3"
      : (tensor<4096xf32>) -> tensor<4096xf32> {
  ^bb0(%x: tensor<4096xf32>):
    %y = kb.map [4096] -> tensor<4096xf32> {
    ^bb0(%i: index):
      %a = kb.read %x[%i] : tensor<4096xf32>
      %v = arith.negf %a : f32
      kb.yield %v : f32
    }
    kb.yield %y : tensor<4096xf32>
  }
  return %out_y : tensor<4096xf32>
}
