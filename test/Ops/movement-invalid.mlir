// Refusals of the operators that move elements.
// RUN: kb-opt %s --kb-expand-ops --split-input-file --verify-diagnostics

func.func @reshape_loses_elements(%a: tensor<2x3xf32>) {
  // expected-error @below {{'shape' is [4, -1], which does not fit the 6 elements}}
  kb.op "onnx.Reshape"(%a) {shape = [4, -1]}
      : (tensor<2x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @reshape_with_two_open_sizes(%a: tensor<2x3xf32>) {
  // expected-error @below {{'shape'}}
  kb.op "onnx.Reshape"(%a) {shape = [-1, -1]}
      : (tensor<2x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @reshape_is_ambiguous(%a: tensor<0x3xf32>) {
  // expected-error @below {{'size' is [0, -1], which does not fit}}
  kb.op "aten.view"(%a) {size = [0, -1]}
      : (tensor<0x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @reshape_copies_no_axis(%a: tensor<2x3xf32>) {
  // expected-error @below {{'shape' has a 0 at place 2}}
  kb.op "onnx.Reshape"(%a) {shape = [2, 3, 0]}
      : (tensor<2x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @flatten_past_the_end(%a: tensor<2x3xf32>) {
  // expected-error @below {{'axis' is 3, must be in [-2, 2]}}
  kb.op "onnx.Flatten"(%a) {axis = 3}
      : (tensor<2x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @squeeze_a_long_axis(%a: tensor<2x3xf32>) {
  // expected-error @below {{'axes' names axis 1, whose size is 3}}
  kb.op "onnx.Squeeze"(%a) {axes = [1]}
      : (tensor<2x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @short_permutation(%a: tensor<2x3xf32>) {
  // expected-error @below {{'perm' is [0], must have 2 entries}}
  kb.op "onnx.Transpose"(%a) {perm = [0]}
      : (tensor<2x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @expand_does_not_broadcast(%a: tensor<2x3xf32>) {
  // expected-error @below {{'shape' is [4], must broadcast with [2, 3]}}
  kb.op "onnx.Expand"(%a) {shape = [4]}
      : (tensor<2x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @tile_overflows(%a: tensor<2x3xf32>) {
  // expected-error @below {{'repeats'}}
  kb.op "onnx.Tile"(%a) {repeats = [2147483647, 2147483647]}
      : (tensor<2x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @block_does_not_divide(%a: tensor<1x2x4x4xf32>) {
  // expected-error @below {{'blocksize' is 3, which does not divide}}
  kb.op "onnx.SpaceToDepth"(%a) {blocksize = 3}
      : (tensor<1x2x4x4xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @copy_does_not_broadcast(%a: tensor<2x3xf32>, %b: tensor<3x3xf32>) {
  // expected-error @below {{'src' has the shape [3, 3], must broadcast to [2, 3]}}
  kb.op "aten.copy_"(%a, %b)
      : (tensor<2x3xf32>, tensor<3x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @concat_of_other_shapes(%a: tensor<2x3xf32>, %b: tensor<3x3xf32>) {
  // expected-error @below {{which may differ only along axis 1}}
  kb.op "onnx.Concat"(%a, %b) {axis = 1}
      : (tensor<2x3xf32>, tensor<3x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @concat_of_other_types(%a: tensor<2x3xf32>, %b: tensor<2x3xf16>) {
  // expected-error @below {{'inputs' has the types float32 and float16}}
  kb.op "onnx.Concat"(%a, %b) {axis = 1}
      : (tensor<2x3xf32>, tensor<2x3xf16>) -> tensor<1xf32>
  return
}

// -----

func.func @stack_of_other_shapes(%a: tensor<2x3xf32>, %b: tensor<3x3xf32>) {
  // expected-error @below {{'tensors' has the shapes [2, 3] and [3, 3]}}
  kb.op "aten.stack"(%a, %b)
      : (tensor<2x3xf32>, tensor<3x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @slice_with_step_0(%a: tensor<2x3xf32>) {
  // expected-error @below {{'steps' is [0], must have no 0}}
  kb.op "onnx.Slice"(%a) {starts = [0], ends = [1], steps = [0]}
      : (tensor<2x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @slice_with_uneven_lists(%a: tensor<2x3xf32>) {
  // expected-error @below {{have 1, 2, 1 and 1 entries}}
  kb.op "onnx.Slice"(%a) {starts = [0], ends = [1, 1]}
      : (tensor<2x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @split_does_not_add_up(%a: tensor<2x3xf32>) {
  // expected-error @below {{must give sizes that add up to 2}}
  kb.op "onnx.Split"(%a) {split = [1, 9223372036854775807]}
      : (tensor<2x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @split_without_end(%a: tensor<2x3xf32>) {
  // expected-error @below {{'num_outputs' gives 1000000 outputs}}
  kb.op "onnx.Split"(%a) {num_outputs = 1000000}
      : (tensor<2x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @gradient_of_another_slice(%a: tensor<2x3xf32>) {
  // expected-error @below {{'grad_output'}}
  kb.op "aten.slice_backward"(%a) {input_sizes = [2, 8], dim = 1, start = 0, end = 4, step = 1}
      : (tensor<2x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @gather_from_nothing(%a: tensor<0x3xf32>, %b: tensor<2xi64>) {
  // expected-error @below {{'indices' points into an empty axis}}
  kb.op "onnx.Gather"(%a, %b)
      : (tensor<0x3xf32>, tensor<2xi64>) -> tensor<1xf32>
  return
}

// -----

func.func @gather_by_floats(%a: tensor<2x3xf32>, %b: tensor<3x3xf32>) {
  // expected-error @below {{'indices'}}
  kb.op "onnx.Gather"(%a, %b)
      : (tensor<2x3xf32>, tensor<3x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @indices_too_wide(%a: tensor<2x3xf32>, %b: tensor<3x3xi64>) {
  // expected-error @below {{which may exceed [2, 3] only along axis 1}}
  kb.op "onnx.GatherElements"(%a, %b) {axis = 1}
      : (tensor<2x3xf32>, tensor<3x3xi64>) -> tensor<1xf32>
  return
}

// -----

func.func @tuple_too_long(%a: tensor<2x3xf32>, %b: tensor<3x3xi64>) {
  // expected-error @below {{which does not fit the shape [2, 3] with 0 batch axes}}
  kb.op "onnx.GatherND"(%a, %b)
      : (tensor<2x3xf32>, tensor<3x3xi64>) -> tensor<1xf32>
  return
}

// -----

func.func @index_by_mask(%a: tensor<2x3xf32>, %b: tensor<2xi1>) {
  // expected-error @below {{'indices' holds a mask}}
  kb.op "aten.index"(%a, %b)
      : (tensor<2x3xf32>, tensor<2xi1>) -> tensor<1xf32>
  return
}

// -----

func.func @updates_of_another_shape(%a: tensor<3x3xf32>, %b: tensor<3x3xi64>, %c: tensor<2x3xf32>) {
  // expected-error @below {{'updates'}}
  kb.op "onnx.ScatterElements"(%a, %b, %c)
      : (tensor<3x3xf32>, tensor<3x3xi64>, tensor<2x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @values_do_not_broadcast(%a: tensor<2x3xf32>, %b: tensor<2xi64>, %c: tensor<3x3xf32>) {
  // expected-error @below {{'values' has the shape [3, 3], must broadcast to [2, 3]}}
  kb.op "aten.index_put"(%a, %b, %c) {indices = [1]}
      : (tensor<2x3xf32>, tensor<2xi64>, tensor<3x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @too_few_pads(%a: tensor<2x3xf32>) {
  // expected-error @below {{'pads' is [1, 1], must have 4 entries}}
  kb.op "onnx.Pad"(%a) {pads = [1, 1]}
      : (tensor<2x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @pad_overflows(%a: tensor<2x3xf32>) {
  // expected-error @below {{'pads' has the entry 9223372036854775807}}
  kb.op "onnx.Pad"(%a) {pads = [9223372036854775807, 0, 1, 0]}
      : (tensor<2x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @reflect_nothing(%a: tensor<0x3xf32>) {
  // expected-error @below {{'pads' leaves nothing on axis 0}}
  kb.op "onnx.Pad"(%a) {pads = [1, 0, 0, 0], mode = "reflect"}
      : (tensor<0x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @mirror_too_wide(%a: tensor<1x2x4x4xf32>) {
  // expected-error @below {{'padding' has the entry 4, must be below the size 4}}
  kb.op "aten.reflection_pad2d"(%a) {padding = [4, 0, 0, 0]}
      : (tensor<1x2x4x4xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @no_classes(%a: tensor<2xi64>, %b: tensor<2xi64>) {
  // expected-error @below {{'depth' must be one number}}
  kb.op "onnx.OneHot"(%a, %b) {depth = 0}
      : (tensor<2xi64>, tensor<2xi64>) -> tensor<1xf32>
  return
}

// -----

func.func @resize_to_no_size(%a: tensor<2x3xf32>) {
  // expected-error @below {{exactly one of 'scales' and 'sizes'}}
  kb.op "onnx.Resize"(%a)
      : (tensor<2x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @resize_by_negative_scale(%a: tensor<2x3xf32>) {
  // expected-error @below {{'scales' has the entry -2}}
  kb.op "onnx.Resize"(%a) {scales = [1.0, -2.0]}
      : (tensor<2x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @resize_from_nothing(%a: tensor<0x3xf32>) {
  // expected-error @below {{'sizes' resizes axis 0 from 0 to 2}}
  kb.op "onnx.Resize"(%a) {sizes = [2, 3]}
      : (tensor<0x3xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @interpolate_integers(%a: tensor<1x1x2x2xi32>) {
  // expected-error @below {{'X' is int32, which kb resizes only in the mode nearest}}
  kb.op "onnx.Resize"(%a) {sizes = [1, 1, 4, 4], mode = "linear"}
      : (tensor<1x1x2x2xi32>) -> tensor<1xf32>
  return
}

// -----

func.func @grid_of_another_rank(%a: tensor<1x2x4x4xf32>, %b: tensor<1x2x4x4xf32>) {
  // expected-error @below {{'grid' has the shape [1, 2, 4, 4], which cannot sample}}
  kb.op "onnx.GridSample"(%a, %b)
      : (tensor<1x2x4x4xf32>, tensor<1x2x4x4xf32>) -> tensor<1xf32>
  return
}
