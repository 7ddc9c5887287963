// What the primitives of the kb dialect have in common.

#ifndef KB_DIALECT_KB_KBINTERFACES_TD
#define KB_DIALECT_KB_KBINTERFACES_TD

include "mlir/IR/OpBase.td"

def KB_PrimitiveInterface : OpInterface<"PrimitiveOpInterface"> {
  let cppNamespace = "::kb";
  let description = [{
    An operation that computes tensors from bodies. Each region is a body, with
    an `index` argument for each axis of the domain and then for each inner axis.
  }];
  let methods = [
    InterfaceMethod<"The sizes of the outer axes.",
                    "::llvm::ArrayRef<int64_t>", "getDomain">,
    InterfaceMethod<"The sizes of the axes that are combined away, if any.",
                    "::llvm::ArrayRef<int64_t>", "getInner", (ins), "",
                    [{ return {}; }]>
  ];
}

// A primitive that combines terms, so that its kernel's schedule is built around it.
def KB_Anchor : NativeOpTrait<"Anchor"> {
  let cppNamespace = "::kb";
}

#endif // KB_DIALECT_KB_KBINTERFACES_TD
