// The kb dialect and its attributes.

#ifndef KB_DIALECT_KB_KBBASE_TD
#define KB_DIALECT_KB_KBBASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def KB_Dialect : Dialect {
  let name = "kb";
  let cppNamespace = "::kb";
  let summary = "What is computed: tensors as functions of their indices";
  let description = [{
    A primitive has a `domain`, and a body with one `index` argument for each of
    its axes. The body reads tensors with `kb.read` and computes with `arith`
    and `math`. Tensors of `ui8` to `ui64` give signless values.

    A result has as many elements as the domain, in the same row-major order,
    but may have another shape.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect"];
  let useDefaultAttributePrinterParser = 1;
}

def KB_LayoutAttr : AttrDef<KB_Dialect, "Layout"> {
  let mnemonic = "layout";
  let summary = "Where a tensor's elements lie, as the encoding of its type";
  let description = [{
    Index `j` lies `offset + sum(j[k] * strides[k])` elements from a base that is
    aligned to 16 bytes. A tensor with no encoding is row-major, with offset 0.

    Where sizes vary, `live "4, 64 * n"` reads the row-major positions as that
    shape at the upper bounds. Elements outside it at a run's sizes are undefined.
  }];
  let parameters = (ins "::mlir::DenseI64ArrayAttr":$strides, "int64_t":$offset,
                        OptionalParameter<"::mlir::StringAttr">:$live);
  let builders = [
    AttrBuilder<(ins "::mlir::DenseI64ArrayAttr":$strides, "int64_t":$offset), [{
      return $_get($_ctxt, strides, offset, ::mlir::StringAttr());
    }]>
  ];
  let assemblyFormat = "`<` $strides `,` `offset` $offset (`,` `live` $live^)? `>`";
}

def KB_Combiner : I32EnumAttr<"Combiner", "how two values become one", [
    I32EnumAttrCase<"Add", 0, "add">, I32EnumAttrCase<"Mul", 1, "mul">,
    I32EnumAttrCase<"Max", 2, "max">, I32EnumAttrCase<"Min", 3, "min">,
    I32EnumAttrCase<"UMax", 4, "umax">, I32EnumAttrCase<"UMin", 5, "umin">,
    I32EnumAttrCase<"Arg", 6, "arg">]> {
  let cppNamespace = "::kb";
}

def KB_Combiners : TypedArrayAttrBase<KB_Combiner, "a combiner for each value">;

#endif // KB_DIALECT_KB_KBBASE_TD
