// Asynchronous copies and tensor-core instructions of the kbt dialect. Each is
// one PTX instruction, and has one model in the simulator.

def KBT_CopyAsyncOp : KBT_Op<"copy_async"> {
  let summary = "Starts a copy of 4, 8 or 16 bytes to shared memory";
  let description = [{
    It lands by the `copy_wait` of its group. `prefetch` hints that the 256 bytes
    around the source are wanted too, and `reused` that the block will soon read
    the same bytes again. Where the guard fails nothing is read, and zeros land.

    ```mlir
    kbt.copy_async %global[%i + 8] to %shared[%i] bytes 16 : memref<512xf32>, memref<512xf32, 3>
    ```
  }];
  let arguments = (ins KBT_Global:$source, KBT_Index:$from, KBT_Offset:$fromOffset,
                       KBT_Shared:$dest, KBT_Index:$to, KBT_Offset:$toOffset,
                       I64Attr:$bytes, UnitAttr:$prefetch, UnitAttr:$reused,
                       Optional<I1>:$guard);
  let assemblyFormat = [{
    (`prefetch` $prefetch^)? (`reused` $reused^)?
    $source `[` $from (`+` $fromOffset^)? `]` `to`
    $dest `[` $to (`+` $toOffset^)? `]` `bytes` $bytes (`if` $guard^)? attr-dict
    `:` type($source) `,` type($dest)
  }];
  let hasVerifier = 1;
}

def KBT_MbarrierOp : KBT_Op<"mbarrier"> {
  let summary = "Acts on a barrier in shared memory";
  let description = [{
    `amount` is the arrivals of a phase for `init`, the bytes to come for `expect`
    (which also arrives), a block's rank in the cluster for `arrive_at`, and the
    phase's parity for the waits. `wait_cluster` also sees other blocks' stores.

    ```mlir
    kbt.mbarrier expect %barriers[%i], %bytes : memref<2xi64, 3>
    ```
  }];
  let arguments = (ins KBT_MbarrierKind:$kind, KBT_Shared:$barriers, KBT_Index:$slot,
                       KBT_Index:$amount);
  let assemblyFormat =
      "$kind $barriers `[` $slot `]` `,` $amount attr-dict `:` type($barriers)";
  let hasVerifier = 1;
}

def KBT_BulkLoadOp : KBT_Op<"bulk_load"> {
  let summary = "Starts a copy of whole 16-byte chunks, which an mbarrier counts";
  let description = [{
    It is PTX's `cp.async.bulk`.

    ```mlir
    kbt.bulk_load %global[%i] to %shared[%i] bytes %bytes signal %barriers[%i]
        : memref<512xf32>, memref<512xf32, 3>, memref<2xi64, 3>
    ```
  }];
  let arguments = (ins KBT_Global:$source, KBT_Index:$from, KBT_Shared:$dest, KBT_Index:$to,
                       KBT_Index:$bytes, KBT_Shared:$barriers, KBT_Index:$slot);
  let assemblyFormat = [{
    $source `[` $from `]` `to` $dest `[` $to `]` `bytes` $bytes `signal`
    $barriers `[` $slot `]` attr-dict `:` type($source) `,` type($dest) `,` type($barriers)
  }];
}

def KBT_BulkStoreOp : KBT_Op<"bulk_store"> {
  let summary = "Starts a copy of whole 16-byte chunks to global memory";
  let description = [{
    It is PTX's `cp.async.bulk`.

    ```mlir
    kbt.bulk_store %shared[%i] to %global[%i] bytes %bytes : memref<512xf32, 3>, memref<512xf32>
    ```
  }];
  let arguments = (ins KBT_Shared:$source, KBT_Index:$from, KBT_Global:$dest, KBT_Index:$to,
                       KBT_Index:$bytes);
  let assemblyFormat = [{
    $source `[` $from `]` `to` $dest `[` $to `]` `bytes` $bytes attr-dict
    `:` type($source) `,` type($dest)
  }];
}

