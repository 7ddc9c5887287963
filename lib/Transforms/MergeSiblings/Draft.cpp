#include "Draft.h"
#include "Siblings.h"

#include "kb/Analysis/Overwrites.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace kb;
using namespace kb::siblings;

bool Draft::canStart(KernelOp first, KernelOp second) {
  if (first.getConfig() || second.getConfig() || second.getNumResults() != 1 ||
      !llvm::all_of(first->getUsers(),
                    [&](Operation *user) { return user == second; }))
    return false;
  std::optional<KernelParts> parts = KernelParts::match(first);
  return parts && !parts->anchors.empty() && !parts->producer &&
         !parts->statistics && first.getOps<ScatterOp>().empty() &&
         !isAnchor(innerOf(second.getResult(0)).getDefiningOp()) &&
         clobberedBy(first).empty() &&
         variesByRun(first) == variesByRun(second) && canSink(first, second);
}

Draft::Draft(KernelOp first, KernelOp second) : first(first), second(second) {
  OpBuilder builder(second);
  IRMapping copies;
  for (KernelOp kernel : {first, second}) {
    for (auto [inner, outer] :
         llvm::zip_equal(kernel.getBody()->getArguments(), kernel.getInputs()))
      copies.map(inner, copies.lookupOrDefault(outer));
    for (Operation &op : kernel.getBody()->without_terminator())
      if (isAnchor(add(builder.clone(op, copies))))
        anchors.push_back(made.back());
    for (Value outer : kernel.getResults())
      copies.map(outer, copies.lookup(innerOf(outer)));
  }
  result =
      add(rebuild(copies.lookup(second.getResult(0)).getDefiningOp(),
                  [&](MapOp map) { return llvm::is_contained(made, map); }));
}

Draft::~Draft() { eraseAllBut({}); }

void Draft::eraseAllBut(ArrayRef<Operation *> kept) {
  llvm::erase_if(made,
                 [&](Operation *op) { return llvm::is_contained(kept, op); });
  for (Operation *op : made)
    op->dropAllReferences();
  for (Operation *op : std::exchange(made, {}))
    op->erase();
}

KernelOp Draft::commit(ArrayRef<Operation *> ops) {
  for (Operation *op : ops)
    for (Value input : inputsOf(op))
      if (Operation *source = input.getDefiningOp();
          isPrimitive(source) && !llvm::is_contained(ops, source))
        return {};
  eraseAllBut(ops);
  // A result that nothing reads would not be yielded.
  second->replaceAllUsesWith(ops.back());
  KernelOp both = outlineKernel(ops);
  if (std::optional<KernelParts> parts = KernelParts::match(both);
      !parts || parts->anchors.empty()) {
    both->replaceAllUsesWith(second);
    both.erase();
    return {};
  }
  second.erase();
  first.erase();
  return both;
}
