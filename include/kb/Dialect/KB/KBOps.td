// The operations of the kb dialect.

#ifndef KB_DIALECT_KB_KBOPS_TD
#define KB_DIALECT_KB_KBOPS_TD

include "kb/Dialect/KB/KBBase.td"
include "kb/Dialect/KB/KBInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class KB_Op<string mnemonic, list<Trait> traits = []>
    : Op<KB_Dialect, mnemonic, traits>;

def KB_CallOp : KB_Op<"op", [Pure]> {
  let summary = "An operator, before its definition is expanded";
  let description = [{
    The operator's parameters are taken in order. One that `params` names has
    that value, where `unit` says that it is absent; any other tensor parameter
    takes the next operand.

    ```mlir
    %y = kb.op "onnx.Gemm"(%a, %b) {alpha = 0.5} : (tensor<2x3xf32>, tensor<3x4xf32>) -> tensor<2x4xf32>
    ```
  }];
  let arguments = (ins StrAttr:$callee, Variadic<AnyRankedTensor>:$inputs,
                       OptionalAttr<DictionaryAttr>:$params);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let assemblyFormat = [{
    $callee `(` $inputs `)` ($params^)? attr-dict-with-keyword
    `:` functional-type($inputs, $results)
  }];
}

//===----------------------------------------------------------------------===//
// Primitives
//===----------------------------------------------------------------------===//

class KB_Primitive<string mnemonic, list<Trait> traits = []>
    : KB_Op<mnemonic, !listconcat([Pure, SingleBlock, KB_PrimitiveInterface], traits)> {
  let hasRegionVerifier = 1;
}

def KB_MapOp : KB_Primitive<"map"> {
  let summary = "Each element from its indices";
  let description = [{
    The body yields the element at its indices, and may read any tensor anywhere.

    ```mlir
    %t = kb.map [3, 2] -> tensor<3x2xf32> {
    ^bb0(%i: index, %j: index):
      %v = kb.read %x[%j, %i] : tensor<2x3xf32>
      kb.yield %v : f32
    }
    ```
  }];
  let arguments = (ins DenseI64ArrayAttr:$domain);
  let results = (outs AnyStaticShapeTensor:$result);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$domain `->` type($result) attr-dict-with-keyword $region";
}

def KB_ReduceOp : KB_Primitive<"reduce", [KB_Anchor]> {
  let summary = "Terms over outer and inner indices, combined over the inner";
  let description = [{
    The body takes the indices of `domain`, then those of `inner`, and yields a
    term for each result. With no terms a result is its combiner's identity.
    Integers wrap, and NaN wins in `max` and `min`. Floats may be combined in
    any grouping, so two configs may round differently.

    `arg` follows a maximum or minimum: it keeps the integer that came with the
    winning term, and the least one among ties.

    ```mlir
    %sums = kb.reduce add [2] over [3] -> tensor<2xf32> {
    ^bb0(%i: index, %k: index):
      %v = kb.read %x[%i, %k] : tensor<2x3xf32>
      kb.yield %v : f32
    }
    ```
  }];
  let arguments = (ins KB_Combiners:$combiners, DenseI64ArrayAttr:$domain,
                       DenseI64ArrayAttr:$inner);
  let results = (outs Variadic<AnyStaticShapeTensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    custom<Combiners>($combiners) $domain `over` $inner `->` type($results)
    attr-dict-with-keyword $region
  }];
}

