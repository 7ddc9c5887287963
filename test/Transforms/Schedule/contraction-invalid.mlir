// Each reason for which a config of a contraction is illegal.
// RUN: kb-opt %s --kb-schedule --split-input-file --verify-diagnostics

func.func @no_stages(%in_a: tensor<64x128xf16>, %in_b: tensor<128x32xf16>) -> tensor<64x32xf32> {
  // expected-error @below {{tiles, warps, stages and split_k must be at least 1}}
  %out_y = kb.kernel(%in_a, %in_b) config "tile_m=32,tile_n=32,tile_k=32,warps_m=1,warps_n=1,warps_k=1,stages=0,split_k=1,resident=0,copy_a=padded,copy_b=padded,store=direct,loader=all"
      : (tensor<64x128xf16>, tensor<128x32xf16>) -> tensor<64x32xf32> {
  ^bb0(%a: tensor<64x128xf16>, %b: tensor<128x32xf16>):
    %y = kb.contract [64, 32] over [128] -> tensor<64x32xf32> {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %a[%i, %k] : tensor<64x128xf16>
      kb.yield %v : f16
    } times {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %b[%k, %j] : tensor<128x32xf16>
      kb.yield %v : f16
    }
    kb.yield %y : tensor<64x32xf32>
  }
  return %out_y : tensor<64x32xf32>
}

// -----

func.func @part_of_a_fragment(%in_a: tensor<64x128xf16>, %in_b: tensor<128x32xf16>)
    -> tensor<64x32xf32> {
  // expected-error @below {{a warp's part must be whole fragments of 16 x 8}}
  %out_y = kb.kernel(%in_a, %in_b) config "tile_m=24,tile_n=32,tile_k=32,warps_m=1,warps_n=1,warps_k=1,stages=2,split_k=1,resident=0,copy_a=padded,copy_b=padded,store=direct,loader=all"
      : (tensor<64x128xf16>, tensor<128x32xf16>) -> tensor<64x32xf32> {
  ^bb0(%a: tensor<64x128xf16>, %b: tensor<128x32xf16>):
    %y = kb.contract [64, 32] over [128] -> tensor<64x32xf32> {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %a[%i, %k] : tensor<64x128xf16>
      kb.yield %v : f16
    } times {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %b[%k, %j] : tensor<128x32xf16>
      kb.yield %v : f16
    }
    kb.yield %y : tensor<64x32xf32>
  }
  return %out_y : tensor<64x32xf32>
}

// -----

func.func @too_many_sums(%in_a: tensor<64x128xf16>, %in_b: tensor<128x32xf16>)
    -> tensor<64x32xf32> {
  // expected-error @below {{a thread at most 128 registers of accumulators}}
  %out_y = kb.kernel(%in_a, %in_b) config "tile_m=128,tile_n=128,tile_k=32,warps_m=1,warps_n=1,warps_k=1,stages=2,split_k=1,resident=0,copy_a=padded,copy_b=padded,store=direct,loader=all"
      : (tensor<64x128xf16>, tensor<128x32xf16>) -> tensor<64x32xf32> {
  ^bb0(%a: tensor<64x128xf16>, %b: tensor<128x32xf16>):
    %y = kb.contract [64, 32] over [128] -> tensor<64x32xf32> {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %a[%i, %k] : tensor<64x128xf16>
      kb.yield %v : f16
    } times {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %b[%k, %j] : tensor<128x32xf16>
      kb.yield %v : f16
    }
    kb.yield %y : tensor<64x32xf32>
  }
  return %out_y : tensor<64x32xf32>
}

// -----

