// RUN: kb-run %s --db none --emit kernel --case gradients | FileCheck %s
// RUN: kb-run %s --device sim --db none --check-only --case small --config copy_a=tensor,copy_b=tensor

module attributes {kb.knobs = {pack.0 = true}} {

// Both products read one copy.
// CHECK:     kb.map [4096, 50304]
// CHECK-NOT: kb.map [4096, 50304]
// CHECK-COUNT-2: copy_a=tensor,copy_b=tensor
func.func @gradients(%g: tensor<4096x50257xbf16>, %w: tensor<50257x768xbf16>, %x: tensor<4096x768xbf16>)
    -> (tensor<4096x768xbf16>, tensor<50257x768xbf16>) {
  %dx = kb.op "aten.mm"(%g, %w) : (tensor<4096x50257xbf16>, tensor<50257x768xbf16>) -> tensor<4096x768xbf16>
  %t = kb.op "aten.t"(%g) : (tensor<4096x50257xbf16>) -> tensor<50257x4096xbf16>
  %dw = kb.op "aten.mm"(%t, %x) : (tensor<50257x4096xbf16>, tensor<4096x768xbf16>) -> tensor<50257x768xbf16>
  return %dx, %dw : tensor<4096x768xbf16>, tensor<50257x768xbf16>
}

// One factor's rows run along k, and the other's along m.
func.func @small(%a: tensor<259x261xf16, #kb.layout<[1, 259], offset 0>>,
                 %b: tensor<261x257xf16, #kb.layout<[1, 261], offset 3>>) -> tensor<259x257xf16> {
  %y = kb.op "aten.mm"(%a, %b)
      : (tensor<259x261xf16, #kb.layout<[1, 259], offset 0>>, tensor<261x257xf16, #kb.layout<[1, 261], offset 3>>)
      -> tensor<259x257xf16>
  return %y : tensor<259x257xf16>
}

}
