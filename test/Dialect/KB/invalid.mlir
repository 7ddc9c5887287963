// Each message of the kb dialect's parser and verifiers.
// RUN: kb-opt %s --split-input-file --verify-diagnostics

func.func @unknown_combiner(%x: tensor<4xf32>) {
  // expected-error @below {{unknown combiner 'mean'}}
  %y = kb.reduce mean [] over [4] -> tensor<f32> {
  ^bb0(%i: index):
    %v = kb.read %x[%i] : tensor<4xf32>
    kb.yield %v : f32
  }
  return
}

// -----

func.func @negative_size(%x: tensor<4xf32>) {
  // expected-error @below {{has the sizes [-4], must have none below 0}}
  %y = kb.map [-4] -> tensor<4xf32> {
  ^bb0(%i: index):
    %v = kb.read %x[%i] : tensor<4xf32>
    kb.yield %v : f32
  }
  return
}

// -----

func.func @too_few_body_arguments(%x: tensor<4xf32>) {
  // expected-error @below {{body has 1 arguments, must have 2 of type index}}
  %y = kb.map [2, 2] -> tensor<4xf32> {
  ^bb0(%i: index):
    %v = kb.read %x[%i] : tensor<4xf32>
    kb.yield %v : f32
  }
  return
}

// -----

func.func @body_argument_is_not_an_index(%x: tensor<4xf32>) {
  // expected-error @below {{body has 1 arguments, must have 1 of type index}}
  %y = kb.map [4] -> tensor<4xf32> {
  ^bb0(%v: f32):
    %w = arith.negf %v : f32
    kb.yield %v : f32
  }
  return
}

// -----

func.func @body_has_no_yield(%x: tensor<4xf32>) {
  // expected-error @below {{body must end in kb.yield}}
  %y = kb.map [4] -> tensor<4xf32> {
  ^bb0(%i: index):
    %v = kb.read %x[%i] : tensor<4xf32>
    llvm.unreachable
  }
  return
}

// -----

func.func @body_holds_a_region(%x: tensor<4xf32>, %c: i1) {
  // expected-error @below {{body holds scf.if, must hold no operation with a region}}
  %y = kb.map [4] -> tensor<4xf32> {
  ^bb0(%i: index):
    %v = kb.read %x[%i] : tensor<4xf32>
    scf.if %c {
    }
    kb.yield %v : f32
  }
  return
}

// -----

func.func @body_holds_several_results(%x: tensor<4xf32>) {
  // expected-error @below {{body holds arith.mulsi_extended, must hold no operation with a region or several results}}
  %y = kb.map [4] -> tensor<4xf32> {
  ^bb0(%i: index):
    %v = kb.read %x[%i] : tensor<4xf32>
    %low, %high = arith.mulsi_extended %i, %i : index
    kb.yield %v : f32
  }
  return
}

// -----

func.func @body_takes_a_scalar_from_outside(%s: f32) {
  // expected-error @below {{body takes a value from outside in arith.negf, must take only the tensors that it reads}}
  %y = kb.map [4] -> tensor<4xf32> {
  ^bb0(%i: index):
    %v = arith.negf %s : f32
    kb.yield %v : f32
  }
  return
}

// -----

func.func @yield_of_another_type(%x: tensor<4xf32>) {
  // expected-error @below {{body yields ('f32'), must yield ('f16')}}
  %y = kb.map [4] -> tensor<4xf16> {
  ^bb0(%i: index):
    %v = kb.read %x[%i] : tensor<4xf32>
    kb.yield %v : f32
  }
  return
}

// -----

func.func @unknown_element_type(%x: tensor<4xf32>) {
  // expected-error @below {{has a tensor of 'i4', which is not one of kb's element types}}
  %y = kb.map [4] -> tensor<4xi4> {
  ^bb0(%i: index):
    %v = arith.constant 0 : i4
    kb.yield %v : i4
  }
  return
}

// -----