def KB_ContractOp : KB_Primitive<"contract", [KB_Anchor]> {
  let summary = "A sum of products of two bodies";
  let description = [{
    Both bodies take the indices of `domain`, then those of `inner` (k). An axis
    of `domain` that only `lhs` uses belongs to m, one that only `rhs` uses to n,
    and any other to the batch. Factors of f16 and bf16 are multiplied and summed
    in f32. With `tf32`, f32 factors may be rounded to TF32.

    ```mlir
    %c = kb.contract [2, 4] over [3] -> tensor<2x4xf32> {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %a[%i, %k] : tensor<2x3xf32>
      kb.yield %v : f32
    } times {
    ^bb0(%i: index, %j: index, %k: index):
      %v = kb.read %b[%k, %j] : tensor<3x4xf32>
      kb.yield %v : f32
    }
    ```
  }];
  let arguments = (ins DenseI64ArrayAttr:$domain, DenseI64ArrayAttr:$inner,
                       UnitAttr:$tf32);
  let results = (outs AnyStaticShapeTensor:$result);
  let regions = (region SizedRegion<1>:$lhs, SizedRegion<1>:$rhs);
  let assemblyFormat = [{
    (`tf32` $tf32^)? $domain `over` $inner `->` type($result)
    attr-dict-with-keyword $lhs `times` $rhs
  }];
}

def KB_ScanOp : KB_Primitive<"scan", [KB_Anchor]> {
  let summary = "Running combination along one axis";
  let description = [{
    Position `i` along `axis` combines the terms 0 through `i`: with `add`,
    `[3, 1, 4]` gives `[3, 4, 8]`. Integers wrap. Floats may be combined in any
    grouping, so two configs may round differently.

    ```mlir
    %totals = kb.scan add [2, 3] axis 1 -> tensor<2x3xf32> {
    ^bb0(%i: index, %j: index):
      %v = kb.read %x[%i, %j] : tensor<2x3xf32>
      kb.yield %v : f32
    }
    ```
  }];
  let arguments = (ins KB_Combiner:$combiner, DenseI64ArrayAttr:$domain,
                       I64Attr:$axis);
  let results = (outs AnyStaticShapeTensor:$result);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $combiner $domain `axis` $axis `->` type($result) attr-dict-with-keyword $region
  }];
}

def KB_ScatterOp : KB_Primitive<"scatter"> {
  let summary = "Writes at computed indices";
  let description = [{
    The body yields a guard, a value, and an index for each axis of the result.
    Where the guard holds, the indices must be inside the result and the value
    is written there; if two writes meet, either may stay. Elements that are not
    written are those of `init`. With no `init` they are undefined, so a
    `kb.trim` usually follows.

    With a combiner, which needs `init`, each value is combined with what is
    there, in any order: a sum or product of floats may differ from run to run.

    ```mlir
    // Sets the diagonal to 1.
    %y = kb.scatter [2] into %x : tensor<2x3xf32> -> tensor<2x3xf32> {
    ^bb0(%i: index):
      %always = arith.constant true
      %one = arith.constant 1.0 : f32
      kb.yield %always, %one, %i, %i : i1, f32, index, index
    }
    ```
  }];
  let arguments = (ins DenseI64ArrayAttr:$domain,
                       Optional<AnyStaticShapeTensor>:$init,
                       OptionalAttr<KB_Combiner>:$combiner);
  let results = (outs AnyStaticShapeTensor:$result);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    ($combiner^)? $domain (`into` $init^ `:` type($init))? `->` type($result)
    attr-dict-with-keyword $region
  }];
  let skipDefaultBuilders = 1;
  let builders = [
    OpBuilder<(ins "::mlir::Type":$type, "::llvm::ArrayRef<int64_t>":$domain,
                   CArg<"::mlir::Value", "{}">:$init,
                   CArg<"::std::optional<Combiner>", "{}">:$combiner)>
  ];
}

