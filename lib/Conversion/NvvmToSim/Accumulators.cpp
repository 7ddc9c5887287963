#include "Accumulators.h"
#include "../Instructions.h"

#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace kb;
using Sim = SimInstruction;

static std::optional<Sim> modelOf(Operation *op) {
  auto assembly = dyn_cast<LLVM::InlineAsmOp>(op);
  const Instruction *row = assembly ? Instruction::of(assembly) : nullptr;
  return row ? std::optional(row->model) : std::nullopt;
}

/// The value that `use` only hands its own on to, or null.
static Value successorOf(OpOperand &use) {
  if (auto field = dyn_cast<LLVM::ExtractValueOp>(use.getOwner()))
    return field;
  auto branch = dyn_cast<BranchOpInterface>(use.getOwner());
  return branch ? branch.getSuccessorBlockArgument(use.getOperandNumber())
                      .value_or(BlockArgument())
                : Value();
}

static llvm::SetVector<Operation *> usersOf(Operation *wgmma) {
  llvm::SetVector<Value> reached(wgmma->result_begin(), wgmma->result_end());
  llvm::SetVector<Operation *> users;
  for (size_t next = 0; next < reached.size(); ++next) {
    for (OpOperand &use : reached[next].getUses()) {
      if (Value successor = successorOf(use))
        reached.insert(successor);
      else
        users.insert(use.getOwner());
    }
  }
  return users;
}

SmallVector<AccumulatorUse> kb::findAccumulatorUses(LLVM::LLVMFuncOp function) {
  SmallVector<AccumulatorUse> uses;
  function.walk([&](LLVM::InlineAsmOp op) {
    if (!llvm::is_contained({Sim::WarpGroupMma, Sim::WarpGroupMmaOverwrite},
                            modelOf(op)))
      return;
    // The first use speaks for the rest of its block, up to the wgmma.
    llvm::MapVector<std::pair<Block *, int>, Operation *> firsts;
    for (Operation *user : usersOf(op)) {
      std::optional<Sim> model = modelOf(user);
      if (model == Sim::WarpGroupMma)
        continue;
      if (model == Sim::WarpGroupWait)
        user = user->getNextNode();
      Operation *&first =
          firsts[{user->getBlock(), user->getBlock() == op->getBlock() &&
                                        op->isBeforeInBlock(user)}];
      if (!first || user->isBeforeInBlock(first))
        first = user;
    }
    for (Operation *first : llvm::make_second_range(firsts))
      uses.push_back({op, first});
  });
  return uses;
}
