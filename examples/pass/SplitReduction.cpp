// split-reduction cuts each long reduction into parts, and then combines those.
//
// Before:  %y = kb.reduce add [3] over [1000]
// After:   %parts = kb.reduce add [3, 16] over [64]
//          %y = kb.reduce add [3] over [16]

#include "kb/Emit/Primitives.h"

#include "mlir/Pass/Pass.h"
#include "mlir/Tools/Plugins/PassPlugin.h"

using namespace mlir;
using namespace kb;

static constexpr int64_t kPartLength = 64;

static void split(ReduceOp reduce) {
  OpBuilder builder(reduce);
  Location loc = reduce.getLoc();
  Value result = reduce.getResult(0);
  Type element = cast<ShapedType>(result.getType()).getElementType();
  Combiner combiner = combinersOf(reduce.getCombiners())[0];
  int64_t terms = product(reduce.getInner());
  int64_t numParts = llvm::divideCeilSigned(terms, kPartLength);

  Shape domain(reduce.getDomain());
  domain.push_back(numParts);
  auto parts =
      ReduceOp::create(builder, loc, RankedTensorType::get(domain, element),
                       reduce.getCombiners(), domain, kPartLength);
  fillBody(parts, [&](Emitter &out, Indices at) {
    Index offset = at.pop_back_val();
    Index position = at.pop_back_val() * kPartLength + offset;
    at.append(delinearize(position, reduce.getInner()));
    Value inside = out.less(position, terms);
    Evaluation body(out, *reduce.getBody(), Point{at, inside},
                    tensorReader(out));
    Value term = body.yielded()[0];
    Value identity = out.constant(identityOf(combiner, term.getType()));
    return Values{out.select(inside, term, identity)};
  });

  auto total =
      ReduceOp::create(builder, loc, result.getType(), reduce.getCombiners(),
                       reduce.getDomain(), numParts);
  fillBody(total, [&](Emitter &out, const Indices &at) {
    return Values{readAt(out, parts.getResult(0), at)};
  });
  reduce->replaceAllUsesWith(total);
  reduce.erase();
}

namespace {
struct SplitReduction : PassWrapper<SplitReduction, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(SplitReduction)

  StringRef getArgument() const override { return "split-reduction"; }
  void runOnOperation() override {
    getOperation().walk([](ReduceOp reduce) {
      if (reduce.getNumResults() == 1 &&
          !isa<KernelOp>(reduce->getParentOp()) &&
          product(reduce.getInner()) > kPartLength)
        split(reduce);
    });
  }
};
} // namespace

extern "C" PassPluginLibraryInfo mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "SplitReduction", "1.0",
          [] { PassRegistration<SplitReduction>(); }};
}