def KBT_TensorMapOp : KBT_Op<"tensor_map", [Pure]> {
  let summary = "Describes an argument to TMA";
  let description = [{
    Axis 0 is the innermost; `strides` are those of the others, in elements.
    A box is 32, 64 or 128 bytes wide. It lands swizzled over that width, and with zeros
    past the edges. With `tf32`, elements of f32 land rounded to TF32.

    With `windows` it is in im2col mode: axis 0 has the channels, and the last the images.
    Along each other axis, windows start from the first corner on, a step apart, and before
    the size plus the second corner. A box is then some channels of successive windows.

    ```mlir
    %rows = kbt.tensor_map %global offset 0 sizes [32, 16] strides [32] box [32, 8] : memref<512xf32>
    ```
  }];
  let arguments = (ins KBT_Global:$buffer, I64Attr:$offset, DenseI64ArrayAttr:$sizes,
                       DenseI64ArrayAttr:$strides, DenseI64ArrayAttr:$box, UnitAttr:$tf32,
                       DefaultValuedAttr<DenseI64ArrayAttr, "{}">:$lower,
                       DefaultValuedAttr<DenseI64ArrayAttr, "{}">:$upper,
                       DefaultValuedAttr<DenseI64ArrayAttr, "{}">:$steps);
  let results = (outs KBT_TensorMapType:$result);
  let assemblyFormat = [{
    (`tf32` $tf32^)? $buffer `offset` $offset `sizes` $sizes `strides` $strides
    `box` $box (`windows` $steps^ `from` $lower `to` $upper)? attr-dict `:` type($buffer)
  }];
  let hasVerifier = 1;
}

def KBT_TensorLoadOp : KBT_Op<"tensor_load"> {
  let summary = "Starts a copy of one box, which an mbarrier counts";
  let description = [{
    It goes to each block of the cluster whose bit is set in `multicast`, if any.
    In im2col mode the coordinates are the first window's, and a tap's offsets follow them.

    ```mlir
    kbt.tensor_load %map[%i, %i] to %shared[%i] signal %barriers[%i]
        : memref<512xf32, 3>, memref<2xi64, 3>
    ```
  }];
  let arguments = (ins KBT_TensorMapType:$map, Variadic<KBT_Index>:$coordinates,
                       KBT_Shared:$dest, KBT_Index:$to, KBT_Shared:$barriers, KBT_Index:$slot,
                       KBT_Offset:$multicast);
  let assemblyFormat = [{
    $map `[` $coordinates `]` `to` $dest `[` $to `]` `signal` $barriers `[` $slot `]`
    (`multicast` $multicast^)? attr-dict `:` type($dest) `,` type($barriers)
  }];
  let hasVerifier = 1;
}

def KBT_TensorStoreOp : KBT_Op<"tensor_store"> {
  let summary = "Starts a copy of one box to global memory, less what is past the edges";
  let description = [{
    It is a TMA store.

    ```mlir
    kbt.tensor_store %shared[%i] to %map[%i, %i] : memref<512xf32, 3>
    ```
  }];
  let arguments = (ins KBT_Shared:$source, KBT_Index:$from, KBT_TensorMapType:$map,
                       Variadic<KBT_Index>:$coordinates);
  let assemblyFormat =
      "$source `[` $from `]` `to` $map `[` $coordinates `]` attr-dict `:` type($source)";
  let hasVerifier = 1;
}

def KBT_StoreAsyncOp : KBT_Op<"store_async"> {
  let summary = "Sends 16 bytes to a block of the cluster, whose mbarrier counts them";
  let description = [{
    It is PTX's `st.async`.

    ```mlir
    kbt.store_async %words, %shared[%i] signal %barriers[%i] rank %i
        : memref<512xf32, 3>, memref<2xi64, 3>, vector<4xi32>
    ```
  }];
  let arguments = (ins FixedVectorOfLengthAndType<[4], [I32]>:$value, KBT_Shared:$dest,
                       KBT_Index:$to, KBT_Shared:$barriers, KBT_Index:$slot, KBT_Index:$rank);
  let assemblyFormat = [{
    $value `,` $dest `[` $to `]` `signal` $barriers `[` $slot `]` `rank` $rank attr-dict
    `:` type($dest) `,` type($barriers) `,` type($value)
  }];
}

def KBT_LoadMatrixOp : KBT_Op<"load_matrix"> {
  let summary = "The warp loads 1, 2 or 4 matrices of 8 rows of 16 bytes";
  let description = [{
    Lanes `8i` to `8i + 7` give the rows of matrix `i`.

    ```mlir
    %fragments:2 = kbt.load_matrix %shared[%i + 8] : memref<512xf32, 3> -> i32, i32
    ```
  }];
  let arguments = (ins KBT_Shared:$buffer, KBT_Index:$index, KBT_Offset:$offset,
                       UnitAttr:$transposed);
  let results = (outs Variadic<I32>:$results);
  let assemblyFormat = [{
    (`transposed` $transposed^)? $buffer `[` $index (`+` $offset^)? `]` attr-dict
    `:` type($buffer) `->` type($results)
  }];
  let hasVerifier = 1;
}

