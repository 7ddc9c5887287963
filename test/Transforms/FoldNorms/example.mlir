// RUN: kb-opt %s --kb-fold-norms | FileCheck %s
// The pipeline of kb-opt gives the code that kb-run runs.
// RUN: kb-run %s --case folds --emit llvm --db none > %t.run
// RUN: kb-run %s --case folds --emit op | grep -c kb.folded_ | FileCheck %s --check-prefix=TWO
// RUN: kb-opt %s --kb-pipeline | sed -n '/func.func @folds/,/return/p' | grep -c kbt.launch > %t.launches
// RUN: grep -c kbt.launch %t.run | diff - %t.launches
// TWO: 2

!x = tensor<2x4x8xf32>
!w = tensor<4x4x1xf32>
!c = tensor<4xf32>

// CHECK-LABEL: func.func @folds(
// CHECK-SAME:    %[[X:arg0]]: {{.*}} %[[W:arg1]]: {{.*}} %[[MEAN:arg2]]: {{.*}} %[[VAR:arg3]]:
// CHECK-NEXT:    %[[WEIGHT:.+]] = kb.op "kb.folded_weight"(%[[W]], %[[VAR]], %[[VAR]]) {axis = 0 : i64, epsilon = 2.500000e-01 : f64}
// CHECK-NEXT:    %[[BIAS:.+]] = kb.op "kb.folded_bias"(%[[W]], %[[VAR]], %[[VAR]], %[[MEAN]], %[[MEAN]])
// CHECK-NEXT:    %[[Y:.+]] = kb.op "onnx.Conv"(%[[X]], %[[WEIGHT]], %[[BIAS]])
// CHECK-NEXT:    return %[[Y]]
func.func @folds(%x: !x, %w: !w {kb.constant}, %mean: !c {kb.constant}, %var: !c {kb.constant}) -> !x {
  %y = kb.op "onnx.Conv"(%x, %w) : (!x, !w) -> !x
  %z = kb.op "onnx.BatchNormalization"(%y, %var, %mean, %mean, %var) {epsilon = 0.25} : (!x, !c, !c, !c, !c) -> !x
  return %z : !x
}

// CHECK-LABEL: func.func @second_norm_stays(
// CHECK:         %[[Y:.+]] = kb.op "onnx.Conv"
// CHECK-NEXT:    kb.op "onnx.BatchNormalization"(%[[Y]],
func.func @second_norm_stays(%x: !x, %w: !w {kb.constant}, %c: !c {kb.constant}) -> !x {
  %0 = kb.op "onnx.Conv"(%x, %w) : (!x, !w) -> !x
  %1 = kb.op "onnx.BatchNormalization"(%0, %c, %c, %c, %c) : (!x, !c, !c, !c, !c) -> !x
  %2 = kb.op "onnx.BatchNormalization"(%1, %c, %c, %c, %c) : (!x, !c, !c, !c, !c) -> !x
  return %2 : !x
}

// CHECK-LABEL: func.func @weight_varies(
// CHECK-NEXT:    onnx.Conv
// CHECK-NEXT:    onnx.BatchNormalization
func.func @weight_varies(%x: !x, %w: !w, %c: !c {kb.constant}) -> !x {
  %y = kb.op "onnx.Conv"(%x, %w) : (!x, !w) -> !x
  %z = kb.op "onnx.BatchNormalization"(%y, %c, %c, %c, %c) : (!x, !c, !c, !c, !c) -> !x
  return %z : !x
}