func.func @too_many_strides(%x: tensor<4xf32, #kb.layout<[1, 1], offset 0>>) {
  %y = kb.map [4] -> tensor<4xf32> {
  ^bb0(%i: index):
    // expected-error @below {{has a tensor whose 'strides' is [1, 1], must have 1 entries}}
    %v = kb.read %x[%i] : tensor<4xf32, #kb.layout<[1, 1], offset 0>>
    kb.yield %v : f32
  }
  return
}

// -----

func.func @result_larger_than_domain(%x: tensor<4xf32>) {
  // expected-error @below {{result has 5 elements, must have the domain's 4}}
  %y = kb.map [4] -> tensor<5xf32> {
  ^bb0(%i: index):
    %v = kb.read %x[%i] : tensor<4xf32>
    kb.yield %v : f32
  }
  return
}

// -----

func.func @scan_axis_equals_rank(%x: tensor<4xf32>) {
  // expected-error @below {{axis is 1, must be in [0, 1)}}
  %y = kb.scan add [4] axis 1 -> tensor<4xf32> {
  ^bb0(%i: index):
    %v = kb.read %x[%i] : tensor<4xf32>
    kb.yield %v : f32
  }
  return
}

// -----

func.func @more_combiners_than_results(%x: tensor<4xf32>) {
  // expected-error @below {{has 2 combiners, must have 1}}
  %y = kb.reduce add, max [] over [4] -> tensor<f32> {
  ^bb0(%i: index):
    %v = kb.read %x[%i] : tensor<4xf32>
    kb.yield %v : f32
  }
  return
}

// -----

func.func @unsigned_combiner_on_floats(%x: tensor<4xf32>) {
  // expected-error @below {{combiner umax has 'tensor<f32>', must have integers}}
  %y = kb.reduce umax [] over [4] -> tensor<f32> {
  ^bb0(%i: index):
    %v = kb.read %x[%i] : tensor<4xf32>
    kb.yield %v : f32
  }
  return
}

// -----

func.func @arg_after_a_sum() {
  // expected-error @below {{combiner arg must follow a maximum or a minimum}}
  %y:2 = kb.reduce add, arg [] over [4] -> tensor<i32>, tensor<i32> {
  ^bb0(%i: index):
    %v = arith.index_cast %i : index to i32
    kb.yield %v, %v : i32, i32
  }
  return
}

// -----

func.func @scan_of_arg() {
  // expected-error @below {{combiner arg must follow a maximum or a minimum}}
  %y = kb.scan arg [4] axis 0 -> tensor<4xi32> {
  ^bb0(%i: index):
    %v = arith.index_cast %i : index to i32
    kb.yield %v : i32
  }
  return
}

// -----

func.func @factors_differ() {
  // expected-error @below {{body yields ('bf16'), must yield ('f16')}}
  %y = kb.contract [2] over [4] -> tensor<2xf32> {
  ^bb0(%i: index, %k: index):
    %v = arith.constant 1.0 : f16
    kb.yield %v : f16
  } times {
  ^bb0(%i: index, %k: index):
    %v = arith.constant 1.0 : bf16
    kb.yield %v : bf16
  }
  return
}

// -----

func.func @contract_sums_in_half() {
  // expected-error @below {{sums ('f16') in 'f16', must sum a narrower float in f32, i8 in i32, or a type of 32 or 64 bits in itself}}
  %y = kb.contract [2] over [4] -> tensor<2xf16> {
  ^bb0(%i: index, %k: index):
    %v = arith.constant 1.0 : f16
    kb.yield %v : f16
  } times {
  ^bb0(%i: index, %k: index):
    %v = arith.constant 1.0 : f16
    kb.yield %v : f16
  }
  return
}

// -----

func.func @scatter_yields_no_guard(%x: tensor<4xf32>) {
  // expected-error @below {{body yields ('f32', 'index'), must yield ('i1', 'f32', 'index')}}
  %y = kb.scatter [4] -> tensor<4xf32> {
  ^bb0(%i: index):
    %v = kb.read %x[%i] : tensor<4xf32>
    kb.yield %v, %i : f32, index
  }
  return
}

// -----