def KBT_StoreMatrixOp : KBT_Op<"store_matrix"> {
  let summary = "The warp stores 4 matrices, as `kbt.load_matrix` loads them";
  let description = [{
    It is PTX's `stmatrix`.

    ```mlir
    kbt.store_matrix [%r, %r, %r, %r], %shared[%i] : memref<512xf32, 3>
    ```
  }];
  let arguments = (ins Variadic<I32>:$values, KBT_Shared:$buffer, KBT_Index:$index,
                       KBT_Offset:$offset);
  let assemblyFormat = [{
    `[` $values `]` `,` $buffer `[` $index (`+` $offset^)? `]` attr-dict `:` type($buffer)
  }];
  let hasVerifier = 1;
}

def KBT_Sums : Variadic<AnyTypeOf<[F32, F64, I32]>>;

def KBT_MmaOp : KBT_Op<"mma", [AttrSizedOperandSegments]> {
  let summary = "The warp adds a 16 x 8 product over 32 bytes of k to its sums";
  let description = [{
    It is PTX's `mma.sync`. An operand of f64 takes two registers, the low half first.

    ```mlir
    %sums:4 = kbt.mma half [%r, %r, %r, %r], [%r, %r], [%f, %f, %f, %f] : f32, f32, f32, f32
    ```
  }];
  let arguments = (ins KBT_MmaType:$kind, Variadic<I32>:$a, Variadic<I32>:$b,
                       KBT_Sums:$sums);
  let results = (outs KBT_Sums:$results);
  let assemblyFormat =
      "$kind `[` $a `]` `,` `[` $b `]` `,` `[` $sums `]` attr-dict `:` custom<SumTypes>(ref($sums), type($sums), type($results))";
  let hasVerifier = 1;
}

def KBT_DescriptorOp : KBT_Op<"descriptor", [Pure]> {
  let summary = "Describes a swizzled tile in shared memory to `kbt.wgmma`";
  let description = [{
    Rows have `width` bytes, by default 128. `panel` is the bytes from one 64 elements of m or n to the
    next, in a tile whose rows run along that axis.

    ```mlir
    %tile = kbt.descriptor %shared[%i] panel 1024 : memref<512xf32, 3>
    ```
  }];
  let arguments = (ins KBT_Shared:$buffer, KBT_Index:$index, KBT_Offset:$offset,
                       I64Attr:$panel,
                       DefaultValuedAttr<ConfinedAttr<I64Attr,
                           [IntMinValue<32>, IntMaxValue<128>, IntPowerOf2]>, "128">:$width);
  let results = (outs I64:$result);
  let assemblyFormat = [{
    $buffer `[` $index (`+` $offset^)? `]` `panel` $panel (`width` $width^)? attr-dict
    `:` type($buffer)
  }];
}

def KBT_WgmmaOp : KBT_Op<"wgmma", [AttrSizedOperandSegments]> {
  let summary = "Four warps start a 64 x n product over 32 bytes of k";
  let description = [{
    A thread has n / 2 accumulators. The product is added to those given, or to zero if
    none are. Until `kbt.wgmma_done`, only another `kbt.wgmma` may use the results.

    A is a descriptor, or four registers as `kbt.mma` takes them. A `transposed`
    operand's rows run along m or n, which only those of 16 bits allow.

    ```mlir
    %pending:4 = kbt.wgmma half %descriptor, %descriptor, [%f, %f, %f, %f] : f32, f32, f32, f32
    ```
  }];
  let arguments = (ins KBT_MmaType:$kind, Optional<I64>:$a, Variadic<I32>:$aRegisters,
                       UnitAttr:$transposedA, I64:$b, UnitAttr:$transposedB,
                       KBT_Sums:$sums);
  let results = (outs KBT_Sums:$results);
  let assemblyFormat = [{
    $kind ($a^)? (`registers` `[` $aRegisters^ `]`)? (`transposed` $transposedA^)? `,`
    $b (`transposed` $transposedB^)? `,` `[` $sums `]` attr-dict `:` custom<SumTypes>(ref($sums), type($sums), type($results))
  }];
  let hasVerifier = 1;
}

def KBT_WgmmaDoneOp : KBT_Op<"wgmma_done"> {
  let summary = "Waits for `kbt.wgmma`, and gives accumulators that are safe to use";
  let description = [{
    The last `pending` groups stay in flight, and must not hold these.

    ```mlir
    %sums:4 = kbt.wgmma_done [%f, %f, %f, %f] : f32, f32, f32, f32
    ```
  }];
  let arguments = (ins KBT_Sums:$sums, KBT_Offset:$pending);
  let results = (outs KBT_Sums:$results);
  let assemblyFormat =
      "`[` $sums `]` (`pending` $pending^)? attr-dict `:` custom<SumTypes>(ref($sums), type($sums), type($results))";
  let hasVerifier = 1;
}