func.func @split_with_an_idle_block(%in_a: tensor<64x128xf16>, %in_b: tensor<128x32xf16>)
    -> tensor<64x32xf32> {
  // expected-error @below {{each block of a split needs a step of k}}
  %out_y = kb.kernel(%in_a, %in_b) config "tile_m=32,tile_n=32,tile_k=32,warps_m=1,warps_n=1,warps_k=1,stages=2,split_k=5,resident=0,copy_a=padded,copy_b=padded,store=direct,loader=all"
      : (tensor<64x128xf16>, tensor<128x32xf16>) -> tensor<64x32xf32> {
  ^bb0(%a: tensor<64x128xf16>, %b: tensor<128x32xf16>):
    %y = kb.contract [64, 32] over [128] -> tensor<64x32xf32> {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %a[%i, %k] : tensor<64x128xf16>
      kb.yield %v : f16
    } times {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %b[%k, %j] : tensor<128x32xf16>
      kb.yield %v : f16
    }
    kb.yield %y : tensor<64x32xf32>
  }
  return %out_y : tensor<64x32xf32>
}

// -----

func.func @loop_over_too_few_tiles(%in_a: tensor<64x128xf16>, %in_b: tensor<128x32xf16>)
    -> tensor<64x32xf32> {
  // expected-error @below {{a looping grid needs more tiles than blocks}}
  %out_y = kb.kernel(%in_a, %in_b) config "tile_m=32,tile_n=32,tile_k=32,warps_m=1,warps_n=1,warps_k=1,stages=2,split_k=1,resident=1,copy_a=padded,copy_b=padded,store=direct,loader=all"
      : (tensor<64x128xf16>, tensor<128x32xf16>) -> tensor<64x32xf32> {
  ^bb0(%a: tensor<64x128xf16>, %b: tensor<128x32xf16>):
    %y = kb.contract [64, 32] over [128] -> tensor<64x32xf32> {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %a[%i, %k] : tensor<64x128xf16>
      kb.yield %v : f16
    } times {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %b[%k, %j] : tensor<128x32xf16>
      kb.yield %v : f16
    }
    kb.yield %y : tensor<64x32xf32>
  }
  return %out_y : tensor<64x32xf32>
}

// -----

func.func @lone_stage_that_is_refilled(%in_a: tensor<64x128xf16>, %in_b: tensor<128x32xf16>)
    -> tensor<64x32xf32> {
  // expected-error @below {{at least 2 if they are refilled}}
  %out_y = kb.kernel(%in_a, %in_b) config "tile_m=32,tile_n=32,tile_k=32,warps_m=1,warps_n=1,warps_k=1,stages=1,split_k=1,resident=0,copy_a=padded,copy_b=padded,store=direct,loader=all"
      : (tensor<64x128xf16>, tensor<128x32xf16>) -> tensor<64x32xf32> {
  ^bb0(%a: tensor<64x128xf16>, %b: tensor<128x32xf16>):
    %y = kb.contract [64, 32] over [128] -> tensor<64x32xf32> {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %a[%i, %k] : tensor<64x128xf16>
      kb.yield %v : f16
    } times {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %b[%k, %j] : tensor<128x32xf16>
      kb.yield %v : f16
    }
    kb.yield %y : tensor<64x32xf32>
  }
  return %out_y : tensor<64x32xf32>
}

// -----

func.func @too_many_blocks(%in_a: tensor<137438953472x128xf16>, %in_b: tensor<128x32xf16>)
    -> tensor<137438953472x32xf32> {
  // expected-error @below {{the grid has too many blocks}}
  %out_y = kb.kernel(%in_a, %in_b) config "tile_m=32,tile_n=32,tile_k=32,warps_m=1,warps_n=1,warps_k=1,stages=2,split_k=1,resident=0,copy_a=padded,copy_b=padded,store=direct,loader=all"
      : (tensor<137438953472x128xf16>, tensor<128x32xf16>) -> tensor<137438953472x32xf32> {
  ^bb0(%a: tensor<137438953472x128xf16>, %b: tensor<128x32xf16>):
    %y = kb.contract [137438953472, 32] over [128] -> tensor<137438953472x32xf32> {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %a[%i, %k] : tensor<137438953472x128xf16>
      kb.yield %v : f16
    } times {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %b[%k, %j] : tensor<128x32xf16>
      kb.yield %v : f16
    }
    kb.yield %y : tensor<137438953472x32xf32>
  }
  return %out_y : tensor<137438953472x32xf32>
}

// -----

