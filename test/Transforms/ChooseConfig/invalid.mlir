// Pins that a kernel cannot follow, and kernels that have no schedule.
// RUN: kb-opt %s --kb-choose-config=pins=lanes=3 --split-input-file --verify-diagnostics

func.func @knob_of_another_schedule(%in_x: tensor<4096xf32>) -> tensor<4096xf32> {
  // expected-error @below {{unknown knob 'lanes', the pointwise schedule has threads, vector, items}}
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

// -----

func.func @no_legal_config(%in_x: tensor<8x64xf32>) -> tensor<8xf32> {
  // expected-error @below {{no legal config of the reduction schedule has these knobs: threads, lanes and vector must be powers of two}}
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

// -----

func.func @a_map_of_a_map(%in_x: tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
  // expected-error @below {{holds primitives that no schedule runs as one launch}}
  %out_a, %out_b = kb.kernel(%in_x) : (tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
  ^bb0(%x: tensor<8xf32>):
    %a = kb.map [8] -> tensor<8xf32> {
    ^bb0(%i: index):
      %v0 = kb.read %x[%i] : tensor<8xf32>
      kb.yield %v0 : f32
    }
    %b = kb.map [8] -> tensor<8xf32> {
    ^bb0(%i: index):
      %v0 = kb.read %a[%i] : tensor<8xf32>
      kb.yield %v0 : f32
    }
    kb.yield %a, %b : tensor<8xf32>, tensor<8xf32>
  }
  return %out_a, %out_b : tensor<8xf32>, tensor<8xf32>
}

// -----

// expected-error @below {{unknown architecture 'sm_70'}}
module attributes {kb.target = "sm_70"} {
  func.func @unknown_target(%in_x: tensor<4096xf32>) -> tensor<4096xf32> {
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
}
