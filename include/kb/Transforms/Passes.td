// The passes of kb, in the order of the pipeline.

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

def CheckGraph : KB_Pass<"kb-check-graph"> {
  let summary = "Make an error of whatever the pipeline cannot lower";
}

def FoldNorms : KB_Pass<"kb-fold-norms"> {
  let summary = "Fold batch norms in inference into the constant weights before them";
}

def ExpandOps : KB_Pass<"kb-expand-ops"> {
  let summary = "Replace each kb.op by its operator's definition";
  let description = [{
    Where a definition has several forms, this pass picks one by the sizes.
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
}

def FindContractions : KB_Pass<"kb-find-contractions"> {
  let summary = "Turn sums of products that reuse both factors into kb.contract";
}

def SplitSorts : KB_Pass<"kb-split-sorts"> {
  let summary = "Turn each sort of long rows into a sort of runs, and merges";
}

def SimplifyIndex : KB_Pass<"kb-simplify-index"> {
  let summary = "Remove divisions, guards and axes that the ranges make needless";
}

def Fuse : KB_Pass<"kb-fuse"> {
  let summary = "Inline maps and group the primitives into kernels";
}

def PlaceResults : KB_Pass<"kb-place-results"> {
  let summary = "Give the graph's results their strides, and copy those that need it";
}

def AssignLayout : KB_Pass<"kb-assign-layout"> {
  let summary = "Give strides to the tensors between kernels";
}

def PackFactors : KB_Pass<"kb-pack-factors"> {
  let summary = "Copy the factors of a contraction that would not load as vectors";
}

def MergeSiblings : KB_Pass<"kb-merge-siblings"> {
  let summary = "Put small maps of the graph's inputs into one launch, and products of one input";
}

def ChooseConfig : KB_Pass<"kb-choose-config"> {
  let summary = "Give the cost model's config to each kernel that has none";
  let options = [
    Option<"pins", "pins", "std::string", "\"\"",
           "Knobs to fix, as in \"threads=128,items=2\"">
  ];
}

def Schedule : KB_Pass<"kb-schedule"> {
  let summary = "Turn each kernel into one block's program, as its config says";
}

def Unfuse : KB_Pass<"kb-unfuse"> {
  let summary = "Put the primitives of each kernel in its place";
}

def Reference : KB_Pass<"kb-reference"> {
  let summary = "Turn each primitive into plain loops in f64, in place of all the above";
  let options = [
    Option<"magnitudes", "magnitudes", "bool", "false",
           "Sum the absolute values of the terms">,
    Option<"perturbed", "perturbed", "bool", "false",
           "Add a random error in place of each rounding; a last input is the seed">
  ];
}

def ExpandCollectives : KB_Pass<"kbt-expand-collectives"> {
  let summary = "Write block-wide operations as shuffles, barriers and atomics";
}

def ToNvvm : KB_Pass<"kbt-to-nvvm"> {
  let summary = "Lower kernels to the llvm and nvvm dialects";
  let dependentDialects = [
    "::mlir::LLVM::LLVMDialect", "::mlir::NVVM::NVVMDialect",
    "::mlir::cf::ControlFlowDialect", "::mlir::scf::SCFDialect",
    "::mlir::ub::UBDialect"
  ];
}

def NvvmToSim : KB_Pass<"kb-nvvm-to-sim"> {
  let summary = "Replace hardware instructions by calls of the simulator's models";
  let dependentDialects = ["::mlir::LLVM::LLVMDialect"];
}

#endif // KB_TRANSFORMS_PASSES_TD