module attributes {kb.target = "sm_80"} {
  func.func @bulk_copy_on_sm_80(%in_a: tensor<64x128xf16>, %in_b: tensor<128x32xf16>)
      -> tensor<64x32xf32> {
    // expected-error @below {{bulk and tensor copies need sm_90a}}
    %out_y = kb.kernel(%in_a, %in_b) config "tile_m=32,tile_n=32,tile_k=32,warps_m=1,warps_n=1,warps_k=1,stages=2,split_k=1,resident=0,copy_a=padded,copy_b=padded,store=bulk,loader=all"
        : (tensor<64x128xf16>, tensor<128x32xf16>) -> tensor<64x32xf32> {
    ^bb0(%a: tensor<64x128xf16>, %b: tensor<128x32xf16>):
      %y = kb.contract [64, 32] over [128] -> tensor<64x32xf32> {
      ^bb0(%i: index, %j: index, %k: index):
        %v = kb.read %a[%i, %k] : tensor<64x128xf16>
        kb.yield %v : f16
      } times {
      ^bb0(%i: index, %j: index, %k: index):
        %v = kb.read %b[%k, %j] : tensor<128x32xf16>
        kb.yield %v : f16
      }
      kb.yield %y : tensor<64x32xf32>
    }
    return %out_y : tensor<64x32xf32>
  }
}

// -----

func.func @tensor_copy_of_one_factor(%in_a: tensor<64x128xf16>, %in_b: tensor<128x32xf16>)
    -> tensor<64x32xf32> {
  // expected-error @below {{wgmma takes both operands}}
  %out_y = kb.kernel(%in_a, %in_b) config "tile_m=32,tile_n=32,tile_k=32,warps_m=1,warps_n=1,warps_k=1,stages=2,split_k=1,resident=0,copy_a=tensor,copy_b=padded,store=direct,loader=all"
      : (tensor<64x128xf16>, tensor<128x32xf16>) -> tensor<64x32xf32> {
  ^bb0(%a: tensor<64x128xf16>, %b: tensor<128x32xf16>):
    %y = kb.contract [64, 32] over [128] -> tensor<64x32xf32> {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %a[%i, %k] : tensor<64x128xf16>
      kb.yield %v : f16
    } times {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %b[%k, %j] : tensor<128x32xf16>
      kb.yield %v : f16
    }
    kb.yield %y : tensor<64x32xf32>
  }
  return %out_y : tensor<64x32xf32>
}

// -----

func.func @wgmma_with_one_warp(%in_a: tensor<64x128xf16>, %in_b: tensor<128x32xf16>)
    -> tensor<64x32xf32> {
  // expected-error @below {{wgmma needs warps_m by fours}}
  %out_y = kb.kernel(%in_a, %in_b) config "tile_m=32,tile_n=32,tile_k=32,warps_m=1,warps_n=1,warps_k=1,stages=2,split_k=1,resident=0,copy_a=tensor,copy_b=tensor,store=direct,loader=all"
      : (tensor<64x128xf16>, tensor<128x32xf16>) -> tensor<64x32xf32> {
  ^bb0(%a: tensor<64x128xf16>, %b: tensor<128x32xf16>):
    %y = kb.contract [64, 32] over [128] -> tensor<64x32xf32> {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %a[%i, %k] : tensor<64x128xf16>
      kb.yield %v : f16
    } times {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %b[%k, %j] : tensor<128x32xf16>
      kb.yield %v : f16
    }
    kb.yield %y : tensor<64x32xf32>
  }
  return %out_y : tensor<64x32xf32>
}

// -----

