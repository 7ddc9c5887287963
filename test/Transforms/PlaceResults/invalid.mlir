// RUN: kb-opt %s --kb-place-results -split-input-file -verify-diagnostics

// expected-error @below {{result 0: 'kb.strides' is [4, 1], must lay out the shape [2, 3] with no gaps}}
func.func @gaps(%x: tensor<2x3xf32>) -> (tensor<2x3xf32> {kb.strides = [4, 1]}) {
  return %x : tensor<2x3xf32>
}

// -----

// expected-error @below {{result 0: 'kb.strides' is [1], must lay out}}
func.func @too_few_strides(%x: tensor<2x3xf32>) -> (tensor<2x3xf32> {kb.strides = [1]}) {
  return %x : tensor<2x3xf32>
}

// -----

// expected-error @below {{result 0: 'kb.strides' must be a list of integers}}
func.func @no_list(%x: tensor<2x3xf32>) -> (tensor<2x3xf32> {kb.strides = 1}) {
  return %x : tensor<2x3xf32>
}

// -----

// expected-error @below {{must be the number of an input, below 1}}
func.func @no_such_input(%x: tensor<2x3xf32>) -> (tensor<2x3xf32> {kb.replaces = 1}) {
  return %x : tensor<2x3xf32>
}

// -----

// expected-error @below {{result 0: it is float32 [2, 3], so it cannot replace input 1, which is float16 [2, 3]}}
func.func @another_type(%x: tensor<2x3xf32>, %y: tensor<2x3xf16>) -> (tensor<2x3xf32> {kb.replaces = 1}) {
  return %x : tensor<2x3xf32>
}

// -----

// expected-error @below {{it replaces input 1, which must then have no gaps and no offset}}
func.func @input_with_an_offset(%x: tensor<2x3xf32>, %y: tensor<2x3xf32, #kb.layout<[3, 1], offset 4>>) -> (tensor<2x3xf32> {kb.replaces = 1}) {
  return %x : tensor<2x3xf32>
}

// -----

// expected-error @below {{result 0: it replaces input 0, which is constant}}
func.func @constant_input(%x: tensor<2x3xf32> {kb.constant}) -> (tensor<2x3xf32> {kb.replaces = 0}) {
  return %x : tensor<2x3xf32>
}

// -----

// expected-error @below {{'kb.strides' is [1, 2], but the input that it replaces has [3, 1]}}
func.func @other_strides(%x: tensor<2x3xf32>) -> (tensor<2x3xf32> {kb.replaces = 0, kb.strides = [1, 2]}) {
  return %x : tensor<2x3xf32>
}

// -----

// expected-error @below {{result 1: it replaces input 0, as an earlier result does}}
func.func @replaced_twice(%x: tensor<2x3xf32>) -> (tensor<2x3xf32> {kb.replaces = 0}, tensor<2x3xf32> {kb.replaces = 0}) {
  return %x, %x : tensor<2x3xf32>, tensor<2x3xf32>
}

// -----

// expected-error @below {{result 0: its size depends on data, so it must be row-major}}
func.func @size_from_data(%x: tensor<?xf32>) -> (tensor<?xf32> {kb.strides = [1]}) {
  return %x : tensor<?xf32>
}
