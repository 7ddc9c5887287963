// kb-expand-ops replaces each kb.op by the primitives of its definition. After
// it, only their locations know an operator's name. Where a definition offers
// several forms, this pass picks one.
//
// Before:  %y = kb.op "a matrix product"(%a, %b)
// After:   %y = kb.reduce add [m, n] over [k] { yield a[i, k] * b[k, j] }

#include "kb/Analysis/Locations.h"
#include "kb/Ops/Registry.h"
#include "kb/Transforms/Passes.h"
#include "kb/Transforms/Ranged.h"

#include "llvm/ADT/StringSwitch.h"

namespace kb {
#define GEN_PASS_DEF_EXPANDOPS
#include "kb/Transforms/Passes.h.inc"
} // namespace kb

using namespace mlir;
using namespace kb;

namespace {
struct FastForms : FormChooser {
  ScatterSum::Form formOf(const ScatterSum &sum) const override {
    // A search of this many steps takes about as long as one more launch.
    constexpr int64_t kShortSearch = 1 << 20, kFew = 4, kLongRow = 16;
    // Compact rows take two more launches, as long as zeroing and reading so
    // many.
    constexpr int64_t kManySums = 1 << 20;
    if (scatterSum)
      return *scatterSum;
    if (std::min(sum.slots, sum.points) <= kFew ||
        product({sum.elements, sum.points}) <= kShortSearch)
      return ScatterSum::Form::Search;
    return sum.widens && sum.slots > 2 * sum.points &&
                   sum.rowLength >= kLongRow && sum.elements > kManySums
               ? ScatterSum::Form::CompactRows
               : ScatterSum::Form::InPlace;
  }

  /// Every element pays for every part's guard, and past a dozen parts that
  /// outweighs the memory traffic. Then it is worth a launch for each few
  /// parts, if they are large enough to hide it.
  int64_t launchesOfConcat(int64_t parts, int64_t bytes) const override {
    constexpr int64_t kFreeParts = 12, kPartsInGroup = 8;
    constexpr int64_t kBytesInLaunchTime = 2 << 20;
    if (concatLaunches > 0)
      return std::min(concatLaunches, parts);
    int64_t groups = llvm::divideCeilSigned(parts, kPartsInGroup);
    bool pays = parts > kFreeParts &&
                bytes / kBytesInLaunchTime * (parts - kFreeParts) >=
                    kFreeParts * (groups - 1);
    return pays ? groups : 1;
  }

  /// A second pass over a row in registers moves no bytes.
  bool takesMeanFirst(int64_t rowLength) const override {
    return rowLength <= meanFirst;
  }

  std::optional<ScatterSum::Form> scatterSum;
  int64_t concatLaunches = 0, meanFirst = 0;
};
} // namespace

static LogicalResult expand(CallOp call, size_t number,
                            const FormChooser &forms) {
  OpBuilder builder(call);
  Expected<Values> results =
      expandCall(builder, operatorLocation(call, number), call, forms);
  if (!results)
    return call.emitError(llvm::toString(results.takeError()));
  call.replaceAllUsesWith(*results);
  call.erase();
  return success();
}

namespace {
struct ExpandOpsPass : kb::impl::ExpandOpsBase<ExpandOpsPass> {
  using ExpandOpsBase::ExpandOpsBase;

  void runOnOperation() override {
    FastForms forms;
    forms.concatLaunches = concatLaunches.getValue();
    forms.meanFirst = meanFirst.getValue();
    const std::string &sum = scatterSum.getValue();
    forms.scatterSum = llvm::StringSwitch<std::optional<ScatterSum::Form>>(sum)
                           .Case("in-place", ScatterSum::Form::InPlace)
                           .Case("search", ScatterSum::Form::Search)
                           .Case("compact-rows", ScatterSum::Form::CompactRows)
                           .Default(std::nullopt);
    if (!forms.scatterSum && sum != "auto") {
      emitError(getOperation().getLoc())
          << "scatter-sum is '" << sum
          << "', must be auto, in-place, search or compact-rows";
      return signalPassFailure();
    }
    Expected<std::vector<SizeRange>> sizes = sizeRangesOf(getOperation());
    if (!sizes) {
      emitError(getOperation().getLoc(), llvm::toString(sizes.takeError()));
      return signalPassFailure();
    }
    for (auto graph : getOperation().getOps<func::FuncOp>())
      if (!sizes->empty() && graph.getBody().hasOneBlock() &&
          llvm::all_of(graph.front().without_terminator(),
                       llvm::IsaPred<CallOp>) &&
          failed(expandRanged(graph, *sizes, forms)))
        return signalPassFailure();
    llvm::DenseMap<Block *, size_t> counts;
    getOperation().walk([&](CallOp call) {
      if (!sizes->empty())
        call.emitError("a graph whose sizes vary must hold only kb.op, or only "
                       "what kb-expand-ops made of them");
      if (!sizes->empty() ||
          failed(expand(call, counts[call->getBlock()]++, forms)))
        signalPassFailure();
    });
  }
};
} // namespace