func.func @loading_warp_with_plain_copies(%in_a: tensor<64x128xf16>, %in_b: tensor<128x32xf16>)
    -> tensor<64x32xf32> {
  // expected-error @below {{a loading warp needs tensor copies}}
  %out_y = kb.kernel(%in_a, %in_b) config "tile_m=32,tile_n=32,tile_k=32,warps_m=1,warps_n=1,warps_k=1,stages=2,split_k=1,resident=0,copy_a=padded,copy_b=padded,store=direct,loader=warp"
      : (tensor<64x128xf16>, tensor<128x32xf16>) -> tensor<64x32xf32> {
  ^bb0(%a: tensor<64x128xf16>, %b: tensor<128x32xf16>):
    %y = kb.contract [64, 32] over [128] -> tensor<64x32xf32> {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %a[%i, %k] : tensor<64x128xf16>
      kb.yield %v : f16
    } times {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %b[%k, %j] : tensor<128x32xf16>
      kb.yield %v : f16
    }
    kb.yield %y : tensor<64x32xf32>
  }
  return %out_y : tensor<64x32xf32>
}

// -----

func.func @multicast_of_one_tile(%in_a: tensor<64x512xf16>, %in_b: tensor<512x128xf16>)
    -> tensor<64x128xf32> {
  // expected-error @below {{multicast needs pairs of tiles along m}}
  %out_y = kb.kernel(%in_a, %in_b) config "tile_m=64,tile_n=128,tile_k=64,warps_m=4,warps_n=1,warps_k=1,stages=3,split_k=1,resident=0,copy_a=tensor,copy_b=tensor,store=direct,loader=multicast"
      : (tensor<64x512xf16>, tensor<512x128xf16>) -> tensor<64x128xf32> {
  ^bb0(%a: tensor<64x512xf16>, %b: tensor<512x128xf16>):
    %y = kb.contract [64, 128] over [512] -> tensor<64x128xf32> {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %a[%i, %k] : tensor<64x512xf16>
      kb.yield %v : f16
    } times {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %b[%k, %j] : tensor<512x128xf16>
      kb.yield %v : f16
    }
    kb.yield %y : tensor<64x128xf32>
  }
  return %out_y : tensor<64x128xf32>
}

// -----

