// The kbt dialect: one thread block's program.

#ifndef KB_DIALECT_KBT_KBTOPS_TD
#define KB_DIALECT_KBT_KBTOPS_TD

include "kb/Dialect/KB/KBBase.td"
include "kb/Dialect/KBT/KBTEnums.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def KBT_Dialect : Dialect {
  let name = "kbt";
  let cppNamespace = "::kb::kbt";
  let summary = "How one thread block does it";
  let description = [{
    A kernel is a `func.func` with a `kbt.grid` attribute. Its arguments are flat
    buffers, and its body is the code of one thread, in `scf`, `arith`, `math`,
    `vector` and `kb.index`. Memory space 3 is shared memory. Addresses count
    elements: `%buffer[%i + 4]`.
  }];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
}

def KBT_GridAttr : AttrDef<KBT_Dialect, "Grid"> {
  let mnemonic = "grid";
  let summary = "The launch shape of a kernel";
  let description = [{
    `cluster` blocks form a cluster. `resident` asks the assembler to leave
    registers for that many blocks on a multiprocessor. With `ordered`, blocks
    wait for those before them.
  }];
  let parameters = (ins "int64_t":$blocks, "int64_t":$threads,
                        DefaultValuedParameter<"int64_t", "1">:$cluster,
                        DefaultValuedParameter<"int64_t", "1">:$resident,
                        DefaultValuedParameter<"bool", "false">:$ordered);
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}

def KBT_TensorMapType : TypeDef<KBT_Dialect, "TensorMap"> {
  let mnemonic = "tensor_map";
  let summary = "A buffer as TMA sees it";
}