func.func @trim_axis_is_negative(%x: tensor<4xf32>, %n: tensor<i64>) {
  // expected-error @below {{axis is -1, must be in [0, 1)}}
  %y = kb.trim %x axis -1 to %n : tensor<4xf32>, tensor<i64> -> tensor<?xf32>
  return
}

// -----

func.func @trim_gives_a_static_size(%x: tensor<4xf32>, %n: tensor<i64>) {
  // expected-error @below {{result is 'tensor<4xf32>', must be 'tensor<?xf32>'}}
  %y = kb.trim %x axis 0 to %n : tensor<4xf32>, tensor<i64> -> tensor<4xf32>
  return
}

// -----

func.func @trim_is_consumed(%x: tensor<4xf32>, %n: tensor<i64>) {
  // expected-error @below {{has a size that depends on data, so it must only be returned}}
  %y = kb.trim %x axis 0 to %n : tensor<4xf32>, tensor<i64> -> tensor<?xf32>
  kb.op "any"(%y) : (tensor<?xf32>) -> ()
  return
}

// -----

func.func @kernel_argument_of_another_type(%x: tensor<4xf32>) {
  // expected-error @below {{body's arguments must have the types of the operands}}
  %y = kb.kernel(%x) : (tensor<4xf32>) -> tensor<4xf32> {
  ^bb0(%a: tensor<5xf32>):
    kb.yield
  }
  return
}

// -----

func.func @kernel_yields_too_little(%x: tensor<4xf32>) {
  // expected-error @below {{body must end in a kb.yield of the results' types}}
  %y = kb.kernel(%x) : (tensor<4xf32>) -> tensor<4xf32> {
  ^bb0(%a: tensor<4xf32>):
    %m = kb.map [4] -> tensor<4xf32> {
    ^bb0(%i: index):
      %v = kb.read %a[%i] : tensor<4xf32>
      kb.yield %v : f32
    }
    kb.yield
  }
  return
}

// -----

func.func @kernel_holds_an_operator(%x: tensor<4xf32>) {
  // expected-error @below {{holds kb.op, must hold only primitives}}
  %y = kb.kernel(%x) : (tensor<4xf32>) -> tensor<4xf32> {
  ^bb0(%a: tensor<4xf32>):
    %m = kb.op "any"(%a) : (tensor<4xf32>) -> tensor<4xf32>
    kb.yield %m : tensor<4xf32>
  }
  return
}

// -----

func.func @kernel_yields_its_argument(%x: tensor<4xf32>) {
  // expected-error @below {{must yield distinct results of its primitives}}
  %y = kb.kernel(%x) : (tensor<4xf32>) -> tensor<4xf32> {
  ^bb0(%a: tensor<4xf32>):
    kb.yield %a : tensor<4xf32>
  }
  return
}

// -----

func.func @kernel_yields_a_result_twice(%x: tensor<4xf32>) {
  // expected-error @below {{must yield distinct results of its primitives}}
  %y:2 = kb.kernel(%x) : (tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  ^bb0(%a: tensor<4xf32>):
    %m = kb.map [4] -> tensor<4xf32> {
    ^bb0(%i: index):
      %v = kb.read %a[%i] : tensor<4xf32>
      kb.yield %v : f32
    }
    kb.yield %m, %m : tensor<4xf32>, tensor<4xf32>
  }
  return
}

// -----

func.func @read_with_too_few_indices(%x: tensor<4x4x4xf32>) {
  %y = kb.map [4] -> tensor<4xf32> {
  ^bb0(%i: index):
    // expected-error @below {{has 2 indices, must have 3 or a single position}}
    %v = kb.read %x[%i, %i] : tensor<4x4x4xf32>
    kb.yield %v : f32
  }
  return
}

// -----

func.func @read_with_a_guard_alone(%x: tensor<4xf32>, %c: i1) {
  %y = kb.map [4] -> tensor<4xf32> {
  ^bb0(%i: index):
    // expected-error @below {{must give 'f32', and with a guard take another such value}}
    %v = "kb.read"(%x, %i, %c) <{operandSegmentSizes = array<i32: 1, 1, 1, 0>}> : (tensor<4xf32>, index, i1) -> f32
    kb.yield %v : f32
  }
  return
}

