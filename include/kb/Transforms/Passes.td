// The passes of kb, in the order of the pipeline. Each description links, from
// docs/ir.md, to a lit test that shows the rewrite.

#ifndef KB_TRANSFORMS_PASSES_TD
#define KB_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

class KB_Pass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = [
    "::kb::KBDialect", "::kb::kbt::KBTDialect", "::mlir::arith::ArithDialect",
    "::mlir::math::MathDialect", "::mlir::scf::SCFDialect",
    "::mlir::vector::VectorDialect"
  ];
}

def ImportLinalg : KB_Pass<"kb-import-linalg"> {
  let summary = "Turn linalg, tensor, arith and math on static tensors into primitives";
  let description = [{
    Scalar code is copied into the bodies that use it, and a constant tensor
    becomes an argument.
    [Example](../test/Transforms/ImportLinalg/example.mlir).
  }];
}

def CheckGraph : KB_Pass<"kb-check-graph"> {
  let summary = "Make an error of whatever the pipeline cannot lower";
  let description = [{
    That includes an unguarded read that must leave its tensor.
    [Example](../test/Transforms/CheckGraph/example.mlir).
  }];
}

def FoldNorms : KB_Pass<"kb-fold-norms"> {
  let summary = "Fold batch norms in inference into the constant weights before them";
  let description = [{
    The new weights depend only on constants, so they are computed once.
    [Example](../test/Transforms/FoldNorms/example.mlir).
  }];
}

def ExpandOps : KB_Pass<"kb-expand-ops"> {
  let summary = "Replace each kb.op by its operator's definition";
  let description = [{
    Where a definition has several forms, this pass picks one by the sizes.
    [Example](../test/Ops/example.mlir).
  }];
  let options = [
    Option<"scatterSum", "scatter-sum", "std::string", "\"auto\"",
           "The form of a scattered sum: auto, in-place, search or compact-rows">,
    Option<"concatLaunches", "concat-launches", "unsigned", "0",
           "The launches of a concatenation, or 0 to pick">,
    Option<"meanFirst", "mean-first", "int64_t", "::kb::kLongestRowInRegisters",
           "The longest row whose variance takes a pass for the mean first">
  ];
}

def FuseChains : KB_Pass<"kb-fuse-chains"> {
  let summary = "Make one kernel of products, row reductions and second products, as in attention";
  let description = [{
    The first products are never stored.
    [Example](../test/Transforms/FuseChains/example.mlir).
  }];
}

def FindContractions : KB_Pass<"kb-find-contractions"> {
  let summary = "Turn sums of products that reuse both factors into kb.contract";
  let description = [{
    A matrix times a vector stays a reduction. A pool or a softmax that a large
    contraction can take from its accumulators gets `kb.short`.
    [Example](../test/Transforms/FindContractions/example.mlir).
  }];
}

def SplitSorts : KB_Pass<"kb-split-sorts"> {
  let summary = "Turn each sort of long rows into a sort of runs, and merges";
  let description = [{
    Each run fits in shared memory.
    [Example](../test/Transforms/SplitSorts/example.mlir).
  }];
}

def SimplifyIndex : KB_Pass<"kb-simplify-index"> {
  let summary = "Remove divisions, guards and axes that the ranges make needless";
  let description = [{
    It also unrolls small windows.
    [Example](../test/Transforms/SimplifyIndex/example.mlir).
  }];
}

def Fuse : KB_Pass<"kb-fuse"> {
  let summary = "Inline maps and group the primitives into kernels";
  let description = [{
    Work on constants stays apart.
    [Example](../test/Transforms/Fuse/example.mlir).
  }];
}

def PlaceResults : KB_Pass<"kb-place-results"> {
  let summary = "Give the graph's results their strides, and copy those that need it";
  let description = [{
    It runs after `kb-fuse`.
    [Example](../test/Transforms/PlaceResults/example.mlir).
  }];
}

def AssignLayout : KB_Pass<"kb-assign-layout"> {
  let summary = "Give strides to the tensors between kernels";
  let description = [{
    Contractions get their inputs with channels last.
    [Example](../test/Transforms/AssignLayout/example.mlir).
  }];
}

def PackFactors : KB_Pass<"kb-pack-factors"> {
  let summary = "Copy the factors of a contraction that would not load as vectors";
  let description = [{
    It pads k to a whole vector.
    [Example](../test/Transforms/PackFactors/example.mlir).
  }];
}

def MergeSiblings : KB_Pass<"kb-merge-siblings"> {
  let summary = "Put small maps of the graph's inputs into one launch, and products of one input";
  let description = [{
    Each takes a range of the blocks.
    [Example](../test/Transforms/MergeSiblings/example.mlir).
  }];
}

def ChooseConfig : KB_Pass<"kb-choose-config"> {
  let summary = "Give the cost model's config to each kernel that has none";
  let description = [{
    It only writes the attribute `config`.
    [Example](../test/Transforms/ChooseConfig/example.mlir).
  }];
  let options = [
    Option<"pins", "pins", "std::string", "\"\"",
           "Knobs to fix, as in \"threads=128,items=2\"">
  ];
}

def Schedule : KB_Pass<"kb-schedule"> {
  let summary = "Turn each kernel into one block's program, as its config says";
  let description = [{
    It decides nothing, so default and tuned configs take the same path.
    [Example](../test/Transforms/Schedule/example.mlir).
  }];
}

def Unfuse : KB_Pass<"kb-unfuse"> {
  let summary = "Put the primitives of each kernel in its place";
  let description = [{
    It prepares kernels for `kb-reference`.
    [Example](../test/Transforms/Unfuse/example.mlir).
  }];
}

def Reference : KB_Pass<"kb-reference"> {
  let summary = "Turn each primitive into plain loops in f64, in place of all the above";
  let description = [{
    It needs `kb-expand-ops` first.
    [Example](../test/Transforms/Reference/example.mlir).
  }];
  let options = [
    Option<"magnitudes", "magnitudes", "bool", "false",
           "Sum the absolute values of the terms">,
    Option<"perturbed", "perturbed", "bool", "false",
           "Add a random error in place of each rounding; a last input is the seed">
  ];
}

def ExpandCollectives : KB_Pass<"kbt-expand-collectives"> {
  let summary = "Write block-wide operations as shuffles, barriers and atomics";
  let description = [{
    Each gets the shared and scratch memory that it needs.
    [Example](../test/Transforms/ExpandCollectives/example.mlir).
  }];
}

def ToNvvm : KB_Pass<"kbt-to-nvvm"> {
  let summary = "Lower kernels to the llvm and nvvm dialects";
  let description = [{
    It lays out shared memory, and picks indices of 32 or 64 bits.
    [Example](../test/Conversion/ToNvvm/example.mlir).
  }];
  let dependentDialects = [
    "::mlir::LLVM::LLVMDialect", "::mlir::NVVM::NVVMDialect",
    "::mlir::cf::ControlFlowDialect", "::mlir::scf::SCFDialect",
    "::mlir::ub::UBDialect"
  ];
}

def NvvmToSim : KB_Pass<"kb-nvvm-to-sim"> {
  let summary = "Replace hardware instructions by calls of the simulator's models";
  let description = [{
    It follows `kbt-to-nvvm`.
    [Example](../test/Conversion/NvvmToSim/example.mlir).
  }];
  let dependentDialects = ["::mlir::LLVM::LLVMDialect"];
}

#endif // KB_TRANSFORMS_PASSES_TD