class KBT_Buffer<int space, string what> : Type<
    And<[MemRefRankOf<[AnySignlessInteger, AnyFloat], [1]>.predicate,
         CPred<"::kb::kbt::isShared($_self) == " # !if(!eq(space, 3), "true", "false")>]>,
    "flat buffer in " # what # " memory", "::mlir::MemRefType">;
def KBT_Global : KBT_Buffer<0, "global">;
def KBT_Shared : KBT_Buffer<3, "shared">;
def KBT_AnyBuffer : AnyTypeOf<[KBT_Global, KBT_Shared], "flat buffer",
                              "::mlir::MemRefType">;
// Its accessors are untyped, as kbt-to-nvvm turns indices into integers in place.
def KBT_Index : Type<Index.predicate, "index">,
                BuildableType<"$_builder.getIndexType()">;
def KBT_Offset : DefaultValuedAttr<I64Attr, "0">;
def KBT_Positive : ConfinedAttr<I64Attr, [IntPositive]>;

class KBT_Op<string mnemonic, list<Trait> traits = []>
    : Op<KBT_Dialect, mnemonic, traits>;

//===----------------------------------------------------------------------===//
// Launches and resources
//===----------------------------------------------------------------------===//

def KBT_LaunchOp : KBT_Op<"launch", [DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Runs a kernel, whose arguments are the inputs, then the results";
  let description = [{
    Launches run in order.

    ```mlir
    %y = kbt.launch @copy(%x) : (tensor<2x3xf32>) -> tensor<2x3xf32>
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$kernel,
                       Variadic<AnyStaticShapeTensor>:$inputs);
  let results = (outs Variadic<AnyStaticShapeTensor>:$results);
  let assemblyFormat =
      "$kernel `(` $inputs `)` attr-dict `:` functional-type($inputs, $results)";
}

class KBT_IdOp<string mnemonic> : KBT_Op<mnemonic, [Pure]> {
  let results = (outs Index:$result);
  let assemblyFormat = "attr-dict";
  let hasVerifier = 1;
}
def KBT_ThreadIdOp : KBT_IdOp<"thread_id"> {
  let summary = "The thread's place in its block";
  let description = [{
    It is CUDA's `threadIdx.x`.

    ```mlir
    %thread = kbt.thread_id
    ```
  }];
}
def KBT_BlockIdOp : KBT_IdOp<"block_id"> {
  let summary = "The block's place in the grid";
  let description = [{
    It is CUDA's `blockIdx.x`.

    ```mlir
    %block = kbt.block_id
    ```
  }];
}

def KBT_SharedOp : KBT_Op<"shared"> {
  let summary = "A tile of shared memory, with undefined contents";
  let description = [{
    With `at` it starts at that byte, and may overlap others. Tiles without it
    get room of their own.

    ```mlir
    %staged = kbt.shared at 1024 : memref<256xf16, 3>
    ```
  }];
  let arguments = (ins OptionalAttr<I64Attr>:$at);
  let results = (outs KBT_Shared:$result);
  let assemblyFormat = "(`at` $at^)? attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def KBT_ScratchOp : KBT_Op<"scratch"> {
  let summary = "Global memory that is zeroed once and kept between launches";
  let description = [{
    Blocks exchange partial results through it.

    ```mlir
    %partials = kbt.scratch : memref<4xf32>
    ```
  }];
  let results = (outs KBT_Global:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// One thread
//===----------------------------------------------------------------------===//

def KBT_LoadOp : KBT_Op<"load", [DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "Loads an element or a vector of up to 16 bytes";
  let description = [{
    The address is aligned to the size loaded, whose elements may have another
    type than the buffer's. Where the guard fails the result is zero. A
    `coherent` load sees what other blocks stored.

    ```mlir
    %four = kbt.load %global[%i + 4] if %guard : memref<512xf32>, vector<4xf32>
    ```
  }];
  let arguments = (ins KBT_AnyBuffer:$buffer, KBT_Index:$index, KBT_Offset:$offset,
                       Optional<I1>:$guard, UnitAttr:$coherent);
  let results = (outs AnyType:$result);
  let assemblyFormat = [{
    (`coherent` $coherent^)? $buffer `[` $index (`+` $offset^)? `]` (`if` $guard^)?
    attr-dict `:` type($buffer) `,` type($result)
  }];
  let hasVerifier = 1;
}

def KBT_StoreOp : KBT_Op<"store"> {
  let summary = "Stores as `kbt.load` loads";
  let description = [{
    Where the guard fails, nothing is stored.

    ```mlir
    kbt.store %f, %global[%i + 4] if %guard : memref<512xf32>, f32
    ```
  }];
  let arguments = (ins AnyType:$value, KBT_AnyBuffer:$buffer, KBT_Index:$index,
                       KBT_Offset:$offset, Optional<I1>:$guard, UnitAttr:$coherent);
  let assemblyFormat = [{
    (`coherent` $coherent^)? $value `,` $buffer `[` $index (`+` $offset^)? `]`
    (`if` $guard^)? attr-dict `:` type($buffer) `,` type($value)
  }];
  let hasVerifier = 1;
}

def KBT_AtomicOp : KBT_Op<"atomic", [AllTypesMatch<["value", "result"]>]> {
  let summary = "Combines a value into memory, and gives what was there";
  let description = [{
    What no instruction does is a compare-and-swap loop.

    ```mlir
    %old = kbt.atomic add %f, %global[%i] : memref<512xf32>, f32
    ```
  }];
  let arguments = (ins KB_Combiner:$combiner,
                       AnyTypeOf<[I8, I16, I32, I64, AnyFloat]>:$value,
                       KBT_Global:$buffer, KBT_Index:$index);
  let results = (outs AnyType:$result);
  let assemblyFormat = [{
    $combiner $value `,` $buffer `[` $index `]` attr-dict
    `:` type($buffer) `,` type($value)
  }];
  let hasVerifier = 1;
}

def KBT_AccumulateOp : KBT_Op<"accumulate"> {
  let summary = "Adds a vector to memory, each element atomically";
  let description = [{
    The address is aligned to the vector's size. From sm_90 on it is one instruction.

    ```mlir
    kbt.accumulate %floats, %global[%i] : memref<512xf32>, vector<4xf32>
    ```
  }];
  let arguments = (ins FixedVectorOfLengthAndType<[2, 4], [F32]>:$value, KBT_Global:$buffer,
                       KBT_Index:$index);
  let assemblyFormat =
      "$value `,` $buffer `[` $index `]` attr-dict `:` type($buffer) `,` type($value)";
}

def KBT_ApproximateOp : KBT_Op<"approximate", [Pure]> {
  let summary = "A function by one instruction of the special function unit";
  let description = [{
    `exp2` and `reciprocal` are within 2 units in the last place, and flush
    subnormals to zero. `tanh` has a relative error of up to 2^-11.

    ```mlir
    %power = kbt.approximate exp2 %f
    ```
  }];
  let arguments = (ins KBT_Approximation:$kind, F32:$value);
  let results = (outs F32:$result);
  let assemblyFormat = "$kind $value attr-dict";
}

//===----------------------------------------------------------------------===//
// Warps and synchronisation
//===----------------------------------------------------------------------===//

def KBT_BarrierOp : KBT_Op<"barrier"> {
  let summary = "Waits for the block's threads, and orders their accesses";
  let description = [{
    With `of`, only the first that many threads take part.

    ```mlir
    kbt.barrier of 128
    ```
  }];
  let arguments = (ins OptionalAttr<KBT_Positive>:$threads);
  let assemblyFormat = "(`of` $threads^)? attr-dict";
}

def KBT_NamedBarrierOp : KBT_Op<"named_barrier"> {
  let summary = "Waits until so many threads have come to the barrier `id`";
  let description = [{
    With `arrive` the warp is counted and goes on. `kbt.barrier` uses ids 0 and 1.

    ```mlir
    kbt.named_barrier arrive %i of 256
    ```
  }];
  let arguments = (ins KBT_Index:$id, KBT_Positive:$threads, UnitAttr:$arrives);
  let assemblyFormat = "(`arrive` $arrives^)? $id `of` $threads attr-dict";
}

def KBT_SetRegistersOp : KBT_Op<"set_registers"> {
  let summary = "Gives up or takes registers, for each thread of four warps";
  let description = [{
    It is PTX's `setmaxnreg`.

    ```mlir
    kbt.set_registers more 232
    ```
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntMinValue<24>, IntMaxValue<256>]>:$count,
                       UnitAttr:$more);
  let assemblyFormat = "(`more` $more^)? $count attr-dict";
}

def KBT_SyncOp : KBT_Op<"sync"> {
  let summary = "One fence, commit or wait instruction";
  let description = [{
    A wait lets the last `pending` groups stay in flight.

    ```mlir
    kbt.sync copy_wait pending 2
    ```
  }];
  let arguments = (ins KBT_SyncKind:$kind, KBT_Offset:$pending);
  let assemblyFormat = "$kind (`pending` $pending^)? attr-dict";
}

def KBT_ShuffleOp : KBT_Op<"shuffle", [AllTypesMatch<["value", "result"]>]> {
  let summary = "The value of another lane of the warp";
  let description = [{
    Lane `l` reads lane `l xor amount`, `l - amount` (or itself, below 0) or `amount`.

    ```mlir
    %other = kbt.shuffle butterfly %r, 16
    ```
  }];
  let arguments = (ins KBT_ShuffleKind:$kind, I32:$value,
                       ConfinedAttr<I64Attr, [IntNonNegative, IntMaxValue<31>]>:$amount);
  let results = (outs I32:$result);
  let assemblyFormat = "$kind $value `,` $amount attr-dict";
}

def KBT_BallotOp : KBT_Op<"ballot"> {
  let summary = "A bit for each lane of the warp, set where its condition holds";
  let description = [{
    It is PTX's `vote.sync.ballot`.

    ```mlir
    %bits = kbt.ballot %guard
    ```
  }];
  let arguments = (ins I1:$condition);
  let results = (outs I32:$result);
  let assemblyFormat = "$condition attr-dict";
}

def KBT_ElectOp : KBT_Op<"elect"> {
  let summary = "True in one lane of the warp, always the same one";
  let description = [{
    It is PTX's `elect.sync`.

    ```mlir
    %leads = kbt.elect
    ```
  }];
  let results = (outs I1:$result);
  let assemblyFormat = "attr-dict";
}

def KBT_WarpSumOp : KBT_Op<"warp_sum"> {
  let summary = "The sum over the warp's lanes";
  let description = [{
    It is PTX's `redux.sync.add`.

    ```mlir
    %sum = kbt.warp_sum %r
    ```
  }];
  let arguments = (ins I32:$value);
  let results = (outs I32:$result);
  let assemblyFormat = "$value attr-dict";
}

def KBT_WarpMaxOp : KBT_Op<"warp_max"> {
  let summary = "The signed maximum over the warp's lanes";
  let description = [{
    It is PTX's `redux.sync.max`.

    ```mlir
    %largest = kbt.warp_max %r
    ```
  }];
  let arguments = (ins I32:$value);
  let results = (outs I32:$result);
  let assemblyFormat = "$value attr-dict";
}

//===----------------------------------------------------------------------===//
// The whole block: every thread must reach these, at most once a launch
//===----------------------------------------------------------------------===//

def KBT_Scalar : AnyTypeOf<[AnySignlessInteger, AnyFloat]>;

def KBT_BlockReduceOp : KBT_Op<"block_reduce"> {
  let summary = "Combines values over groups of threads, in a fixed order";
  let description = [{
    A group is `lanes` threads that lie `stride` apart, and each of them gets the
    result. `stride` is 1, or else `lanes * stride` is the whole block. Both are
    powers of two, unless the group is the whole block.

    ```mlir
    %best:2 = kbt.block_reduce max, arg(%f, %r) lanes 32 stride 1 : (f32, i32) -> (f32, i32)
    ```
  }];
  let arguments = (ins KB_Combiners:$combiners, Variadic<KBT_Scalar>:$values,
                       KBT_Positive:$lanes, KBT_Positive:$stride);
  let results = (outs Variadic<KBT_Scalar>:$results);
  let assemblyFormat = [{
    custom<Combiners>($combiners) `(` $values `)` `lanes` $lanes `stride` $stride
    attr-dict `:` functional-type($values, $results)
  }];
  let hasVerifier = 1;
}

def KBT_ClusterReduceOp : KBT_Op<"cluster_reduce"> {
  let summary = "Combines values over the blocks of a cluster, in a fixed order";
  let description = [{
    The threads are in the groups of `kbt.block_reduce`, and all of a group must
    give the same values. Each gets the result for that group of every block.
    A kernel's reductions of this kind must be in one region, which runs once.

    ```mlir
    %sum = kbt.cluster_reduce add(%f) lanes 32 stride 1 : (f32) -> f32
    ```
  }];
  let arguments = (ins KB_Combiners:$combiners, Variadic<KBT_Scalar>:$values,
                       KBT_Positive:$lanes, KBT_Positive:$stride);
  let results = (outs Variadic<KBT_Scalar>:$results);
  let assemblyFormat = [{
    custom<Combiners>($combiners) `(` $values `)` `lanes` $lanes `stride` $stride
    attr-dict `:` functional-type($values, $results)
  }];
  let hasVerifier = 1;
}

def KBT_BlockScanOp : KBT_Op<"block_scan", [AllTypesMatch<["value", "before", "total"]>]> {
  let summary = "Combines the values of the threads before this one, and of all";
  let description = [{
    `at_most` promises that the value is a count up to that.

    ```mlir
    %before, %total = kbt.block_scan add %r at_most 4 : i32
    ```
  }];
  let arguments = (ins KB_Combiner:$combiner, KBT_Scalar:$value,
                       OptionalAttr<KBT_Positive>:$atMost);
  let results = (outs KBT_Scalar:$before, KBT_Scalar:$total);
  let assemblyFormat = 
      "$combiner $value (`at_most` $atMost^)? attr-dict `:` type($value)";
  let hasVerifier = 1;
}

def KBT_ArriveOp : KBT_Op<"arrive"> {
  let summary = "Counts the blocks that have arrived, over all launches";
  let description = [{
    Adds 1 to counter `slot` of `slots`, and gives every thread the count before.
    With `releases`, what the block stored is visible to blocks that arrive later.

    ```mlir
    %earlier = kbt.arrive releases %i of 2
    ```
  }];
  let arguments = (ins KBT_Index:$slot, KBT_Positive:$slots, UnitAttr:$releases);
  let results = (outs I64:$result);
  let assemblyFormat = "(`releases` $releases^)? $slot `of` $slots attr-dict";
}

def KBT_LookBackOp : KBT_Op<"look_back", [AllTypesMatch<["total", "result"]>]> {
  let summary = "Combines the totals of the tiles before this one, in a fixed order";
  let description = [{
    The grid is chains of `tiles` tiles, and this block has the tile `place` in
    it. The block publishes `total`, then waits for the tiles before it.

    ```mlir
    %prefix = kbt.look_back add %f at %i tiles 4 : f32
    ```
  }];
  let arguments = (ins KB_Combiner:$combiner, KBT_Scalar:$total, KBT_Index:$place,
                       KBT_Positive:$tiles);
  let results = (outs KBT_Scalar:$result);
  let assemblyFormat = [{
    $combiner $total `at` $place `tiles` $tiles attr-dict `:` type($total)
  }];
  let hasVerifier = 1;
}

include "kb/Dialect/KBT/KBTTensorCoreOps.td"

#endif // KB_DIALECT_KBT_KBTOPS_TD
