// Sums of products over an axis whose size varies.

#include "Products.h"

#include "kb/Emit/Primitives.h"
#include "kb/Emit/Sizes.h"

using namespace mlir;
using namespace kb;

ReduceOp products::withMaskInFactors(ReduceOp reduce) {
  auto [mask, term] =
      MaskedTerm::of(yieldedBy(*reduce.getBody())[0], Combiner::Add);
  Operation *multiply = term.getDefiningOp();
  if (!mask || reduce.getNumResults() != 1 ||
      !reduce.getOps<CheckOp>().empty() ||
      !llvm::isa_and_nonnull<arith::MulFOp, arith::MulIOp>(multiply))
    return {};
  ReduceOp plain = OpBuilder(reduce).cloneWithoutRegions(reduce);
  fillBody(plain, [&](Emitter &out, const Indices &point) {
    Evaluation terms(out, *reduce.getBody(), Point{point, {}},
                     tensorReader(out));
    Values factors;
    for (Value factor : multiply->getOperands())
      factors.push_back(
          zeroUnless(out, terms.values(mask)[0], terms.values(factor)[0]));
    Operation *copy = out.builder.clone(*multiply);
    copy->setOperands(factors);
    return Values{copy->getResult(0)};
  });
  return plain;
}