def KB_SortOp : KB_Primitive<"sort"> {
  let summary = "The positions that put keys in order along one axis";
  let description = [{
    The body yields a key. Position `i` along `axis` gets the position of the
    `i`-th key in order: `[3, 1, 3, 2]` gives `[1, 3, 0, 2]`, or `[0, 2, 3, 1]` if
    `descending`. Equal keys keep their order, NaN is the largest, and the two
    zeros are equal. Integer keys other than i1 are signed unless `unsigned`.

    ```mlir
    %order = kb.sort descending [2, 3] axis 1 -> tensor<2x3xi64> {
    ^bb0(%i: index, %j: index):
      %key = kb.read %x[%i, %j] : tensor<2x3xf32>
      kb.yield %key : f32
    }
    ```
  }];
  let arguments = (ins DenseI64ArrayAttr:$domain, I64Attr:$axis,
                       UnitAttr:$descending, UnitAttr:$isUnsigned);
  let results = (outs StaticShapeTensorOf<[I32, I64]>:$result);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    (`descending` $descending^)? (`unsigned` $isUnsigned^)? $domain `axis` $axis
    `->` type($result) attr-dict-with-keyword $region
  }];
}

def KB_TrimOp : KB_Op<"trim", [Pure]> {
  let summary = "A view whose size along one axis depends on data";
  let description = [{
    Keeps the first `count` positions of `source` along `axis`, with the strides
    of `source`. Only the function's return may use it: the Program then has a
    buffer of the upper bound, and a count that is written on the device.

    ```mlir
    %kept = kb.trim %x axis 0 to %count : tensor<2x3xf32>, tensor<i64> -> tensor<?x3xf32>
    ```
  }];
  let arguments = (ins AnyStaticShapeTensor:$source, 0DTensorOf<[I64]>:$count,
                       I64Attr:$axis);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = [{
    $source `axis` $axis `to` $count attr-dict
    `:` type($source) `,` type($count) `->` type($result)
  }];
  let hasVerifier = 1;
}

def KB_KernelOp : KB_Op<"kernel", [Pure, SingleBlock, IsolatedFromAbove]> {
  let summary = "A fused group of primitives: one launch";
  let description = [{
    Only the yielded tensors reach memory. `config` sets every knob of the
    schedule that the primitives call for. With `kb.backward`, a pointwise kernel,
    a reduction or a contraction starts at the end of its tensors.

    ```mlir
    %y = kb.kernel(%x) : (tensor<2x3xf32>) -> tensor<3x2xf32> {
    ^bb0(%input: tensor<2x3xf32>):
      %t = kb.map [3, 2] -> tensor<3x2xf32> {
      ^bb0(%i: index, %j: index):
        %v = kb.read %input[%j, %i] : tensor<2x3xf32>
        kb.yield %v : f32
      }
      kb.yield %t : tensor<3x2xf32>
    }
    ```
  }];
  let arguments = (ins Variadic<AnyStaticShapeTensor>:$inputs,
                       OptionalAttr<StrAttr>:$config);
  let results = (outs Variadic<AnyStaticShapeTensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    `(` $inputs `)` (`config` $config^)? `:` functional-type($inputs, $results)
    attr-dict-with-keyword $region
  }];
  let hasRegionVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Inside a body
//===----------------------------------------------------------------------===//

