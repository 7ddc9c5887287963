// The pointwise schedule.
// RUN: kb-opt %s --kb-schedule --split-input-file | FileCheck %s

// CHECK-LABEL: func.func @tail_goes_one_element_a_thread
// CHECK: blocks = 4
// CHECK: scf.if
// CHECK:   kbt.store {{.+}}, vector<4xf32>
// CHECK: scf.if
// CHECK:   kbt.store {{.+}} + 1000] : memref<1003xf32>, f32
func.func @tail_goes_one_element_a_thread(%in_x: tensor<1003xf32>) -> tensor<1003xf32> {
  %out_y = kb.kernel(%in_x) config "threads=64,vector=4,items=1"
      : (tensor<1003xf32>) -> tensor<1003xf32> {
  ^bb0(%x: tensor<1003xf32>):
    %y = kb.map [1003] -> tensor<1003xf32> {
    ^bb0(%i: index):
      %a = kb.read %x[%i] : tensor<1003xf32>
      %v = arith.negf %a : f32
      kb.yield %v : f32
    }
    kb.yield %y : tensor<1003xf32>
  }
  return %out_y : tensor<1003xf32>
}

// -----

// CHECK-LABEL: func.func @offset_narrows_the_loads_alone
// CHECK-COUNT-2: kbt.load {{.+}}, vector<2xf32>
// CHECK:         kbt.store {{.+}}, vector<4xf32>
func.func @offset_narrows_the_loads_alone(%in_x: tensor<256xf32, #kb.layout<[1], offset 2>>)
    -> tensor<256xf32> {
  %out_y = kb.kernel(%in_x) config "threads=64,vector=4,items=1"
      : (tensor<256xf32, #kb.layout<[1], offset 2>>) -> tensor<256xf32> {
  ^bb0(%x: tensor<256xf32, #kb.layout<[1], offset 2>>):
    %y = kb.map [256] -> tensor<256xf32> {
    ^bb0(%i: index):
      %a = kb.read %x[%i] : tensor<256xf32, #kb.layout<[1], offset 2>>
      %v = arith.negf %a : f32
      kb.yield %v : f32
    }
    kb.yield %y : tensor<256xf32>
  }
  return %out_y : tensor<256xf32>
}

// -----

// CHECK-LABEL: func.func @strided_input_is_loaded_by_elements
// CHECK-COUNT-4: kbt.load {{.+}}, f32
// CHECK:         kbt.store {{.+}}, vector<4xf32>
func.func @strided_input_is_loaded_by_elements(%in_x: tensor<256xf32, #kb.layout<[3], offset 0>>)
    -> tensor<256xf32> {
  %out_y = kb.kernel(%in_x) config "threads=64,vector=4,items=1"
      : (tensor<256xf32, #kb.layout<[3], offset 0>>) -> tensor<256xf32> {
  ^bb0(%x: tensor<256xf32, #kb.layout<[3], offset 0>>):
    %y = kb.map [256] -> tensor<256xf32> {
    ^bb0(%i: index):
      %a = kb.read %x[%i] : tensor<256xf32, #kb.layout<[3], offset 0>>
      %v = arith.negf %a : f32
      kb.yield %v : f32
    }
    kb.yield %y : tensor<256xf32>
  }
  return %out_y : tensor<256xf32>
}

// -----

// CHECK-LABEL: func.func @broadcast_element_is_loaded_once
// CHECK:     kbt.load {{.+}} : memref<1xf32>, f32
// CHECK-NOT: kbt.load
func.func @broadcast_element_is_loaded_once(%in_x: tensor<256xf32, #kb.layout<[0], offset 0>>)
    -> tensor<256xf32> {
  %out_y = kb.kernel(%in_x) config "threads=64,vector=4,items=1"
      : (tensor<256xf32, #kb.layout<[0], offset 0>>) -> tensor<256xf32> {
  ^bb0(%x: tensor<256xf32, #kb.layout<[0], offset 0>>):
    %y = kb.map [256] -> tensor<256xf32> {
    ^bb0(%i: index):
      %a = kb.read %x[%i] : tensor<256xf32, #kb.layout<[0], offset 0>>
      %v = arith.negf %a : f32
      kb.yield %v : f32
    }
    kb.yield %y : tensor<256xf32>
  }
  return %out_y : tensor<256xf32>
}

// -----

// CHECK-LABEL: func.func @all_items_are_loaded_before_any_is_stored
// CHECK:      kbt.load %arg0[%[[AT:.+]]] :
// CHECK-NEXT: kbt.load %arg0[%[[AT]] + 64]
// CHECK-NEXT: kbt.load %arg0[%[[AT]] + 128]
// CHECK:      kbt.store
func.func @all_items_are_loaded_before_any_is_stored(%in_x: tensor<384xf32>) -> tensor<384xf32> {
  %out_y = kb.kernel(%in_x) config "threads=64,vector=1,items=3"
      : (tensor<384xf32>) -> tensor<384xf32> {
  ^bb0(%x: tensor<384xf32>):
    %y = kb.map [384] -> tensor<384xf32> {
    ^bb0(%i: index):
      %a = kb.read %x[%i] : tensor<384xf32>
      %v = arith.negf %a : f32
      kb.yield %v : f32
    }
    kb.yield %y : tensor<384xf32>
  }
  return %out_y : tensor<384xf32>
}

// -----

// CHECK-LABEL: func.func @any_byte_but_zero_is_true
// CHECK:      kbt.load {{.+}} : memref<32xi8>, i8
// CHECK-NEXT: arith.cmpi ne
// CHECK-NEXT: arith.extui {{.+}} : i1 to i8
func.func @any_byte_but_zero_is_true(%in_x: tensor<32xi1>) -> tensor<32xi1> {
  %out_y = kb.kernel(%in_x) config "threads=32,vector=1,items=1"
      : (tensor<32xi1>) -> tensor<32xi1> {
  ^bb0(%x: tensor<32xi1>):
    %y = kb.map [32] -> tensor<32xi1> {
    ^bb0(%i: index):
      %v = kb.read %x[%i] : tensor<32xi1>
      kb.yield %v : i1
    }
    kb.yield %y : tensor<32xi1>
  }
  return %out_y : tensor<32xi1>
}
