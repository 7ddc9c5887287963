// The values that the example of an operation may use.
func.func @copy(%from: memref<6xf32>, %to: memref<6xf32>)
    attributes {kbt.grid = #kbt.grid<blocks = 1, threads = 32>} {
  return
}
func.func @kb(%x: tensor<2x3xf32>, %a: tensor<2x3xf32>, %b: tensor<3x4xf32>, %row: tensor<3xf32>,
              %ids: tensor<5xi64>, %count: tensor<i64>) {
  // An example on tensors.
  return
}
func.func @kbt(%global: memref<512xf32>, %shared: memref<512xf32, 3>, %barriers: memref<2xi64, 3>,
               %i: index, %bytes: index, %guard: i1, %f: f32, %r: i32, %descriptor: i64,
               %floats: vector<4xf32>, %words: vector<4xi32>)
    attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 256, cluster = 2>} {
  %map = kbt.tensor_map %global offset 0 sizes [32, 16] strides [32] box [32, 8] : memref<512xf32>
  // An example of one thread's code.
  return
}