def KB_YieldOp : KB_Op<"yield", [Pure, Terminator]> {
  let summary = "Ends a body";
  let description = [{
    A primitive's body yields scalars, and a kernel yields tensors.

    ```mlir
    %indices = kb.map [4] -> tensor<4xi64> {
    ^bb0(%i: index):
      %v = arith.index_cast %i : index to i64
      kb.yield %v : i64
    }
    ```
  }];
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

def KB_ReadOp : KB_Op<"read", [NoMemoryEffect, AttrSizedOperandSegments]> {
  let summary = "One element, under an optional guard";
  let description = [{
    Takes an index for each axis, or one alone: the row-major position. Where
    the guard holds they must be inside the tensor. Where it fails, nothing is
    read and the result is `other`.

    ```mlir
    // Pads a row with a zero.
    %padded = kb.map [4] -> tensor<4xf32> {
    ^bb0(%i: index):
      %size = arith.constant 3 : index
      %inside = arith.cmpi slt, %i, %size : index
      %zero = arith.constant 0.0 : f32
      %v = kb.read %row[%i] if %inside else %zero : tensor<3xf32>
      kb.yield %v : f32
    }
    ```
  }];
  let arguments = (ins AnyStaticShapeTensor:$source, Variadic<Index>:$indices,
                       Optional<I1>:$guard, Optional<AnyType>:$other);
  let results = (outs AnyType:$result);
  let assemblyFormat = [{
    $source `[` $indices `]` (`if` $guard^ `else` $other)? attr-dict `:`
    custom<ReadTypes>(ref($other), type($source), type($other), type($result))
  }];
  let hasVerifier = 1;
}

def KB_IndexOp : KB_Op<"index", [Pure]> {
  let summary = "An affine expression of indices";
  let description = [{
    `kb.index [%i * 4 + %j floordiv 3]` is exact: the lowering picks a width that
    holds it. Divisors are positive constants, and `mod` is never negative.

    ```mlir
    %reversed = kb.map [3] -> tensor<3xf32> {
    ^bb0(%i: index):
      %j = kb.index [2 - %i]
      %v = kb.read %row[%j] : tensor<3xf32>
      kb.yield %v : f32
    }
    ```
  }];
  let arguments = (ins AffineMapAttr:$map, Variadic<Index>:$inputs);
  let results = (outs Index:$result);
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
}

def KB_AsIndexOp : KB_Op<"as_index", [Pure]> {
  let summary = "A signed integer from data as an index";
  let description = [{
    Promises that the value is in `[0, bound)` wherever it is used for an access.
    An index from a user's data is checked and clamped first.

    ```mlir
    %gathered = kb.map [5] -> tensor<5xf32> {
    ^bb0(%i: index):
      %id = kb.read %ids[%i] : tensor<5xi64>
      %j = kb.as_index %id below 3 : i64
      %v = kb.read %row[%j] : tensor<3xf32>
      kb.yield %v : f32
    }
    ```
  }];
  let arguments = (ins AnySignlessInteger:$input,
                       ConfinedAttr<I64Attr, [IntPositive]>:$bound);
  let results = (outs Index:$result);
  let assemblyFormat = "$input `below` $bound attr-dict `:` type($input)";
}

def KB_SizeOp : KB_Op<"size", [Pure]> {
  let summary = "A size that varies from run to run, divided by its multiple";
  let description = [{
    `number` is its place in the module's `kb.sizes`. A kernel takes it as an
    argument. Where nobody gives it, as in a kernel alone, it is `high`.

    ```mlir
    %first = kb.map [64] -> tensor<64xi1> {
    ^bb0(%i: index):
      %n = kb.size 0 from 8 to 64
      %live = arith.cmpi slt, %i, %n : index
      kb.yield %live : i1
    }
    ```
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntNonNegative, IntMaxValue<63>]>:$number,
                       ConfinedAttr<I64Attr, [IntNonNegative]>:$low,
                       ConfinedAttr<I64Attr, [IntNonNegative]>:$high,
                       DefaultValuedAttr<ConfinedAttr<I64Attr, [IntPositive]>, "1">:$multiple);
  let results = (outs Index:$result);
  let assemblyFormat = "$number `from` $low `to` $high (`by` $multiple^)? attr-dict";
}

def KB_CheckOp : KB_Op<"check"> {
  let summary = "Refuses the input at run time";
  let description = [{
    Where `condition` fails, the run ends with `message` as its error. The
    thread goes on, so what follows must still be safe.

    ```mlir
    %checked = kb.map [5] -> tensor<5xi64> {
    ^bb0(%i: index):
      %id = kb.read %ids[%i] : tensor<5xi64>
      %size = arith.constant 3 : i64
      %inside = arith.cmpi ult, %id, %size : i64
      kb.check %inside, "an index is out of range"
      kb.yield %id : i64
    }
    ```
  }];
  let arguments = (ins I1:$condition, StrAttr:$message);
  let assemblyFormat = "$condition `,` $message attr-dict";
}

#endif // KB_DIALECT_KB_KBOPS_TD
