// RUN: kb-opt %s --kb-check-graph -split-input-file -verify-diagnostics
// RUN: kb-opt %s --kb-pipeline -split-input-file -verify-diagnostics

func.func @call_in_the_graph(%a: tensor<8xf32>) -> tensor<8xf32> {
  // expected-error @below {{kb cannot lower func.call: a graph must hold only kb.op, primitives and kb.kernel}}
  %y = func.call @call_in_the_graph(%a) : (tensor<8xf32>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}

// -----

// expected-error @below {{argument 0 must be a tensor with a static shape}}
func.func @dynamic_argument(%a: tensor<?xf32>) -> tensor<?xf32> {
  return %a : tensor<?xf32>
}

// -----

// expected-error @below {{kb cannot lower builtin.module: a module must hold only functions}}
module {
}
func.func private @keeps_it_nested()

// -----

// expected-error @below {{the function must be one block that ends in a return}}
func.func @two_blocks() {
  return
^other:
  return
}

// -----

func.func private @helper() -> f32
func.func @call_in_a_body() -> tensor<8xf32> {
  %y = kb.map [8] -> tensor<8xf32> {
  ^bb0(%i: index):
    // expected-error @below {{kb cannot lower func.call in the body of a primitive}}
    %v = func.call @helper() : () -> f32
    kb.yield %v : f32
  }
  return %y : tensor<8xf32>
}

// -----

func.func @function_with_no_lowering(%x: tensor<8xi32>) -> tensor<8xi32> {
  %y = kb.map [8] -> tensor<8xi32> {
  ^bb0(%i: index):
    %v = kb.read %x[%i] : tensor<8xi32>
    // expected-error @below {{kb cannot lower math.ipowi in the body of a primitive}}
    %power = math.ipowi %v, %v : i32
    kb.yield %power : i32
  }
  return %y : tensor<8xi32>
}

// -----

func.func @value_of_another_type(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = kb.map [8] -> tensor<8xf32> {
  ^bb0(%i: index):
    %v = kb.read %x[%i] : tensor<8xf32>
    // expected-error @below {{arith.extf gives f128, must give an index or one of kb's element types}}
    %wide = arith.extf %v : f32 to f128
    %back = arith.truncf %wide : f128 to f32
    kb.yield %back : f32
  }
  return %y : tensor<8xf32>
}

// -----

func.func @read_past_the_end(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = kb.map [8] -> tensor<8xf32> {
  ^bb0(%i: index):
    %next = kb.index [%i + 1]
    // expected-error @below {{index 0 of kb.read goes from 1 to 8, must be in [0, 8) or have a guard}}
    %v = kb.read %x[%next] : tensor<8xf32>
    kb.yield %v : f32
  }
  return %y : tensor<8xf32>
}

// -----

func.func @trim_of_an_argument(%x: tensor<8xf32>, %n: tensor<i64>) -> tensor<?xf32> {
  %y = kb.trim %x axis 0 to %n : tensor<8xf32>, tensor<i64> -> tensor<?xf32>
  // expected-error @below {{the graph must compute both operands of kb.trim}}
  return %y : tensor<?xf32>
}

// -----

!turned = tensor<2x2xf32, #kb.layout<[1, 2], offset 0>>
func.func @layout_only_in_the_type() -> !turned {
  %y = kb.map [2, 2] -> !turned {
  ^bb0(%i: index, %j: index):
    %one = arith.constant 1.0 : f32
    kb.yield %one : f32
  }
  // expected-error @below {{result 0 has a layout in its type, which 'kb.strides' must give too}}
  return %y : !turned
}