func.func @copy_of_a_factor_with_gaps(%in_a: tensor<64x128xf16, #kb.layout<[256, 2], offset 0>>, %in_b: tensor<128x32xf16>)
    -> tensor<64x32xf32> {
  // expected-error @below {{must be mapped or gathered}}
  %out_y = kb.kernel(%in_a, %in_b) config "tile_m=32,tile_n=32,tile_k=32,warps_m=1,warps_n=1,warps_k=1,stages=2,split_k=1,resident=0,copy_a=padded,copy_b=padded,store=direct,loader=all"
      : (tensor<64x128xf16, #kb.layout<[256, 2], offset 0>>, tensor<128x32xf16>) -> tensor<64x32xf32> {
  ^bb0(%a: tensor<64x128xf16, #kb.layout<[256, 2], offset 0>>, %b: tensor<128x32xf16>):
    %y = kb.contract [64, 32] over [128] -> tensor<64x32xf32> {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %a[%i, %k] : tensor<64x128xf16, #kb.layout<[256, 2], offset 0>>
      kb.yield %v : f16
    } times {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %b[%k, %j] : tensor<128x32xf16>
      kb.yield %v : f16
    }
    kb.yield %y : tensor<64x32xf32>
  }
  return %out_y : tensor<64x32xf32>
}

// -----

func.func @padded_copy_of_odd_rows(%in_a: tensor<64x129xf16>, %in_b: tensor<129x32xf16>)
    -> tensor<64x32xf32> {
  // expected-error @below {{a padded copy needs rows that start on 4 bytes}}
  %out_y = kb.kernel(%in_a, %in_b) config "tile_m=32,tile_n=32,tile_k=32,warps_m=1,warps_n=1,warps_k=1,stages=2,split_k=1,resident=0,copy_a=padded,copy_b=padded,store=direct,loader=all"
      : (tensor<64x129xf16>, tensor<129x32xf16>) -> tensor<64x32xf32> {
  ^bb0(%a: tensor<64x129xf16>, %b: tensor<129x32xf16>):
    %y = kb.contract [64, 32] over [129] -> tensor<64x32xf32> {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %a[%i, %k] : tensor<64x129xf16>
      kb.yield %v : f16
    } times {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %b[%k, %j] : tensor<129x32xf16>
      kb.yield %v : f16
    }
    kb.yield %y : tensor<64x32xf32>
  }
  return %out_y : tensor<64x32xf32>
}

// -----

func.func @flat_copy_of_parts_of_rows(%in_a: tensor<64x128xf16>, %in_b: tensor<128x32xf16>)
    -> tensor<64x32xf32> {
  // expected-error @below {{a flat copy needs a tile of whole rows}}
  %out_y = kb.kernel(%in_a, %in_b) config "tile_m=32,tile_n=32,tile_k=32,warps_m=1,warps_n=1,warps_k=1,stages=2,split_k=1,resident=0,copy_a=flat,copy_b=padded,store=direct,loader=all"
      : (tensor<64x128xf16>, tensor<128x32xf16>) -> tensor<64x32xf32> {
  ^bb0(%a: tensor<64x128xf16>, %b: tensor<128x32xf16>):
    %y = kb.contract [64, 32] over [128] -> tensor<64x32xf32> {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %a[%i, %k] : tensor<64x128xf16>
      kb.yield %v : f16
    } times {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %b[%k, %j] : tensor<128x32xf16>
      kb.yield %v : f16
    }
    kb.yield %y : tensor<64x32xf32>
  }
  return %out_y : tensor<64x32xf32>
}

// -----

func.func @staged_store_of_a_split(%in_a: tensor<64x128xf16>, %in_b: tensor<128x32xf16>)
    -> tensor<64x32xf32> {
  // expected-error @below {{a staged store needs no split of k}}
  %out_y = kb.kernel(%in_a, %in_b) config "tile_m=32,tile_n=32,tile_k=32,warps_m=1,warps_n=1,warps_k=1,stages=2,split_k=2,resident=0,copy_a=padded,copy_b=padded,store=rows,loader=all"
      : (tensor<64x128xf16>, tensor<128x32xf16>) -> tensor<64x32xf32> {
  ^bb0(%a: tensor<64x128xf16>, %b: tensor<128x32xf16>):
    %y = kb.contract [64, 32] over [128] -> tensor<64x32xf32> {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %a[%i, %k] : tensor<64x128xf16>
      kb.yield %v : f16
    } times {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %b[%k, %j] : tensor<128x32xf16>
      kb.yield %v : f16
    }
    kb.yield %y : tensor<64x32xf32>
  }
  return %out_y : tensor<64x32xf32>
}

// -----

module attributes {kb.target = "sm_80"} {
  func.func @too_many_partial_sums(%in_a: tensor<2097152x128xf16>, %in_b: tensor<128x32xf16>)
      -> tensor<2097152x32xf32> {
    // expected-error @below {{the partial sums of the split are too many}}
    %out_y = kb.kernel(%in_a, %in_b) config "tile_m=32,tile_n=32,tile_k=32,warps_m=1,warps_n=1,warps_k=1,stages=2,split_k=2,resident=0,copy_a=padded,copy_b=padded,store=direct,loader=all"
        : (tensor<2097152x128xf16>, tensor<128x32xf16>) -> tensor<2097152x32xf32> {
    ^bb0(%a: tensor<2097152x128xf16>, %b: tensor<128x32xf16>):
      %y = kb.contract [2097152, 32] over [128] -> tensor<2097152x32xf32> {
      ^bb0(%i: index, %j: index, %k: index):
        %v = kb.read %a[%i, %k] : tensor<2097152x128xf16>
        kb.yield %v : f16
      } times {
      ^bb0(%i: index, %j: index, %k: index):
        %v = kb.read %b[%k, %j] : tensor<128x32xf16>
        kb.yield %v : f16
      }
      kb.yield %y : tensor<2097152x32xf32>
    }
    return %out_y : tensor<2097152x32xf32>
  }
}

// -----

func.func @flat_store_of_parts_of_rows(%in_a: tensor<64x128xf16>, %in_b: tensor<128x64xf16>)
    -> tensor<64x64xf32> {
  // expected-error @below {{a flat store needs a tile of whole rows}}
  %out_y = kb.kernel(%in_a, %in_b) config "tile_m=32,tile_n=32,tile_k=32,warps_m=1,warps_n=1,warps_k=1,stages=2,split_k=1,resident=0,copy_a=padded,copy_b=padded,store=flat,loader=all"
      : (tensor<64x128xf16>, tensor<128x64xf16>) -> tensor<64x64xf32> {
  ^bb0(%a: tensor<64x128xf16>, %b: tensor<128x64xf16>):
    %y = kb.contract [64, 64] over [128] -> tensor<64x64xf32> {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %a[%i, %k] : tensor<64x128xf16>
      kb.yield %v : f16
    } times {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %b[%k, %j] : tensor<128x64xf16>
      kb.yield %v : f16
    }
    kb.yield %y : tensor<64x64xf32>
  }
  return %out_y : tensor<64x64xf32>
}

// -----

func.func @warp_store_of_ragged_rows(%in_a: tensor<64x128xf16>, %in_b: tensor<128x30xf16>)
    -> tensor<64x30xf32> {
  // expected-error @below {{a warp's store needs rows that start and end on 16 bytes}}
  %out_y = kb.kernel(%in_a, %in_b) config "tile_m=32,tile_n=32,tile_k=32,warps_m=1,warps_n=1,warps_k=1,stages=2,split_k=1,resident=0,copy_a=padded,copy_b=padded,store=warp,loader=all"
      : (tensor<64x128xf16>, tensor<128x30xf16>) -> tensor<64x30xf32> {
  ^bb0(%a: tensor<64x128xf16>, %b: tensor<128x30xf16>):
    %y = kb.contract [64, 30] over [128] -> tensor<64x30xf32> {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %a[%i, %k] : tensor<64x128xf16>
      kb.yield %v : f16
    } times {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %b[%k, %j] : tensor<128x30xf16>
      kb.yield %v : f16
    }
    kb.yield %y : tensor<64x30xf32>
  }
  return %out_y : tensor<64x30xf32>
}

// -----

func.func @ring_too_large(%in_a: tensor<64x4096xf16>, %in_b: tensor<4096x32xf16>)
    -> tensor<64x32xf32> {
  // expected-error @below {{the blocks do not fit in shared memory and registers}}
  %out_y = kb.kernel(%in_a, %in_b) config "tile_m=32,tile_n=32,tile_k=1024,warps_m=1,warps_n=1,warps_k=1,stages=4,split_k=1,resident=0,copy_a=padded,copy_b=padded,store=direct,loader=all"
      : (tensor<64x4096xf16>, tensor<4096x32xf16>) -> tensor<64x32xf32> {
  ^bb0(%a: tensor<64x4096xf16>, %b: tensor<4096x32xf16>):
    %y = kb.contract [64, 32] over [4096] -> tensor<64x32xf32> {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %a[%i, %k] : tensor<64x4096xf16>
      kb.yield %v : f16
    } times {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %b[%k, %j] : tensor<4096x32xf16>
      kb.yield %v : f16
    }
    kb.yield %y : tensor<64x32xf32>
  }
  return %out_y : tensor<64x32xf32>
}

// -----

func.func @too_many_copies(%in_a: tensor<64x512xf16>, %in_b: tensor<512x32xf16>)
    -> tensor<64x32xf32> {
  // expected-error @below {{a thread has too many copies}}
  %out_y = kb.kernel(%in_a, %in_b) config "tile_m=32,tile_n=32,tile_k=256,warps_m=1,warps_n=1,warps_k=1,stages=2,split_k=1,resident=0,copy_a=padded,copy_b=padded,store=direct,loader=all"
      : (tensor<64x512xf16>, tensor<512x32xf16>) -> tensor<64x32xf32> {
  ^bb0(%a: tensor<64x512xf16>, %b: tensor<512x32xf16>):
    %y = kb.contract [64, 32] over [512] -> tensor<64x32xf32> {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %a[%i, %k] : tensor<64x512xf16>
      kb.yield %v : f16
    } times {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %b[%k, %j] : tensor<512x32xf16>
      kb.yield %v : f16
    }
    kb.yield %y : tensor<64x32xf32>
  }
  return %out_y : tensor<64x32xf32>
}