// -----

func.func @read_outside_a_primitive(%x: tensor<4xf32>, %i: index) {
  // expected-error @below {{must be in the body of a primitive}}
  %v = kb.read %x[%i] : tensor<4xf32>
  return
}

// -----

func.func @index_with_two_expressions(%i: index) {
  // expected-error @below {{must have one expression, over its operands alone}}
  %j = kb.index [%i, %i + 1]
  return
}

// -----

func.func @index_with_a_negative_divisor(%i: index) {
  // expected-error @below {{must multiply by constants and divide by positive ones}}
  %j = kb.index [%i floordiv -2]
  return
}

// -----

func.func @as_index_with_no_room(%n: i32) {
  // expected-error @below {{attribute 'bound' failed to satisfy constraint}}
  %i = kb.as_index %n below 0 : i32
  return
}

// -----

func.func @combiner_without_init(%x: tensor<4xf32>) {
  // expected-error @below {{has a combiner, so it must have an initial tensor}}
  %y = kb.scatter add [4] -> tensor<4xf32> {
  ^bb0(%i: index):
    %yes = arith.constant true
    %v = arith.constant 0.0 : f32
    kb.yield %yes, %v, %i : i1, f32, index
  }
  return
}

// -----

func.func @init_of_another_shape(%x: tensor<5xf32>) {
  // expected-error @below {{must start from the result's shape and type}}
  %y = kb.scatter [4] into %x : tensor<5xf32> -> tensor<4xf32> {
  ^bb0(%i: index):
    %yes = arith.constant true
    %v = arith.constant 0.0 : f32
    kb.yield %yes, %v, %i : i1, f32, index
  }
  return
}

// -----

func.func @sum_of_bools(%x: tensor<4xi1>) {
  // expected-error @below {{must combine i1 by umax, umin or mul}}
  %y = kb.scatter add [4] into %x : tensor<4xi1> -> tensor<4xi1> {
  ^bb0(%i: index):
    %yes = arith.constant true
    %v = arith.constant false
    kb.yield %yes, %v, %i : i1, i1, index
  }
  return
}

// -----

func.func @index_as_key() {
  // expected-error @below {{body yields ('index'), must yield one key}}
  %y = kb.sort [4] axis 0 -> tensor<4xi32> {
  ^bb0(%i: index):
    %key = arith.constant 0.0 : f32
    kb.yield %i : index
  }
  return
}

// -----

func.func @positions_too_narrow() {
  // expected-error @below {{has rows too long for positions of i32}}
  %y = kb.sort [3000000000] axis 0 -> tensor<3000000000xi32> {
  ^bb0(%i: index):
    %key = arith.constant 0.0 : f32
    kb.yield %key : f32
  }
  return
}

// -----

func.func @pieces_that_do_not_fill_the_axis() {
  // expected-error @below {{must have its pieces as bf16, in runs of 16, 32 or 64 that fill the last axis by threes}}
  %y = kb.contract [2] over [64] -> tensor<2xf32> attributes {kb.pieces = 16} {
  ^bb0(%i: index, %k: index):
    %v = arith.constant 1.0 : bf16
    kb.yield %v : bf16
  } times {
  ^bb0(%i: index, %k: index):
    %v = arith.constant 1.0 : bf16
    kb.yield %v : bf16
  }
  return
}

// -----

func.func @scales_for_short_blocks() {
  // expected-error @below {{must have scales for blocks of 32 terms, or of a larger power of two}}
  %y = kb.contract [2] over [64] -> tensor<2xf32> attributes {kb.scaled = 8} {
  ^bb0(%i: index, %k: index):
    %v = arith.constant 1.0 : f32
    kb.yield %v : f32
  } times {
  ^bb0(%i: index, %k: index):
    %v = arith.constant 1.0 : f32
    kb.yield %v : f32
  }
  return
}
