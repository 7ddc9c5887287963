// Kernels and configs that kb-schedule refuses.
// RUN: kb-opt %s --kb-schedule --split-input-file --verify-diagnostics

func.func @no_config(%in_x: tensor<4096xf32>) -> tensor<4096xf32> {
  // expected-error @below {{has no config; run kb-choose-config first}}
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

func.func @a_map_of_a_map(%in_x: tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
  // expected-error @below {{holds primitives that no schedule runs as one launch}}
  %out_a, %out_b = kb.kernel(%in_x) config "threads=64,vector=4,items=1"
      : (tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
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

func.func @missing_knob(%in_x: tensor<4096xf32>) -> tensor<4096xf32> {
  // expected-error @below {{config 'threads=64' lacks the knob 'vector'}}
  %out_y = kb.kernel(%in_x) config "threads=64"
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

// -----

func.func @part_of_a_warp(%in_x: tensor<4096xf32>) -> tensor<4096xf32> {
  // expected-error @below {{threads must be a multiple of 32 up to 1024}}
  %out_y = kb.kernel(%in_x) config "threads=48,vector=1,items=1"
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

// -----

func.func @vector_of_three(%in_x: tensor<4096xf32>) -> tensor<4096xf32> {
  // expected-error @below {{vector must be a power of two up to 16}}
  %out_y = kb.kernel(%in_x) config "threads=64,vector=3,items=1"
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

// -----

func.func @no_items(%in_x: tensor<4096xf32>) -> tensor<4096xf32> {
  // expected-error @below {{a thread must have from 1 to 128 elements}}
  %out_y = kb.kernel(%in_x) config "threads=64,vector=4,items=0"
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

// -----

func.func @too_many_blocks(%in_x: tensor<1099511627776xf32>) -> tensor<1099511627776xf32> {
  // expected-error @below {{the grid has too many blocks}}
  %out_y = kb.kernel(%in_x) config "threads=64,vector=4,items=1"
      : (tensor<1099511627776xf32>) -> tensor<1099511627776xf32> {
  ^bb0(%x: tensor<1099511627776xf32>):
    %y = kb.map [1099511627776] -> tensor<1099511627776xf32> {
    ^bb0(%i: index):
      %a = kb.read %x[%i] : tensor<1099511627776xf32>
      %v = arith.negf %a : f32
      kb.yield %v : f32
    }
    kb.yield %y : tensor<1099511627776xf32>
  }
  return %out_y : tensor<1099511627776xf32>
}

// -----

func.func @more_lanes_than_threads(%in_x: tensor<8x64xf32>) -> tensor<8xf32> {
  // expected-error @below {{with lanes up to threads}}
  %out_y = kb.kernel(%in_x) config "along=rows,threads=64,lanes=128,vector=4,items=1,split=1"
      : (tensor<8x64xf32>) -> tensor<8xf32> {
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

func.func @split_of_zero(%in_x: tensor<8x64xf32>) -> tensor<8xf32> {
  // expected-error @below {{split be at least 1}}
  %out_y = kb.kernel(%in_x) config "along=rows,threads=64,lanes=16,vector=4,items=1,split=0"
      : (tensor<8x64xf32>) -> tensor<8xf32> {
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

func.func @split_of_a_row_that_is_walked_twice(%in_x: tensor<8x64xf32>) -> tensor<8x64xf32> {
  // expected-error @below {{only a cluster can split a row that is walked twice}}
  %out_y = kb.kernel(%in_x) config "along=rows,threads=64,lanes=16,vector=4,items=1,split=16"
      : (tensor<8x64xf32>) -> tensor<8x64xf32> {
  ^bb0(%x: tensor<8x64xf32>):
    %sums = kb.reduce add [8] over [64] -> tensor<8xf32> {
    ^bb0(%i: index, %k: index):
      %v = kb.read %x[%i, %k] : tensor<8x64xf32>
      kb.yield %v : f32
    }
    %y = kb.map [8, 64] -> tensor<8x64xf32> {
    ^bb0(%i: index, %j: index):
      %a = kb.read %x[%i, %j] : tensor<8x64xf32>
      %b = kb.read %sums[%i] : tensor<8xf32>
      %v = arith.subf %a, %b : f32
      kb.yield %v : f32
    }
    kb.yield %y : tensor<8x64xf32>
  }
  return %out_y : tensor<8x64xf32>
}

// -----

func.func @too_many_partial_results(%in_x: tensor<8x64xf64>) -> tensor<8xf64> {
  // expected-error @below {{the partial results do not fit in shared memory}}
  %out_y = kb.kernel(%in_x) config "along=columns,threads=1024,lanes=16,vector=16,items=1,split=16"
      : (tensor<8x64xf64>) -> tensor<8xf64> {
  ^bb0(%x: tensor<8x64xf64>):
    %y = kb.reduce add [8] over [64] -> tensor<8xf64> {
    ^bb0(%i: index, %k: index):
      %v = kb.read %x[%i, %k] : tensor<8x64xf64>
      kb.yield %v : f64
    }
    kb.yield %y : tensor<8xf64>
  }
  return %out_y : tensor<8xf64>
}

// -----

func.func @unknown_carry(%in_x: tensor<1000xf32>) -> tensor<1000xf32> {
  // expected-error @below {{knob 'carry' is 'guess', must be one of none, recount, look_back, serial}}
  %out_y = kb.kernel(%in_x) config "carry=guess,threads=64,vector=4,items=1"
      : (tensor<1000xf32>) -> tensor<1000xf32> {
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

// -----

func.func @too_many_elements(%in_x: tensor<1000xf32>) -> tensor<1000xf32> {
  // expected-error @below {{a thread have 1 to 32 elements}}
  %out_y = kb.kernel(%in_x) config "carry=none,threads=64,vector=4,items=16"
      : (tensor<1000xf32>) -> tensor<1000xf32> {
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

// -----

func.func @several_tiles_with_no_carry(%in_x: tensor<1000xf32>) -> tensor<1000xf32> {
  // expected-error @below {{carry must be none exactly when one tile holds the row}}
  %out_y = kb.kernel(%in_x) config "carry=none,threads=64,vector=4,items=1"
      : (tensor<1000xf32>) -> tensor<1000xf32> {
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

// -----

func.func @recount_of_a_long_row(%in_x: tensor<9000xf32>) -> tensor<9000xf32> {
  // expected-error @below {{the row is too long to recount}}
  %out_y = kb.kernel(%in_x) config "carry=recount,threads=64,vector=4,items=1"
      : (tensor<9000xf32>) -> tensor<9000xf32> {
  ^bb0(%x: tensor<9000xf32>):
    %y = kb.scan add [9000] axis 0 -> tensor<9000xf32> {
    ^bb0(%i: index):
      %v = kb.read %x[%i] : tensor<9000xf32>
      kb.yield %v : f32
    }
    kb.yield %y : tensor<9000xf32>
  }
  return %out_y : tensor<9000xf32>
}

// -----

func.func @tile_too_large(%in_x: tensor<1000xf32>) -> tensor<1000xf32> {
  // expected-error @below {{the tile does not fit in shared memory}}
  %out_y = kb.kernel(%in_x) config "carry=none,threads=1024,vector=4,items=8"
      : (tensor<1000xf32>) -> tensor<1000xf32> {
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

// -----

func.func @serial_scan_that_fans_out(%in_x: tensor<8xf32>, %in_z: tensor<8x64xf32>)
    -> tensor<8x64xf32> {
  // expected-error @below {{a serial scan cannot fan out}}
  %out_y = kb.kernel(%in_x, %in_z) config "carry=serial,threads=64,vector=4,items=1"
      : (tensor<8xf32>, tensor<8x64xf32>) -> tensor<8x64xf32> {
  ^bb0(%x: tensor<8xf32>, %z: tensor<8x64xf32>):
    %s = kb.scan add [8] axis 0 -> tensor<8xf32> {
    ^bb0(%i: index):
      %v = kb.read %x[%i] : tensor<8xf32>
      kb.yield %v : f32
    }
    %y = kb.map [8, 64] -> tensor<8x64xf32> {
    ^bb0(%i: index, %j: index):
      %a = kb.read %z[%i, %j] : tensor<8x64xf32>
      %b = kb.read %s[%i] : tensor<8xf32>
      %v = arith.subf %a, %b : f32
      kb.yield %v : f32
    }
    kb.yield %y : tensor<8x64xf32>
  }
  return %out_y : tensor<8x64xf32>
}
